"""Invertible maps with the logarithms of their Jacobians' determinants, for `TransformedDistribution`."""

import math
from collections.abc import Sequence

from shapegrad import linalg, ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.distribution import Distribution, Shape
from shapegrad.distributions.parameters import Value, filled, sum_rightmost
from shapegrad.distributions.transform import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
)
from shapegrad.nn.functional.activation import logsigmoid
from shapegrad.shapes.errors import ShapeError

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]

identity_transform = ComposeTransform([])


def _stretched(shape: Shape, *settings: Value) -> Shape:
    return ops.broadcast_shapes(shape, *[each.shape for each in settings if isinstance(each, Tensor)])


def _sign(value: Value) -> Value:
    return ops.sign(value) if isinstance(value, Tensor) else 1 if value > 0 else -1


def _inside_unit_interval(y: Tensor) -> Tensor:
    limits = ops.finfo(y.dtype)
    return ops.clip(y, limits.tiny, 1 - limits.eps)


class _Rising(Transform):
    domain = constraints.real
    bijective = True
    sign = 1
    _settings = ()


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return ops.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, which never rounds to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(ops.sigmoid(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.logit(_inside_unit_interval(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -logsigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + ops.log(-ops.expm1(-y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to 1 for large `x`, so use `cache_size=1` for the `log_prob` of its own samples."""

    codomain: constraints.Constraint = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return ops.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + logsigmoid(2 * x))


class AbsTransform(Transform):
    """`abs(x)`, whose inverse is the positive root."""

    domain = constraints.real
    codomain = constraints.positive
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return abs(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class AffineTransform(Transform):
    """`loc + scale * x`. The last `event_dim` axes count as one event."""

    bijective = True
    _settings = ("loc", "scale", "event_dim")

    def __init__(self, loc: Value, scale: Value, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc = loc
        self.scale = scale
        self.domain = self.codomain = constraints.widened(constraints.real, event_dim)

    @property
    def sign(self) -> Value:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale
        each = ops.log(abs(scale)) if isinstance(scale, Tensor) else math.log(abs(scale))
        return sum_rightmost(filled(x, 0) + each, self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return _stretched(shape, self.loc, self.scale)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class PowerTransform(Transform):
    """`x ** exponent`, for positive `x`."""

    domain = constraints.positive
    codomain = constraints.positive
    bijective = True
    _settings = ("exponent",)

    def __init__(self, exponent: Value, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    @property
    def sign(self) -> Value:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.log(abs(y * self.exponent / x))

    def forward_shape(self, shape: Shape) -> Shape:
        return _stretched(shape, self.exponent)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class CumulativeDistributionTransform(Transform):
    """A distribution's `cdf`, as a copula needs."""

    codomain = constraints.unit_interval
    bijective = True
    sign = 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution
        self.domain = distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return ops.broadcast_shapes(shape, self.distribution.batch_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class ReshapeTransform(Transform):
    """Gives the last axes, of `in_shape`, the shape `out_shape`."""

    bijective = True
    _settings = ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = tuple(in_shape), tuple(out_shape)
        if math.prod(self.in_shape) != math.prod(self.out_shape):
            raise ShapeError(
                f"ReshapeTransform: {self.in_shape} and {self.out_shape} differ in their numbers of elements"
            )
        self.domain = constraints.independent(constraints.real, len(self.in_shape))
        self.codomain = constraints.independent(constraints.real, len(self.out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return ops.reshape(x, self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.reshape(y, self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_rightmost(filled(x, 0), len(self.in_shape))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_ending(shape, self.out_shape, self.in_shape)


def _with_ending(shape: Shape, old: Shape, new: Shape) -> Shape:
    rank = len(shape) - len(old)
    if rank < 0 or tuple(shape[rank:]) != old:
        raise ShapeError(f"ReshapeTransform: the shape {shape} does not end in {old}")
    return (*shape[:rank], *new)


class SoftmaxTransform(Transform):
    """`softmax(x)` over the last axis. It is not invertible, so it suits parameters but not densities."""

    domain = constraints.real_vector
    codomain = constraints.simplex
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return ops.softmax(x, -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.log(y)


class StickBreakingTransform(Transform):
    """Maps `n` numbers to `n + 1` shares: each breaks off a part of what is left. Zeros give equal shares."""

    domain = constraints.real_vector
    codomain = constraints.simplex
    bijective = True
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        odds = x - _log_remaining(x)
        left = ops.cumulative_sum(logsigmoid(-odds), -1, include_initial=True)
        return ops.exp(left + ops.concat([logsigmoid(odds), filled(left[..., :1], 0)], -1))

    def _inverse(self, y: Tensor) -> Tensor:
        left = ops.flip(ops.cumulative_sum(ops.flip(y[..., 1:], -1), -1), -1)
        return ops.log(y[..., :-1]) - ops.log(ops.clip(left, ops.finfo(y.dtype).tiny)) + _log_remaining(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.sum(logsigmoid(_log_remaining(x) - x) + ops.log(y[..., :-1]), -1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


def _log_remaining(x: Tensor) -> Tensor:
    return ops.log(x.shape[-1] - ops.arange(x.shape[-1], dtype=x.dtype))


class LowerCholeskyTransform(Transform):
    """Maps any square matrix to a Cholesky factor: its lower triangle, with the exponential of its diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.lower_cholesky
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return ops.tril(x, -1) + ops.diag_embed(ops.exp(ops.diagonal(x)))

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.tril(y, -1) + ops.diag_embed(ops.log(ops.diagonal(y)))


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """Maps any square matrix to a positive definite one, through its Cholesky factor."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))
