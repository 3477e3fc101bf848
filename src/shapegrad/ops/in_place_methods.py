"""PyTorch's in-place methods. Each computes its result as the plain op does, writes it to `x`, and returns `x`."""

from typing import Literal

from shapegrad.core.dtypes import kind_of
from shapegrad.core.mode import is_grad_enabled
from shapegrad.core.primitive import Operand
from shapegrad.core.tensor import Tensor
from shapegrad.ops import activation, elementwise, gathering, patterns, random, rounding, special, trigonometry
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import copy
from shapegrad.ops.creation import eye
from shapegrad.ops.inspection import finfo
from shapegrad.ops.random import Generator
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import DTypeError, ShapeError


def _before(x: Tensor) -> Tensor:
    """Return the values of `x` where the coming write leaves them alone, if a gradient may need them."""
    return copy(x) if is_grad_enabled() else x


def _store(x: Tensor, result: Tensor) -> Tensor:
    if kind_of(result.dtype) in "fc" and kind_of(x.dtype) not in "fc":
        raise DTypeError(f"an in-place result of {result.dtype} cannot be stored in {x.dtype}")
    return assign_(x, result)


def zero_(x: Tensor, /) -> Tensor:
    """Fill `x` with zeros, and return it."""
    return assign_(x, 0)


def add_(x: Tensor, /, other: Operand, *, alpha: float = 1) -> Tensor:
    """Add `alpha * other` to `x` in place, and return it."""
    x += other if alpha == 1 else other * alpha
    return x


def sub_(x: Tensor, /, other: Operand, *, alpha: float = 1) -> Tensor:
    """Subtract `alpha * other` from `x` in place, and return it."""
    x -= other if alpha == 1 else other * alpha
    return x


def addcmul_(x: Tensor, first: Tensor, second: Tensor, /, *, value: float = 1) -> Tensor:
    """Add `value * first * second` to `x` in place, and return it."""
    return add_(x, first * second, alpha=value)


def addcdiv_(x: Tensor, first: Tensor, second: Tensor, /, *, value: float = 1) -> Tensor:
    """Add `value * first / second` to `x` in place, and return it."""
    return add_(x, first / second, alpha=value)


def lerp_(x: Tensor, end: Operand, /, weight: Operand) -> Tensor:
    """Move `x` in place by `weight` of the way to `end`, and return it."""
    return add_(x, (end - x) * weight)


def clamp_(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit `x` in place to the range from `min` to `max`, and return it."""
    return _store(x, elementwise.clip(_before(x), min, max))


def masked_fill_(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """Write `value` where the boolean `mask` holds, and return `x`."""
    return assign_(x, elementwise.masked_fill(x, mask, value))


def uniform_(x: Tensor, /, low: float = 0.0, high: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with uniform samples from `low` to `high`, and return it."""
    return assign_(x, random.rand_like(x, generator=generator) * (high - low) + low)


def normal_(x: Tensor, /, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with normal samples, and return it."""
    return assign_(x, random.normal(mean, std, x.shape, generator=generator, dtype=x.dtype))


def bernoulli_(x: Tensor, /, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with 1 at probability `p` and otherwise 0, and return it."""
    return assign_(x, random.bernoulli(x.new_ones(x.shape, dtype="float32") * p, generator=generator))


def abs_(x: Tensor, /) -> Tensor:
    """Write the result of `abs` to `x`, and return `x`."""
    return _store(x, elementwise.abs(_before(x)))


def neg_(x: Tensor, /) -> Tensor:
    """Write the result of `neg` to `x`, and return `x`."""
    return _store(x, elementwise.negative(x))


def exp_(x: Tensor, /) -> Tensor:
    """Write the result of `exp` to `x`, and return `x`."""
    return _store(x, elementwise.exp(x))


def log_(x: Tensor, /) -> Tensor:
    """Write the result of `log` to `x`, and return `x`."""
    return _store(x, elementwise.log(_before(x)))


def sqrt_(x: Tensor, /) -> Tensor:
    """Write the result of `sqrt` to `x`, and return `x`."""
    return _store(x, elementwise.sqrt(x))


def relu_(x: Tensor, /) -> Tensor:
    """Write the result of `relu` to `x`, and return `x`."""
    return _store(x, activation.relu(x))


def sigmoid_(x: Tensor, /) -> Tensor:
    """Write the result of `sigmoid` to `x`, and return `x`."""
    return _store(x, activation.sigmoid(x))


def tanh_(x: Tensor, /) -> Tensor:
    """Write the result of `tanh` to `x`, and return `x`."""
    return _store(x, activation.tanh(x))


def floor_(x: Tensor, /) -> Tensor:
    """Write the result of `floor` to `x`, and return `x`."""
    return _store(x, rounding.floor(x))


def ceil_(x: Tensor, /) -> Tensor:
    """Write the result of `ceil` to `x`, and return `x`."""
    return _store(x, rounding.ceil(x))


def round_(x: Tensor, /) -> Tensor:
    """Write the result of `round` to `x`, and return `x`."""
    return _store(x, rounding.round(x))


def sign_(x: Tensor, /) -> Tensor:
    """Write the result of `sign` to `x`, and return `x`."""
    return _store(x, elementwise.sign(_before(x)))


def square_(x: Tensor, /) -> Tensor:
    """Write the result of `square` to `x`, and return `x`."""
    return _store(x, elementwise.square(_before(x)))


def reciprocal_(x: Tensor, /) -> Tensor:
    """Write the result of `reciprocal` to `x`, and return `x`."""
    return _store(x, elementwise.reciprocal(_before(x)))


def rsqrt_(x: Tensor, /) -> Tensor:
    """Write the result of `rsqrt` to `x`, and return `x`."""
    return _store(x, elementwise.rsqrt(x))


def log1p_(x: Tensor, /) -> Tensor:
    """Write the result of `log1p` to `x`, and return `x`."""
    return _store(x, elementwise.log1p(_before(x)))


def sin_(x: Tensor, /) -> Tensor:
    """Write the result of `sin` to `x`, and return `x`."""
    return _store(x, trigonometry.sin(_before(x)))


def cos_(x: Tensor, /) -> Tensor:
    """Write the result of `cos` to `x`, and return `x`."""
    return _store(x, trigonometry.cos(_before(x)))


def erfinv_(x: Tensor, /) -> Tensor:
    """Write the result of `erfinv` to `x`, and return `x`."""
    return _store(x, special.erfinv(x))


def clamp_min_(x: Tensor, /, min: Operand) -> Tensor:
    """Write the result of `clamp_min` to `x`, and return `x`."""
    return clamp_(x, min=min)


def clamp_max_(x: Tensor, /, max: Operand) -> Tensor:
    """Write the result of `clamp_max` to `x`, and return `x`."""
    return clamp_(x, max=max)


def masked_scatter_(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """Write the result of `masked_scatter` to `x`, and return `x`."""
    return assign_(x, gathering.masked_scatter(x, mask, source))


def tril_(x: Tensor, /, k: int = 0) -> Tensor:
    """Write the result of `tril` to `x`, and return `x`."""
    return assign_(x, patterns.tril(x, k))


def triu_(x: Tensor, /, k: int = 0) -> Tensor:
    """Write the result of `triu` to `x`, and return `x`."""
    return assign_(x, patterns.triu(x, k))


def fill_diagonal_(x: Tensor, /, value: Operand) -> Tensor:
    """Write `value` along the main diagonal of a matrix, and return it."""
    if x.ndim != 2:
        raise ShapeError(f"fill_diagonal_: the input must have 2 axes, not shape {x.shape}")
    return masked_fill_(x, eye(x.shape[0], x.shape[1], dtype="bool"), value)


def scatter_(
    x: Tensor, /, axis: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None
) -> Tensor:
    """Write the result of `scatter` to `x`, and return `x`."""
    return assign_(x, gathering.scatter(x, axis, index, src, value=value))


def scatter_add_(x: Tensor, /, axis: int, index: Tensor, src: Operand) -> Tensor:
    """Write the result of `scatter_add` to `x`, and return `x`."""
    return assign_(x, gathering.scatter_add(x, axis, index, src))


def scatter_reduce_(
    x: Tensor,
    /,
    axis: int,
    index: Tensor,
    src: Tensor,
    reduce: Literal["sum", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> Tensor:
    """Write the result of `scatter_reduce` to `x`, and return `x`."""
    return _store(x, gathering.scatter_reduce(_before(x), axis, index, src, reduce, include_self=include_self))


def index_add_(x: Tensor, /, axis: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Write the result of `index_add` to `x`, and return `x`."""
    return assign_(x, gathering.index_add(x, axis, index, source, alpha=alpha))


def index_copy_(x: Tensor, /, axis: int, index: Tensor, source: Operand) -> Tensor:
    """Write `source` to the entries of `axis` that the vector `index` lists, and return `x`."""
    x[(slice(None),) * normalize_axis(axis, x.ndim) + (index,)] = source
    return x


def exponential_(x: Tensor, /, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with exponential samples of rate `lambd`, and return it. None is 0, so their logarithms are finite."""
    if not lambd > 0:
        raise ValueError(f"exponential_: the rate must be positive, not {lambd}")
    uniform = random.rand(x.shape, generator=generator, dtype="float64")
    return _store(x, elementwise.clip(elementwise.log1p(-uniform) / -lambd, finfo(x).smallest_normal))
