"""Functions that reduce, scan or sort along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

from shapegrad import linalg, ops
from shapegrad.core import tensor as ours
from shapegrad.ops.searching import ranked
from shapegrad.ops.statistics import vector_norm
from shapegrad.torch._calls import unsupported
from shapegrad.torch._tensor import Dims, Tensor
from shapegrad.torch._types import dtype as DType
from shapegrad.torch._types import exact


class Picked(NamedTuple):
    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


def _axes(input: Tensor, dim: Any) -> Any:
    """No axes mean all, and a scalar has an axis 0."""
    if isinstance(dim, (tuple, list)):
        return dim if dim and input.ndim else None
    return dim if input.ndim or dim not in (0, -1) else None


def _total_dtype(input: Tensor, dtype: DType | None) -> Any:
    return "int64" if dtype is None and input.dtype == "uint8" else exact(dtype)


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return ops.sum(input, _axes(input, dim), keepdim, dtype=_total_dtype(input, dtype))


def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return ops.prod(input, _axes(input, dim), keepdim, dtype=_total_dtype(input, dtype))


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return ops.mean(input, _axes(input, dim), keepdim, dtype=exact(dtype))


def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    if dtype is None and input.is_floating_point():
        return ops.nansum(input, _axes(input, dim), keepdim)
    return sum(input.masked_fill(input.isnan(), False), dim, keepdim, dtype=dtype)


def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return ops.nanmean(_in(input, dtype), _axes(input, dim), keepdim)


def _in(input: Tensor, dtype: DType | None) -> Tensor:
    return input if dtype is None else ops.astype(input, exact(dtype), copy=False)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.max(input, _axes(input, dim), keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.min(input, _axes(input, dim), keepdim)


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ops.argmax(input, _axes(input, dim), keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ops.argmin(input, _axes(input, dim), keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _in_bytes(ops.all(input, dim if input.ndim else None, keepdim), input)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _in_bytes(ops.any(input, dim if input.ndim else None, keepdim), input)


def _in_bytes(truth: ours.Tensor, input: Tensor) -> Tensor:
    return ops.astype(truth, "uint8") if input.dtype == "uint8" else truth


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return ops.count_nonzero(input, _axes(input, dim))


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return ops.logsumexp(input, _axes(input, dim), keepdim)


def _picked(input: Tensor, dim: int, keepdim: bool, indices: ours.Tensor) -> Picked:
    """Return the elements at `indices`, which has kept its axis. Each gets the whole gradient, whatever ties it."""
    if input.ndim == 0:
        return _pair(ops.clone(input), indices)
    values = ops.gather(input, dim, indices)
    return _pair(values, indices) if keepdim else _pair(ops.squeeze(values, dim), ops.squeeze(indices, dim))


def _pair(values: Any, indices: Any) -> Picked:
    return Picked(values, indices)


@overload
def max(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:  # type: ignore[misc]
    if isinstance(dim, ours.Tensor) or other is not None:
        return ops.maximum(input, dim if other is None else other)
    return ops.max(input) if dim is None else _picked(input, dim, keepdim, argmax(input, dim, True))


@overload
def min(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:  # type: ignore[misc]
    if isinstance(dim, ours.Tensor) or other is not None:
        return ops.minimum(input, dim if other is None else other)
    return ops.min(input) if dim is None else _picked(input, dim, keepdim, argmin(input, dim, True))


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
def median(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """Of an even number of elements, it is the lower of the middle two."""
    if dim is None:
        middle = median(input.detach().flatten(), 0).values
        # As the largest of those up to it, it shares its gradient among ties.
        return ops.max(ops.where(input > middle, -math.inf, input)) if input.requires_grad else middle
    if input.ndim == 0:
        return max(input, dim)
    indices = ranked(input, first=(input.shape[dim] - 1) // 2, count=1, axis=dim)
    nans = ops.isnan(input)
    return _picked(input, dim, keepdim, ops.where(ops.any(nans, dim, True), ops.argmax(nans, dim, True), indices))


def _along(op: Callable[..., Any], input: Tensor, dim: int, /, *arguments: Any) -> Any:
    """Return `op(input, dim, ...)`, where a scalar counts as a vector."""
    if input.ndim:
        return op(input, dim, *arguments)
    result = op(input[None], dim, *arguments)
    return Picked(result[0].reshape(()), result[1].reshape(())) if isinstance(result, tuple) else result.reshape(())


def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Picked:
    return Picked(*_along(ops.mode, input, dim, keepdim))


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    return max(input, dim) if input.ndim == 0 and k == 1 else _pair(*ops.kthvalue(input, k, dim, keepdim))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    return max(input, dim) if input.ndim == 0 and k == 1 else _pair(*ops.topk(input, k, dim, largest))


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Tensor:
    return _along(ops.argsort, input, dim, descending)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Picked:
    return _picked(input, dim, True, argsort(input, dim, descending))


def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


def quantile(
    input: Tensor, q: float | Tensor, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    if interpolation == "linear":
        return ops.quantile(input, q, _axes(input, dim), keepdim)
    if interpolation == "midpoint":
        lower = quantile(input, q, dim, keepdim, interpolation="lower")
        return (lower + quantile(input, q, dim, keepdim, interpolation="higher")) / 2
    if interpolation not in _ROUNDINGS:
        raise RuntimeError(f"quantile: {interpolation!r} is no interpolation")
    axis = _axes(input, dim)
    lines = ops.sort(ops.flatten(input) if axis is None else ops.moveaxis(input, axis, 0), 0)
    shares = ops.asarray(q, input.dtype).detach()
    picked = lines[_ROUNDINGS[interpolation](shares * (lines.shape[0] - 1)).long()]
    kept = ops.max(input.detach(), axis, keepdim).shape
    return ops.reshape(ops.where(ops.isnan(lines[-1]), math.nan, picked), (*shares.shape, *kept))


_ROUNDINGS: dict[str, Callable[[ours.Tensor], ours.Tensor]] = {
    "lower": ops.floor,
    "higher": ops.ceil,
    "nearest": ops.round,
}


def _spread(
    op: Callable[..., Any], input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    return op(input, _axes(input, dim), correction=correction, keepdims=keepdim)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _spread(ops.var, input, dim, unbiased, keepdim, correction)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _spread(ops.std, input, dim, unbiased, keepdim, correction)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    return _spread(ops.var_mean, input, dim, unbiased, keepdim, correction)


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    return _spread(ops.std_mean, input, dim, unbiased, keepdim, correction)


def norm(
    input: Tensor,
    p: float | Literal["fro", "nuc"] | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    if p == "nuc":
        axes = (0, 1) if dim is None else dim
        total = ops.sum(linalg.svdvals(ops.moveaxis(_in(input, dtype), axes, (-2, -1))), -1)
        return ops.expand_dims(total, [axis % input.ndim for axis in axes]) if keepdim else total  # type: ignore[union-attr]
    return vector_norm(_in(input, dtype), 2 if p is None or p == "fro" else p, _axes(input, dim), keepdim)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    norms = vector_norm(input, p, [axis for axis in range(input.ndim) if axis != dim % input.ndim], True)
    return input * ops.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def cov(input: Tensor, *, correction: int = 1, fweights: None = None, aweights: None = None) -> Tensor:
    if fweights is not None or aweights is not None:
        raise unsupported("`cov` with weights")
    return ops.squeeze(ops.cov(ops.atleast_2d(input), correction=correction))


def corrcoef(input: Tensor) -> Tensor:
    return ops.squeeze(ops.corrcoef(ops.atleast_2d(input)))


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    dtype = _total_dtype(input, dtype)
    return _in(_along(ops.cumulative_sum, _in(input, dtype), dim), dtype)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    dtype = _total_dtype(input, dtype)
    return _in(_along(ops.cumulative_prod, _in(input, dtype), dim), dtype)


def cummax(input: Tensor, dim: int) -> Picked:
    return Picked(*_along(ops.cummax, input, dim))


def cummin(input: Tensor, dim: int) -> Picked:
    return Picked(*_along(ops.cummin, input, dim))


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    return _along(ops.logcumsumexp, input, dim)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along(ops.softmax, _in(input, dtype), dim)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along(ops.log_softmax, _in(input, dtype), dim)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    return ops.diff(input, n, dim, prepend=prepend, append=append) if n else ops.clone(input)


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    widths: Any = dx
    if x is not None:
        widths = ops.diff(x) if x.ndim == 1 else ops.moveaxis(ops.diff(x[(None,) * (y.ndim - x.ndim)], 1, dim), dim, -1)
    lines = ops.moveaxis(y, dim, -1)
    return ops.sum((lines[..., 1:] + lines[..., :-1]) * widths, -1) / 2


trapz = trapezoid


__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "argsort", "corrcoef", "count_nonzero", "cov",
    "cummax", "cummin", "cumprod", "cumsum", "diff", "dist", "kthvalue", "log_softmax", "logcumsumexp", "logsumexp",
    "max", "mean", "median", "min", "mode", "msort", "nanmean", "nansum", "norm", "prod", "quantile", "renorm",
    "softmax", "sort", "std", "std_mean", "sum", "topk", "trapezoid", "trapz", "var", "var_mean",
]  # fmt: skip
