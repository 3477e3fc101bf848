"""Finds the tensors in nested arguments and results, and puts others in their places."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from shapegrad.core.dtypes import NAMES
from shapegrad.core.tensor import Tensor

MAX_DEPTH = 100


def is_array(node: Any) -> bool:
    """Tell whether `node` is a tensor, or a NumPy array that one can share."""
    return isinstance(node, Tensor) or (type(node) in (np.ndarray, np.memmap) and node.dtype in NAMES)


def is_module(node: object) -> bool:
    return all(hasattr(node.__class__, name) for name in ("forward", "named_parameters"))


def named_children(node: Any) -> list[tuple[Any, Any]]:
    """Return what a container holds, each part with its key, field or position. A leaf holds nothing."""
    if isinstance(node, tuple | list):
        return list(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    if isinstance(node, dict):
        return list(node.items())
    if not is_record(node):
        return []
    if hasattr(node, "__dict__"):
        return list(vars(node).items())
    return [(field.name, getattr(node, field.name, None)) for field in dataclasses.fields(node)]


def is_record(node: object) -> bool:
    return isinstance(node, SimpleNamespace) or (dataclasses.is_dataclass(type(node)) and not is_module(node))


def is_container(node: object) -> bool:
    return isinstance(node, tuple | list | dict) or (not isinstance(node, Tensor) and is_record(node))


def children(node: Any) -> list[Any]:
    return [part for _, part in named_children(node)]


def map_leaves(function: Callable[[Any], Any], node: Any, depth: int = 0) -> Any:
    """Return a copy of the containers, with `function` applied to all else."""
    if not is_container(node):
        return function(node)
    require_shallow(depth)
    return rebuilt(node, [(key, map_leaves(function, part, depth + 1)) for key, part in named_children(node)])


def rebuilt(node: Any, parts: list[tuple[Any, Any]]) -> Any:
    """Return a copy of a container with other `named_children`."""
    if isinstance(node, tuple):
        return tuple.__new__(type(node), [part for _, part in parts])
    twin = copy.copy(node)
    for key, part in parts:
        if isinstance(twin, list | dict):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)
    return twin


def leaves(node: Any, depth: int = 0) -> Iterator[Any]:
    if not is_container(node):
        yield node
        return
    require_shallow(depth)
    for part in children(node):
        yield from leaves(part, depth + 1)


def require_shallow(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"an argument or result contains itself, or is nested over {MAX_DEPTH} deep")
