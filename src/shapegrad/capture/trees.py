"""Finds the tensors in nested arguments and results, and puts others in their places."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from shapegrad.capture.state import Watched
from shapegrad.core.dtypes import NAMES
from shapegrad.core.tensor import Tensor

MAX_DEPTH = 100
_SCALARS = frozenset({int, bool, str, bytes, type(None)})


class Slot:
    """Stands for a tensor in a template."""

    __slots__ = ("position",)

    def __init__(self, position: int) -> None:
        self.position = position


class _Identity:
    """Makes any object a part of a key, which is equal only for the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__}>"


def is_array(node: object) -> bool:
    """Tell whether `node` is a tensor, or a NumPy array that one can share."""
    return isinstance(node, Tensor) or (type(node) in (np.ndarray, np.memmap) and node.dtype in NAMES)  # type: ignore[attr-defined]


def children(node: Any) -> list[Any] | None:
    """Return what a container holds, names and values in turn where it has names. A leaf gives None."""
    if isinstance(node, tuple | list):
        return list(node)
    if isinstance(node, dict):
        return [part for item in node.items() for part in item]
    if isinstance(node, Tensor | Watched | type):
        return None
    if hasattr(node, "__dict__") and (isinstance(node, SimpleNamespace) or dataclasses.is_dataclass(node)):
        return [part for item in vars(node).items() for part in item]
    if dataclasses.is_dataclass(node):
        return [part for field in dataclasses.fields(node) for part in (field.name, getattr(node, field.name, None))]
    return None


def refill(node: Any, parts: list[Any]) -> None:
    """Make `parts` the children of a mutable container."""
    pairs = zip(parts[::2], parts[1::2], strict=False)
    if isinstance(node, list):
        node[:] = parts
    elif isinstance(node, dict):
        node.clear()
        for name, value in pairs:
            node[name] = value
    else:
        getattr(node, "__dict__", {}).clear()
        for name, value in pairs:
            object.__setattr__(node, name, value)


def rebuild(node: Any, parts: list[Any]) -> Any:
    """Return a container like `node` with other children."""
    if isinstance(node, tuple):
        return tuple.__new__(type(node), parts)
    twin = copy.copy(node)
    refill(twin, parts)
    return twin


def map_leaves(function: Callable[[Any], Any], node: Any, depth: int = 0) -> Any:
    """Return a copy of the containers, with `function` applied to all else."""
    parts = children(node)
    if parts is None:
        return function(node)
    _require_shallow(depth)
    return rebuild(node, [map_leaves(function, part, depth + 1) for part in parts])


def exchange(function: Callable[[Any], Any], node: Any, depth: int = 0) -> Any:
    """Apply `function` to the leaves, in place in mutable containers. Return `node`, or its new self if a tuple."""
    parts = children(node)
    if parts is None:
        return function(node)
    _require_shallow(depth)
    changed = [exchange(function, part, depth + 1) for part in parts]
    if all(map(operator.is_, parts, changed)):
        return node
    if isinstance(node, tuple):
        return rebuild(node, changed)
    refill(node, changed)
    return node


def leaves(node: Any, depth: int = 0) -> Iterator[Any]:
    parts = children(node)
    if parts is None:
        yield node
        return
    _require_shallow(depth)
    for part in parts:
        yield from leaves(part, depth + 1)


def outline(node: Any, found: list[Any], depth: int = 0) -> Hashable:
    """Return a key for all of `node` but its tensors and arrays, which are appended to `found`."""
    kind: Any = type(node)
    if kind in _SCALARS:
        return kind, node
    if is_array(node):
        found.append(node)
        return None
    if isinstance(node, np.ndarray):
        return kind, node.dtype, repr(node.tolist())
    if isinstance(node, float | complex | np.generic | slice):
        return kind, repr(node)  # -0.0 is not 0.0, and NaN is NaN
    parts = children(node)
    if parts is not None:
        _require_shallow(depth)
        return kind, *[outline(part, found, depth + 1) for part in parts]
    if isinstance(node, set):
        return kind, frozenset(node)
    try:
        hash(node)
    except TypeError:
        return _Identity(node)
    return _Identity(node) if isinstance(node, Watched) else (kind, node)


def filler(template: Any) -> Callable[[list[Tensor]], Any]:
    """Return a function that builds `template` anew, with a tensor from its argument for each `Slot`."""
    if isinstance(template, Slot):
        return operator.itemgetter(template.position)
    parts = children(template)
    if parts is None:
        return lambda tensors: template
    fillers = [filler(part) for part in parts]
    if type(template) in (tuple, list):
        kind = type(template)
        return lambda tensors: kind([fill(tensors) for fill in fillers])
    return lambda tensors: rebuild(template, [fill(tensors) for fill in fillers])


def _require_shallow(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"compile: an argument or result contains itself, or is nested over {MAX_DEPTH} deep")
