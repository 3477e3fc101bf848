"""Nested state as JSON, with its tensors kept aside by name. This is part of the checkpoint format."""

import math
from collections.abc import Mapping

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import kind_of
from shapegrad.core.tensor import Tensor, wrap

MAX_DEPTH = 32


def encode(value: object, name: str, arrays: dict[str, Array], depth: int = 0) -> object:
    """Return `value` as JSON, and add its tensors to `arrays` under dotted names that start with `name`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{name} is nested more than {MAX_DEPTH} deep, or contains itself")

    def inner(key: object, item: object) -> object:
        return encode(item, f"{name}.{key}", arrays, depth + 1)

    match value:
        case np.generic() if kind_of(value.dtype) in "biuf" and value.itemsize <= 8:
            return encode(value.item(), name, arrays, depth)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case Tensor():
            return {"tensor": _keep(value._read("sg.save_checkpoint()"), name, arrays)}
        case np.ndarray():
            return {"array": _keep(value, name, arrays)}
        case list():
            return [inner(index, item) for index, item in enumerate(value)]
        case tuple():
            return {"tuple": [inner(index, item) for index, item in enumerate(value)]}
        case Mapping():
            return {"dict": [[_key(key, name), inner(key, item)] for key, item in value.items()]}
    raise TypeError(
        f"{name} is a {type(value).__name__}; a checkpoint holds tensors, arrays, real numbers, strings and None, "
        "and lists, tuples and dicts of them"
    )


def _keep(array: Array, name: str, arrays: dict[str, Array]) -> str:
    while name in arrays:  # {"a.b": x} and {"a": {"b": y}} spell the same name.
        name += "'"
    arrays[name] = array
    return name


def _key(key: object, name: str) -> str | int:
    if isinstance(key, np.integer):
        return int(key)
    if not isinstance(key, str | int):
        raise TypeError(f"{name} has the key {key!r}; a checkpoint's keys are strings and integers")
    return key


def decode(node: object, arrays: Mapping[str, Array], depth: int = 0) -> object:
    """Return the value that `encode` turned into `node`. Raises ValueError for anything that it cannot have made."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(node, list):
        return [decode(item, arrays, depth + 1) for item in node]
    if not isinstance(node, dict):
        return node
    match list(node.items()):
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("tensor" | "array" as kind, str(name))]:
            if name not in arrays:
                raise ValueError(f"it lacks the tensor {name!r}")
            return wrap(arrays[name]) if kind == "tensor" else arrays[name]
        case [("tuple", list(items))]:
            return tuple(decode(item, arrays, depth + 1) for item in items)
        case [("dict", list(pairs))] if all(map(_is_entry, pairs)):
            return {key: decode(item, arrays, depth + 1) for key, item in pairs}
    raise ValueError(f"it holds an entry of unknown form, with the keys {list(node)[:3]}")


def _is_entry(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
