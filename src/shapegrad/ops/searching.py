"""Sorting, searching and sets. The primitives find positions; values are then gathered, which gives them gradients."""

from typing import Any, Literal, NamedTuple, overload

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.picked import Picked
from shapegrad.core.primitive import Operand, Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops import elementwise
from shapegrad.ops.creation import ones_like, zeros_like
from shapegrad.ops.fusing import by_definition
from shapegrad.ops.gathering import gather, index_add
from shapegrad.ops.manipulation import concat, flatten, narrow, squeeze, unstack
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import searching as rules


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _argsort(x: Array, *, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=True)
    # Reversing before and after keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def _topk(x: Array, *, k: int, axis: int, largest: bool) -> Any:
    lines = np.moveaxis(x, axis, -1)
    size = lines.shape[-1]
    if 0 < 16 * k < size:
        # A partition finds the k-th value far sooner than a sort. It settles the choice, unless there are ties.
        rank = size - k if largest else k - 1
        threshold = np.partition(lines, rank)[..., rank, None]
        chosen = ~(lines < threshold) if largest else lines <= threshold
        if (np.count_nonzero(chosen, axis=-1) == k).all():
            positions = (np.flatnonzero(chosen) % size).reshape(*lines.shape[:-1], k)
            order = _argsort(np.take_along_axis(lines, positions, -1), axis=-1, descending=largest)
            return np.moveaxis(np.take_along_axis(positions, order, -1), -1, axis).copy()
    return np.moveaxis(_argsort(lines, axis=-1, descending=largest)[..., :k], -1, axis).copy()


def _searchsorted(edges: Array, values: Array, *, side: Literal["left", "right"]) -> Array:
    positions = np.empty(values.shape, np.int64)
    for row in np.ndindex(edges.shape[:-1]):
        positions[row] = np.searchsorted(edges[row], values[row], side)
    return positions


def _argwhere(x: Array) -> Array:
    """NumPy searches one axis of booleans several times faster than anything else."""
    rest = np.flatnonzero(x.astype(bool, copy=False))
    places = np.empty((len(rest), x.ndim), np.int64)
    for axis in range(x.ndim - 1, 0, -1):
        outer = rest // max(x.shape[axis], 1)
        places[:, axis], rest = rest - outer * x.shape[axis], outer
    places[:, :1] = rest[:, None]
    return places


def _bincount(x: Array, *, minlength: int) -> Array:
    if (x < 0).any():
        raise ValueError(f"bincount: the input must not be negative, but holds {x.min()}")
    return np.bincount(x.astype(np.int64), minlength=minlength)


def _ranked(x: Tensor, *, first: int, count: int, axis: int) -> Tensor:
    return narrow(_TOPK(x, k=first + count, axis=axis, largest=False), axis, first, count)


ranked = Primitive("ranked", rules.ranked, by_definition(_ranked), unfused=_ranked)
"""The positions of `count` entries of `argsort`, from `first` on. Finding them needs no sort."""
_ARGSORT = Primitive("argsort", rules.argsort, _argsort)
_TOPK = Primitive("topk", rules.topk, _topk)
_SEARCHSORTED = Primitive("searchsorted", rules.searchsorted, _searchsorted)
_ARGWHERE = Primitive("argwhere", rules.argwhere, _argwhere)
_UNIQUE = Primitive("unique", rules.unique, lambda x: np.unique_all(x)[1:])
_ISIN = Primitive("isin", rules.isin, np.isin)
_BINCOUNT = Primitive("bincount", rules.bincount, _bincount, may_raise=True)


def argsort(x: Tensor, /, axis: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """Return the int64 positions that sort `x` along `axis`. The sort is always stable, and NaN counts as largest."""
    return _ARGSORT(x, axis=axis, descending=descending)


def sort(x: Tensor, /, axis: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """Return the values of `x` sorted along `axis`, without their positions."""
    return gather(x, axis, argsort(x, axis, descending))


def topk(x: Tensor, /, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """Return `(values, indices)` of the `k` largest or smallest entries of `axis`, in order. Earlier ties win."""
    indices = _TOPK(x, k=k, axis=axis, largest=largest)
    return Picked(gather(x, axis, indices), indices)


def kthvalue(x: Tensor, /, k: int, axis: int = -1, keepdims: bool = False) -> Picked:
    """Return `(values, indices)` of the `k`-th smallest entry of `axis`, counting from 1."""
    if k < 1:
        raise ValueError(f"kthvalue: k counts from 1, and cannot be {k}")
    indices = ranked(x, first=k - 1, count=1, axis=axis)
    values = gather(x, axis, indices)
    return Picked(values, indices) if keepdims else Picked(squeeze(values, axis), squeeze(indices, axis))


def searchsorted(
    x1: Tensor, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Tensor | None = None
) -> Tensor:
    """Return the int64 position at which each element of `x2` would keep the last axis of `x1` in ascending order.

    `x1` is a vector, or has a row for each row of `x2`. If it is not sorted, `sorter` is its `argsort`.
    """
    return _SEARCHSORTED(x1 if sorter is None else gather(x1, -1, sorter), x2, side=side)


def bucketize(x: Operand, boundaries: Tensor, /, *, right: bool = False) -> Tensor:
    """Return `searchsorted(boundaries, x)`, with PyTorch's order of arguments."""
    return searchsorted(boundaries, x, side="right" if right else "left")


def argwhere(x: Tensor, /) -> Tensor:
    """Return the int64 coordinates of the nonzero elements, of shape `(count, x.ndim)`."""
    return _ARGWHERE(x)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """Return the coordinates of the nonzero elements, as one int64 vector for each axis."""
    if x.ndim == 0:
        raise ShapeError("nonzero: the input must have at least 1 axis")
    return unstack(argwhere(x), 1)


@overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor | bool, x1: Operand, x2: Operand, /) -> Tensor: ...
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Tensor | tuple[Tensor, ...]:
    """Return `x1` where the boolean `condition` holds, and `x2` elsewhere. Without the two, `nonzero(condition)`."""
    return nonzero(condition) if x1 is None and x2 is None else elementwise.where(condition, x1, x2)


def unique_all(x: Tensor, /) -> UniqueAll:
    """Return `(values, indices, inverse_indices, counts)` for the distinct elements of `x`, in ascending order.

    `indices` are their first positions in the flattened tensor, and `values[inverse_indices]` is `x`. NaNs all differ.
    """
    indices, inverse_indices, counts = _UNIQUE.all(x)
    return UniqueAll(flatten(x)[indices], indices, inverse_indices, counts)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """Return `(values, counts)`, as `unique_all` does."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """Return `(values, inverse_indices)`, as `unique_all` does."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Tensor, /) -> Tensor:
    """Return the vector of the distinct elements of `x`, in ascending order."""
    return unique_all(x).values


def unique_consecutive(x: Tensor, /) -> Tensor:
    """Return the vector of the elements of `x`, in order, with each run of equal ones reduced to its first."""
    flat = flatten(x)
    return flat[concat([ones_like(flat[:1], dtype="bool"), flat[1:] != flat[:-1]])]


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x1` is among those of `x2`, or with `invert`, is not."""
    found = _ISIN(x1, x2)
    return ~found if invert else found


def bincount(x: Tensor, /, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each of 0, 1, ..., `max(x)` occurs in the vector `x`, or the sum of its `weights`."""
    counts = _BINCOUNT(x, minlength=minlength)
    if weights is None:
        return counts
    if weights.dtype.kind in "biu" and weights.dtype != "uint64":
        weights = weights.long()  # Narrower sums would wrap round.
    return index_add(zeros_like(counts, dtype=weights.dtype), 0, x, weights)
