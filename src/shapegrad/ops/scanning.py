"""Running totals along one axis, and the differences that undo them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.mode import current_mode
from shapegrad.core.picked import Picked
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import astype, conj
from shapegrad.ops.elementwise import exp, where
from shapegrad.ops.fusing import by_definition, fused
from shapegrad.ops.gathering import gather
from shapegrad.ops.manipulation import along, concat
from shapegrad.ops.patterns import flip, pad_axis
from shapegrad.ops.reduction import accumulator
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import reduction as rules

_WIDE_ROW = 512
"""Elements in one step of a scan, from which on a Python loop over the steps costs little."""


def _scan(combine: np.ufunc, x: Array, axis: int) -> Any:
    if kind_of(x.dtype) not in "fc" or axis % x.ndim == x.ndim - 1 or x.size < _WIDE_ROW * x.shape[axis]:
        return combine.accumulate(x, axis, accumulator(x))
    # NumPy would walk each line by itself, across the rows. Whole rows at a time are several times faster.
    result = np.empty(x.shape, x.dtype)
    rows, totals = np.moveaxis(x, axis, 0), np.moveaxis(result, axis, 0)
    total = np.full(rows.shape[1:], combine.identity, accumulator(x))
    for index, row in enumerate(rows):
        totals[index] = combine(total, row, out=total)
    return result


def products_before(x: Tensor, axis: int) -> Tensor:
    return along(cumulative_prod(x, axis, include_initial=True), axis, slice(-1))


def _ahead(x: Tensor, axis: int, step: int) -> Tensor:
    return along(pad_axis(x, axis, (0, step), 0), axis, slice(step, None))


def _totals_from_the_end(terms: Tensor, factors: Tensor, *, axis: int) -> Tensor:
    """Solve `total[i] = terms[i] + factors[i] * total[i + 1]` in steps that double, without dividing."""
    total, step = terms, 1
    while step < terms.shape[axis]:
        total, factors = total + factors * _ahead(total, axis, step), factors * _ahead(factors, axis, step)
        step *= 2
    return total


def _linear_scan(terms: Tensor, factors: Tensor, axis: int) -> Tensor:
    """The kernel has no gradient, which only a backward pass that is recorded needs."""
    return (_totals_from_the_end if current_mode().recording else _LINEAR_SCAN)(terms, factors, axis=axis)


def _cumulative_sum_gradient(ctx: GradContext) -> Tensor:
    axis = ctx.arguments["axis"]
    return flip(cumulative_sum(along(ctx.backward_input, axis, slice(None, None, -1)), axis), axis)


def _cumulative_prod_gradient(ctx: GradContext) -> Tensor:
    x, axis = conj(ctx.forward_inputs[0]), ctx.arguments["axis"]
    return _linear_scan(ctx.backward_input, _ahead(x, axis, 1), axis) * products_before(x, axis)


@fused
def _share(part: Tensor, whole: Tensor) -> Tensor:
    """Return `exp(part - whole)`, which is 0 where both are -inf."""
    return exp(part - where(whole == -math.inf, 0, whole))


def _logcumsumexp_gradient(ctx: GradContext) -> Tensor:
    (x,), y, axis = ctx.forward_inputs, ctx.forward_output, ctx.arguments["axis"]
    following = concat([along(y, axis, slice(1, None)), along(y, axis, slice(-1, None))], axis)
    return _linear_scan(ctx.backward_input, _share(y, following), axis) * _share(x, y)


def _running_extreme(x: Array, *, axis: int, largest: bool) -> Any:
    extreme = (np.maximum if largest else np.minimum).accumulate(x, axis)
    positions: Array = np.indices(x.shape, sparse=True)[axis]
    return np.maximum.accumulate(np.where((x == extreme) | (x != x), positions, 0), axis)


_CUMULATIVE_SUM = Primitive(
    "cumulative_sum",
    rules.cumulative,
    lambda x, axis: _scan(np.add, x, axis),
    _cumulative_sum_gradient,
    saves=Saves.SHAPES,
)
_CUMULATIVE_PROD = Primitive(
    "cumulative_prod",
    rules.cumulative,
    lambda x, axis: _scan(np.multiply, x, axis),
    _cumulative_prod_gradient,
    saves=Saves.INPUTS,
)
_LOGCUMSUMEXP = Primitive(
    "logcumsumexp",
    rules.logcumsumexp,
    lambda x, axis: np.logaddexp.accumulate(x, axis, np.float64),
    _logcumsumexp_gradient,
)
_LINEAR_SCAN = Primitive(
    "linear_scan", rules.linear_scan, by_definition(_totals_from_the_end), unfused=_totals_from_the_end
)
_RUNNING_EXTREME = Primitive("running_extreme", rules.running_extreme, _running_extreme)


def cumulative_sum(
    x: Tensor, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """Return the running sum along `axis`, which only a vector may omit. `include_initial` puts a 0 in front."""
    return _accumulate(_CUMULATIVE_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """Return the running product along `axis`, which only a vector may omit. `include_initial` puts a 1 in front."""
    return _accumulate(_CUMULATIVE_PROD, x, axis, dtype, 1 if include_initial else None)


def _accumulate(
    scan: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DTypeLike | None, initial: int | None
) -> Tensor:
    if axis is None:
        if x.ndim > 1:
            raise ShapeError(f"a running total of shape {x.shape} needs an axis")
        axis = 0
    if dtype is None:
        result = scan(x, axis=axis)
    else:
        result = astype(scan(astype(x, dtype, copy=False), axis=axis), dtype, copy=False)
    return result if initial is None else pad_axis(result, axis, (1, 0), initial)


def diff(
    x: Tensor, /, n: int = 1, axis: int = -1, *, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return the differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append` on.

    With `n=0`, the result is a copy of `x` alone.
    """
    if n < 0:
        raise ValueError(f"diff: n must not be negative, not {n}")
    x = concat([piece for piece in (prepend, x, append) if piece is not None] if n else [x], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if x.dtype == "bool" else later - earlier
    return x


def logcumsumexp(x: Tensor, /, axis: int) -> Tensor:
    """Return `log(cumulative_sum(exp(x)))` along `axis`, without overflow."""
    return _LOGCUMSUMEXP(x, axis=axis)


def cummax(x: Tensor, /, axis: int) -> Picked:
    """Return `(values, indices)` of the largest element so far along `axis`. Later ties win."""
    indices = _RUNNING_EXTREME(x, axis=axis, largest=True)
    return Picked(gather(x, axis, indices), indices)


def cummin(x: Tensor, /, axis: int) -> Picked:
    """Return `(values, indices)` of the smallest element so far along `axis`. Later ties win."""
    indices = _RUNNING_EXTREME(x, axis=axis, largest=False)
    return Picked(gather(x, axis, indices), indices)
