"""Axis arguments, as rules and kernels read them."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from shapegrad.shapes.errors import ArgumentError, BoundsError, ShapeError

Axes: TypeAlias = int | Sequence[int] | None


def normalize_axis(axis: SupportsIndex, ndim: int) -> int:
    """Return `axis` counted from the front."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise ArgumentError(f"an axis must be an integer, not {axis!r}")
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise BoundsError(f"axis {index} is out of range for {ndim} {'axis' if ndim == 1 else 'axes'}")
    return index % ndim


def normalize_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Return distinct axes counted from the front, in the order given. `None` means all."""
    if axes is None:
        return tuple(range(ndim))
    listed = axes if type(axes) is tuple or isinstance(axes, Sequence) else (axes,)
    normal = tuple([normalize_axis(axis, ndim) for axis in listed])
    if len(set(normal)) != len(normal):
        raise ShapeError(f"an axis is repeated in {tuple(listed)}")
    return normal


def require_rank(ndim: int, ranks: Sequence[int], what: str) -> None:
    """Require that `what`, such as "the input", has one of the numbers of axes in `ranks`."""
    if ndim not in ranks:
        raise ShapeError(f"{what} must have {' or '.join(map(str, ranks))} axes, not {ndim}")
