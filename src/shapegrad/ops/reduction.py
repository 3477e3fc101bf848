"""Ops that reduce axes. Each drops the axes in `axis` (all, for `None`), or keeps them with size 1 under `keepdims`."""

import math
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.arguments import as_axes
from shapegrad.ops.conversion import astype
from shapegrad.ops.manipulation import broadcast_to, reshape
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.rules import reduction as rules


def accumulator(x: Array) -> type | None:
    """Return the dtype to add `x` up in. NumPy sums pairwise only along the fastest axis, so floats are widened."""
    return {"f": np.float64, "c": np.complex128}.get(x.dtype.kind)


def reduced_count(shape: tuple[int, ...], axis: Axes) -> int:
    """Return how many elements go into each result of a reduction."""
    return math.prod([shape[position] for position in normalize_axes(axis, len(shape))])


def with_kept_axes(result: Tensor, ctx: GradContext) -> Tensor:
    """Return a reduction's result, or its gradient, in a shape that broadcasts against the reduction's input."""
    axis = ctx.arguments["axis"]
    if axis is None or ctx.arguments["keepdims"]:
        return result
    shape = ctx.forward_inputs[0].shape
    axes = normalize_axes(axis, len(shape))
    return reshape(result, [1 if position in axes else size for position, size in enumerate(shape)])


def _sum(x: Array, *, axis: Any, keepdims: bool) -> Any:
    return x.sum(axis, accumulator(x), keepdims=keepdims)


def _mean(x: Array, *, axis: Any, keepdims: bool) -> Any:
    return _sum(x, axis=axis, keepdims=keepdims) / reduced_count(x.shape, axis)


def _sum_gradient(ctx: GradContext) -> Tensor:
    return broadcast_to(with_kept_axes(ctx.backward_input, ctx), ctx.forward_inputs[0].shape)


def _mean_gradient(ctx: GradContext) -> Tensor:
    shape = ctx.forward_inputs[0].shape
    # The reciprocal, because the count itself may be too large for float16.
    share = ctx.backward_input * (1 / (reduced_count(shape, ctx.arguments["axis"]) or 1))
    return broadcast_to(with_kept_axes(share, ctx), shape)


def _extreme_gradient(ctx: GradContext) -> Tensor:
    """Ties share the gradient equally. A NaN is the extreme of whatever holds it."""
    (x,) = ctx.forward_inputs
    chosen = (x == with_kept_axes(ctx.forward_output, ctx)) | (x != x)
    # float16 could not count them, and in the dialect a 0-d float64 gradient takes the dtype of what divides it.
    ties = astype(sum(chosen, ctx.arguments["axis"], keepdims=True), "float64" if x.dtype == "float64" else "float32")
    return astype(with_kept_axes(ctx.backward_input, ctx) / ties, x.dtype, copy=False).where(chosen, 0)


_SUM = Primitive("sum", rules.total, _sum, _sum_gradient, saves=Saves.SHAPES)
_MEAN = Primitive("mean", rules.mean, _mean, _mean_gradient, saves=Saves.SHAPES)
_MAX = Primitive("max", rules.extreme, np.max, _extreme_gradient)
_MIN = Primitive("min", rules.extreme, np.min, _extreme_gradient)
_ARGMAX = Primitive("argmax", rules.position_of_extreme, np.argmax)
_ARGMIN = Primitive("argmin", rules.position_of_extreme, np.argmin)
_ALL = Primitive("all", rules.truth, np.all)
_ANY = Primitive("any", rules.truth, np.any)


def sum(x: Tensor, /, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return the sum over `axis`. Booleans and integers add up in 64 bits, unless `dtype` says otherwise."""
    if dtype is None:
        return _SUM(x, axis=as_axes(axis), keepdims=keepdims)
    return astype(sum(astype(x, dtype, copy=False), axis, keepdims), dtype, copy=False)


def mean(x: Tensor, /, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return the mean over `axis`. Booleans and integers give the default dtype, or `dtype`."""
    return _MEAN(x if dtype is None else astype(x, dtype, copy=False), axis=as_axes(axis), keepdims=keepdims)


def max(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the largest values over `axis`, without their positions. Ties share the gradient equally."""
    if isinstance(axis, Tensor):
        raise TypeError("max takes one tensor and an axis; sg.maximum compares two tensors")
    return _MAX(x, axis=as_axes(axis), keepdims=keepdims)


def min(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the smallest values over `axis`, without their positions. Ties share the gradient equally."""
    if isinstance(axis, Tensor):
        raise TypeError("min takes one tensor and an axis; sg.minimum compares two tensors")
    return _MIN(x, axis=as_axes(axis), keepdims=keepdims)


def argmax(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int64 position of the first largest value along `axis`, or in the flattened tensor."""
    return _ARGMAX(x, axis=axis, keepdims=keepdims)


def argmin(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int64 position of the first smallest value along `axis`, or in the flattened tensor."""
    return _ARGMIN(x, axis=axis, keepdims=keepdims)


def all(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether every element over `axis` is nonzero."""
    return _ALL(x, axis=as_axes(axis), keepdims=keepdims)


def any(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether some element over `axis` is nonzero."""
    return _ANY(x, axis=as_axes(axis), keepdims=keepdims)


def count_nonzero(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the int64 number of nonzero elements over `axis`."""
    return sum(astype(x, "bool", copy=False), axis, keepdims)


def sum_to_shape(x: Tensor, shape: tuple[int, ...], /) -> Tensor:
    """Return `x` summed down to `shape`, which undoes broadcasting from `shape`."""
    stretched = x.shape
    added = len(stretched) - len(shape)
    if stretched[added:] == shape:
        return _SUM(x, axis=tuple(range(added)), keepdims=False) if added else x
    axes = (*range(added), *[added + axis for axis, size in enumerate(shape) if size == 1])
    total = _SUM(x, axis=axes, keepdims=True)
    return reshape(total, shape) if added else total
