"""Turning a list of items into a batch."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import NAMES, kind_of
from shapegrad.core.tensor import Tensor, created, wrap
from shapegrad.ops.inspection import asarray
from shapegrad.ops.manipulation import stack
from shapegrad.shapes.errors import ShapeError

_STACKED = (Tensor, np.ndarray, np.generic, int, float, complex)
_PAD = "give the items one size, or pad them in a collate_fn"


def default_collate(batch: Sequence[Any]) -> Any:
    """Return items of one structure as a batch: each tensor, array or number in them gets a first axis for the items.

    Dicts, named tuples and dataclasses keep their type, and tuples become lists. Strings are listed. As in PyTorch,
    Python's ints give int64 and its floats float64.
    """
    return collated(batch, _unchanged)


def default_convert(data: Any) -> Any:
    """Return one item with its NumPy arrays as tensors, which is what a loader without a `batch_size` yields."""
    return converted(data, _unchanged)


def _unchanged(x: Tensor) -> Tensor:
    return x


def converted(data: Any, finish: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(data, np.ndarray | np.generic):
        return finish(asarray(data)) if kind_of(data.dtype) in "biufc" else data
    return _rebuilt(data, lambda key, read: converted(read(data), finish))


def collated(items: Sequence[Any], finish: Callable[[Tensor], Tensor], place: str = "item") -> Any:
    """`finish` gets each tensor that is made."""
    if not len(items):
        raise ValueError("default_collate needs at least one item")
    first = items[0]
    if isinstance(first, str | bytes):
        return items
    if isinstance(first, _STACKED):
        return finish(_stacked(items, place))
    if isinstance(first, Sequence) and len(lengths := set(map(len, items))) > 1:
        raise ShapeError(
            f"default_collate: `{place}` has {min(lengths)} parts in one item and {max(lengths)} in another", hint=_PAD
        )

    def part(key: str, read: Callable[[Any], Any]) -> Any:
        try:
            parts = list(map(read, items))
        except (LookupError, AttributeError, TypeError) as error:
            error.add_note(f"default_collate: the first item of the batch has `{place}{key}`, and another has not")
            raise
        return collated(parts, finish, place + key)

    if (batch := _rebuilt(first, part)) is first:
        raise TypeError(
            f"default_collate: `{place}` is a {type(first).__name__}, but a batch is made of tensors, arrays, numbers "
            "and strings, in tuples, lists, dicts and dataclasses; convert it, or pass a collate_fn"
        )
    return batch


def _stacked(items: Sequence[Any], place: str) -> Tensor:
    first, kinds = items[0], set(map(type, items))
    if odd := next((kind for kind in kinds if not issubclass(kind, _STACKED)), None):
        raise TypeError(
            f"default_collate: `{place}` is a {type(first).__name__} in one item, and a {odd.__name__} in another"
        )
    is_array = isinstance(first, np.ndarray | np.generic)
    if is_array and kind_of(first.dtype) not in "biufc":
        raise TypeError(f"default_collate: `{place}` is an array of {first.dtype}, which no tensor can hold")
    try:
        # NumPy joins its own arrays at once, where making a tensor of each would take longer than the rest of a load.
        if is_array and first.dtype in NAMES and all(getattr(item, "dtype", None) is first.dtype for item in items):
            return created(wrap(np.array(items, order="C")))
        if not is_array and not isinstance(first, Tensor):
            return tensor(items, "float64" if isinstance(first, float) else "int64" if kinds == {int} else None)
        return stack([item if isinstance(item, Tensor) else tensor(item) for item in items])
    except ValueError:
        shapes = [tuple(getattr(item, "shape", ())) for item in items]
        if (at := next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)) is None:
            raise
        cause = f"`{place}` has the shape {shapes[0]} in item 0 of the batch, and {shapes[at]} in item {at}"
        raise ShapeError(f"default_collate: {cause}", hint=_PAD) from None


def _rebuilt(node: Any, part: Callable[[str, Callable[[Any], Any]], Any]) -> Any:
    """Return a container like `node`, or else `node` itself. `part` gets each part's spelling, and what reads it."""
    if isinstance(node, Mapping):
        parts = {key: part(f"[{key!r}]", itemgetter(key)) for key in node}
        if type(node) is dict or not isinstance(node, MutableMapping):
            return parts
        alike = copy.copy(node)
        alike.update(parts)
        return alike
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        record = copy.copy(node)  # Its constructor may insist on the shapes of one item.
        for name in (field.name for field in dataclasses.fields(node)):
            object.__setattr__(record, name, part(f".{name}", attrgetter(name)))
        return record
    if isinstance(node, Sequence) and not isinstance(node, str | bytes):
        listed = [part(f"[{at}]", itemgetter(at)) for at in range(len(node))]
        return tuple.__new__(type(node), listed) if isinstance(node, tuple) and hasattr(node, "_fields") else listed
    return node
