"""Turns arguments, as users type them, into the hashable forms that primitives take."""

from collections.abc import Sequence
from typing import Any

from shapegrad.core.dtypes import NAMES, DTypeLike, as_dtype
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.axes import Axes


def as_shape(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    """Return the shape meant by `f(2, 3)`, `f((2, 3))` or `f([2, 3])`."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)):
        return tuple(sizes[0])
    return sizes


def unpacked(tensors: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Return the tensors meant by `f(a, b)` or `f([a, b])`."""
    return tuple(tensors[0]) if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)) else tensors


def as_axes(axis: Axes) -> Axes:
    return tuple(axis) if isinstance(axis, list) else axis


def as_tuple(values: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(values) if isinstance(values, (tuple, list, range)) else (values,)  # type: ignore[return-value]


def dtype_name(dtype: DTypeLike) -> str:
    return NAMES[as_dtype(dtype)]
