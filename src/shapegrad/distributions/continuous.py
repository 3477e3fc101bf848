"""Distributions on the line, most with a location and a scale."""

import math
from collections.abc import Callable, Mapping, Sequence

from shapegrad import ops
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.distribution import Distribution, Shape
from shapegrad.distributions.parameters import Value, filled
from shapegrad.ops import special
from shapegrad.ops.random import log_gamma

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
EULER = 0.5772156649015329


def from_uniform(transform: Callable[[Tensor], Tensor], shape: Shape, like: Tensor) -> Tensor:
    """Return `transform` of uniform samples that are neither 0 nor 1, so that every quantile of them is finite."""
    if like.dtype == "bfloat16":  # Its own draws have 256 values, which would cut off the tails.
        return from_uniform(transform, shape, like.float()).bfloat16()
    return transform(ops.clip(ops.rand(shape, dtype=like.dtype), ops.finfo(like.dtype).eps / 4))


class _LocationScale(Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _batched: tuple[str, ...] = ("loc", "scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._broadcast(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return from_uniform(self.icdf, self._extended_shape(sample_shape), self.loc)

    def _standardised(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return ops.square(self.scale)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():  # As in PyTorch, not through a subclass's `rsample`, which may squash what this gives.
            return Normal.rsample(self, sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * ops.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * ops.square(self._standardised(value)) - ops.log(self.scale) - LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return special.ndtr(self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * special.ndtri(value)

    def entropy(self) -> Tensor:
        return ops.log(self.scale) + (0.5 + LOG_ROOT_TWO_PI)


class Laplace(_LocationScale):
    """A density that falls as `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * ops.square(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return -abs(self._standardised(value)) - ops.log(2 * self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        tail = ops.exp(ops.where(z < 0, z, -z)) / 2
        return ops.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        depth = ops.log(2 * ops.where(value < 0.5, value, 1 - value))
        return self.loc + self.scale * ops.where(value < 0.5, depth, -depth)

    def entropy(self) -> Tensor:
        return 1 + ops.log(2 * self.scale)


class Cauchy(_LocationScale):
    """The ratio of two normal variables, with median `loc` and half width `scale`. It has no mean."""

    @property
    def mean(self) -> Tensor:
        return filled(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return filled(self.loc, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -ops.log1p(ops.square(self._standardised(value))) - ops.log(math.pi * self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return ops.atan(self._standardised(value)) / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ops.tan(math.pi * (value - 0.5))

    def entropy(self) -> Tensor:
        return ops.log(4 * math.pi * self.scale)


class Gumbel(_LocationScale):
    """The distribution of the largest of many draws, with mode `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    @property
    def variance(self) -> Tensor:
        return math.pi**2 / 6 * ops.square(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return -z - ops.exp(-z) - ops.log(self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return ops.exp(-ops.exp(-self._standardised(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * ops.log(-ops.log(value))

    def entropy(self) -> Tensor:
        return ops.log(self.scale) + (1 + EULER)


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    _batched = ("df", "loc", "scale")

    def __init__(self, df: Value, loc: Value = 0.0, scale: Value = 1.0, validate_args: bool | None = None) -> None:
        self.df, loc, scale = self._broadcast(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return ops.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = ops.square(self.scale) * self.df / ops.where(self.df > 2, self.df - 2, 1)
        return ops.where(self.df > 2, finite, ops.where(self.df > 1, filled(finite, math.inf), math.nan))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        log_spread = (ops.log(half) - log_gamma(half, shape)) / 2
        # With very few degrees of freedom, most samples would overflow.
        spread = ops.exp(ops.clip(log_spread, None, math.log(ops.finfo(half.dtype).max) - 4))
        return self.loc + self.scale * ops.astype(spread, half.dtype) * ops.randn(shape, dtype=half.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * ops.log1p(ops.square(self._standardised(value)) / self.df) - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (ops.digamma(half) - ops.digamma(self.df / 2)) + self._log_normaliser()

    def _log_normaliser(self) -> Tensor:
        return ops.log(self.scale) + ops.log(self.df) / 2 + special.betaln(self.df / 2, 0.5)


class Uniform(Distribution):
    """The same density everywhere from `low` up to but without `high`."""

    has_rsample = True
    _batched = ("low", "high")

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self.low, self.high = self._broadcast(low, high)
        super().__init__(self.low.shape, (), validate_args)

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low * math.nan

    @property
    def variance(self) -> Tensor:
        return ops.square(self.high - self.low) / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(ops.rand(self._extended_shape(sample_shape), dtype=self.low.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self._checked(value) >= self.low) & (value < self.high)
        return ops.where(is_inside, -ops.log(self.high - self.low), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ops.clip((self._checked(value) - self.low) / (self.high - self.low), 0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return ops.log(self.high - self.low)
