"""Products, spreads and norms. `axis` and `keepdims` mean what they do for `sum`."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.picked import Picked
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import reduction
from shapegrad.ops.activation import sigmoid
from shapegrad.ops.arguments import as_axes
from shapegrad.ops.conversion import astype, conj
from shapegrad.ops.creation import arange
from shapegrad.ops.distances import distances, root
from shapegrad.ops.elementwise import abs, exp, log, square, times, where, without_zeros
from shapegrad.ops.fusing import fused
from shapegrad.ops.gathering import gather
from shapegrad.ops.manipulation import flatten, moveaxis, narrow, reshape, squeeze, stack
from shapegrad.ops.patterns import diagonal, flip
from shapegrad.ops.reduction import accumulator, reduced_count, with_kept_axes
from shapegrad.ops.scanning import products_before
from shapegrad.ops.searching import argsort, ranked, searchsorted
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import elementwise as elementwise_rules
from shapegrad.shapes.rules import reduction as rules


def _prod_gradient(ctx: GradContext) -> Tensor:
    """Each element gets the product of the others. Nothing divides, so zeros are right at every order."""
    (x,) = ctx.forward_inputs
    axes = normalize_axes(ctx.arguments["axis"], x.ndim)
    kept = x.ndim - len(axes)
    moved = moveaxis(x, axes, range(kept, x.ndim))
    lines = reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))
    others = products_before(lines, -1) * flip(products_before(flip(lines, -1), -1), -1)
    others = moveaxis(reshape(others, moved.shape), range(kept, x.ndim), axes)
    return with_kept_axes(ctx.backward_input, ctx) * conj(others)


def _logaddexp_gradient(ctx: GradContext) -> Tensor:
    mine, other = ctx.forward_inputs[ctx.backward_output_index], ctx.forward_inputs[1 - ctx.backward_output_index]
    return times(ctx, sigmoid(where((mine == other) & mine.isinf(), 0, mine - other)))


def _prod(x: Array, *, axis: Any, keepdims: bool) -> Any:
    return x.prod(axis, accumulator(x), keepdims=keepdims)


_PROD = Primitive("prod", rules.total, _prod, _prod_gradient, saves=Saves.INPUTS)
_LOGADDEXP = Primitive(
    "logaddexp", elementwise_rules.real_floating, np.logaddexp, _logaddexp_gradient, saves=Saves.INPUTS
)


def prod(x: Tensor, /, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return the product over `axis`. Booleans and integers multiply in 64 bits, unless `dtype` says otherwise."""
    if dtype is None:
        return _PROD(x, axis=as_axes(axis), keepdims=keepdims)
    return astype(prod(astype(x, dtype, copy=False), axis, keepdims), dtype, copy=False)


def _widened(x: Tensor) -> Tensor:
    """Return `x` in a floating dtype that has room for its squares."""
    floats = astype(x, float) if x.dtype.kind in "biu" else x
    return astype(x, "float32") if floats.dtype in NARROW else floats


def _unrounded(x: Tensor) -> Tensor:
    """Return `_widened(x)`, but in a dtype that keeps large integers apart: for taking their differences."""
    return astype(x, "float64") if x.dtype.kind in "iu" and x.dtype.itemsize > 2 else _widened(x)


def _narrowed(result: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind in "iu":
        return astype(result, float, copy=False)
    return astype(result, x.dtype) if x.dtype in NARROW else result


def _squared_magnitude(x: Tensor) -> Tensor:
    return square(x.real) + square(x.imag) if x.dtype.kind == "c" else square(x)


def _variance(x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    x = _unrounded(x)
    variance = reduction.mean(_squared_magnitude(x - reduction.mean(x, axis, keepdims=True)), axis, keepdims)
    if correction == 0:
        return variance
    count = reduced_count(x.shape, axis)
    return variance * (count / (count - correction) if count > correction else math.nan)


def var(x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the variance over `axis`, which divides by `n - correction`. PyTorch's default is `correction=1`."""
    return _narrowed(_variance(x, axis, correction, keepdims), x)


def std(x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the square root of `var`. Where it is 0, so is its gradient."""
    return _narrowed(root(_variance(x, axis, correction, keepdims)), x)


def var_mean(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    """Return `var` and `mean` over `axis`."""
    return var(x, axis, correction=correction, keepdims=keepdims), reduction.mean(x, axis, keepdims)


def std_mean(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    """Return `std` and `mean` over `axis`."""
    return std(x, axis, correction=correction, keepdims=keepdims), reduction.mean(x, axis, keepdims)


def cov(x: Tensor, /, *, correction: float = 1.0) -> Tensor:
    """Return the covariance of each pair of rows: `(m, n)` gives `(m, m)`. It divides by `n - correction`."""
    if x.ndim != 2:
        raise ShapeError(f"cov: the input must have a row for each variable, not shape {x.shape}")
    wide = _unrounded(x)
    centred = wide - reduction.mean(wide, 1, keepdims=True)
    return _narrowed(centred @ centred.mH / max(x.shape[1] - correction, 0), x)


def corrcoef(x: Tensor, /) -> Tensor:
    """Return the correlation of each pair of rows: `(m, n)` gives `(m, m)`."""
    covariance = cov(_unrounded(x))
    scale = diagonal(covariance).real.rsqrt()
    return _narrowed(covariance * scale[:, None] * scale[None, :], x)


def nansum(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the sum over `axis` of the elements that are not NaN."""
    return reduction.sum(_without_nans(x), axis, keepdims)


@fused
def _without_nans(x: Tensor) -> Tensor:
    return where(x.isnan(), False, x)


def nanmean(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean over `axis` of the elements that are not NaN."""
    return _narrowed(nansum(_widened(x), axis, keepdims) / reduction.sum(~x.isnan(), axis, keepdims), x)


def quantile(
    x: Tensor, /, q: float | Sequence[float] | Tensor, axis: int | None = None, keepdims: bool = False
) -> Tensor:
    """Return the value that a share `q` of `axis` lies below, interpolated linearly, or NaN if any element is.

    Several shares give a new first axis. Integers of 32 or 64 bits give float64, which does not round them.
    """
    if isinstance(q, Tensor) and q.ndim == 0:
        return _quantile(x, q.item(), q if q.requires_grad else None, axis, keepdims)
    if isinstance(q, (Tensor, tuple, list, range)):
        return stack([quantile(x, each, axis, keepdims) for each in q])
    return _quantile(x, q, None, axis, keepdims)


def _quantile(x: Tensor, q: Any, tracked: Tensor | None, axis: int | None, keepdims: bool) -> Tensor:
    """`tracked` is `q` as a tensor, where that needs a gradient."""
    if not 0 <= q <= 1:
        raise ValueError(f"quantile: q must be from 0 to 1, not {q}")
    if axis is None:
        return reshape(_quantile(flatten(x), q, tracked, 0, False), (1,) * x.ndim if keepdims else ())
    largest = reduction.max(x.detach(), axis, keepdims=True)
    place = q * (x.shape[axis] - 1)
    count = 2 if place % 1 else 1
    ordered = _unrounded(gather(x, axis, ranked(x, first=int(place), count=count, axis=axis)))
    result, above = narrow(ordered, axis, 0, 1), narrow(ordered, axis, count - 1, 1)
    if tracked is not None:
        # Zero, but with the slope that `place` has.
        shift = astype(tracked - tracked.detach(), ordered.dtype) * (x.shape[axis] - 1)
        result = _between(result, above, shift + place % 1)
    elif place % 1:
        result = _between(result, above, place % 1)
    result = _dropped(where(largest.isnan(), math.nan, result), axis, keepdims)
    return result if x.dtype.kind in "iu" else _narrowed(result, x)


def _between(below: Tensor, above: Tensor, share: Tensor | float) -> Tensor:
    return below * (1 - share) + above * share


def median(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return `quantile(x, 0.5)`: of an even number of elements, the mean of the middle two."""
    return quantile(x, 0.5, axis, keepdims)


def mode(x: Tensor, /, axis: int = -1, keepdims: bool = False) -> Picked:
    """Return `(values, indices)` of the commonest element along `axis`: of ties the smallest, at its last place."""
    order = argsort(moveaxis(x, axis, -1))
    lines = gather(moveaxis(x.detach(), axis, -1), -1, order)
    # In sorted order, an element's distance from the first of its value peaks at the end of the longest run.
    end = reduction.argmax(arange(lines.shape[-1]) - searchsorted(lines, lines), -1, keepdims=True)
    indices = moveaxis(gather(order, -1, end), -1, axis)
    return Picked(_dropped(gather(x, axis, indices), axis, keepdims), _dropped(indices, axis, keepdims))


def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `log(exp(x1) + exp(x2))`, without overflow."""
    return _LOGADDEXP(x1, x2)


def logsumexp(x: Tensor, /, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return `log(sum(exp(x)))` over `axis`, without overflow. Where all are -inf, it is -inf with a gradient of 0."""
    wide = _widened(x)
    if x.numel() == 0:
        return _narrowed(log(reduction.sum(wide, axis, keepdims)), x)
    peak = reduction.max(wide.detach(), axis, keepdims=True)
    total = reduction.sum(exp(wide - where(peak.isinf(), 0, peak)), axis, keepdims=True)
    return _narrowed(_dropped(log(without_zeros(total)) + peak, axis, keepdims), x)


def _dropped(kept: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return kept if keepdims else squeeze(kept, axis)


def vector_norm(x: Tensor, /, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` over `axis`, in a real dtype. Its gradient at 0 is 0.

    `ord=inf` and `-inf` give the largest and the smallest magnitude, and `ord=0` the number of nonzero elements.
    """
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, not {ord!r}")
    return _narrowed(_norm(_widened(x), ord, axis, keepdims), x)


def _norm(x: Tensor, ord: float, axis: Axes, keepdims: bool) -> Tensor:
    if ord == 2:
        return root(reduction.sum(_squared_magnitude(x), axis, keepdims))
    magnitude = abs(x)
    if ord == 0:
        return reduction.sum(magnitude.sign(), axis, keepdims)
    if ord == 1 or (ord > 0 and x.numel() == 0):
        return reduction.sum(magnitude, axis, keepdims)
    if math.isinf(ord):
        return (reduction.max if ord > 0 else reduction.min)(magnitude, axis, keepdims)
    # Dividing by the dominant magnitude keeps the powers in range.
    dominant = (reduction.max if ord > 0 else reduction.min)(magnitude.detach(), axis, keepdims=True)
    ratios = magnitude / where((dominant == 0) | dominant.isinf(), 1, dominant)
    total = reduction.sum(where(ratios == 0, 0, without_zeros(ratios) ** ord), axis, keepdims=True)
    return _dropped(where(dominant.isinf(), 1, without_zeros(total)) ** (1 / ord) * dominant, axis, keepdims)


def cdist(x1: Tensor, x2: Tensor, /, p: float = 2) -> Tensor:
    """Return the `p`-norm distance from each row to each: `(..., m, d)` and `(..., n, d)` give `(..., m, n)`."""
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist: the inputs must be rows of one length: {x1.shape}, {x2.shape}")
    if p in (1, 2) and x1.dtype == x2.dtype and kind_of(x1.dtype) == "f":
        return distances(x1, x2, order=int(p))
    if x1.dtype.kind in "biu" and x2.dtype.kind in "biu":  # A difference of integers could wrap round.
        return astype(cdist(astype(x1, "float64"), astype(x2, "float64"), p), "float32")
    return vector_norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1)


def norm(x: Tensor, /, p: float | Literal["fro"] = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return `linalg.vector_norm`, with PyTorch's name for its order."""
    return vector_norm(x, 2 if p == "fro" else p, axis, keepdims)
