"""Distributions that are transforms of simpler ones."""

import math

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.composite import TransformedDistribution
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.continuous import EULER, Cauchy, Normal
from shapegrad.distributions.gamma import Exponential, Gamma
from shapegrad.distributions.parameters import Value, filled
from shapegrad.distributions.transforms import AbsTransform, AffineTransform, ExpTransform, PowerTransform


class LogNormal(TransformedDistribution):
    """The exponential of a normal variable with mean `loc` and standard deviation `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _batched = ("base_dist", "loc", "scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._broadcast(loc, scale)
        super().__init__(Normal(self.loc, self.scale, validate_args=False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return ops.exp(self.loc + ops.square(self.scale) / 2)

    @property
    def mode(self) -> Tensor:
        return ops.exp(self.loc - ops.square(self.scale))

    @property
    def variance(self) -> Tensor:
        return ops.expm1(ops.square(self.scale)) * ops.square(self.mean)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Folded(TransformedDistribution):
    """The magnitude of a variable that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _batched = ("base_dist", "scale")
    _whole: type[Normal | Cauchy]

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        (self.scale,) = self._broadcast(scale)
        super().__init__(
            self._whole(filled(self.scale, 0), self.scale, validate_args=False), AbsTransform(), validate_args
        )

    @property
    def mode(self) -> Tensor:
        return filled(self.scale, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.where(self._checked(value) >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The magnitude of a normal variable with mean 0."""

    _whole = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return ops.square(self.scale) * (1 - 2 / math.pi)


class HalfCauchy(_Folded):
    """The magnitude of a Cauchy variable with median 0."""

    _whole = Cauchy

    @property
    def mean(self) -> Tensor:
        return filled(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance


class Weibull(TransformedDistribution):
    """A lifetime that outlasts `x` with the chance `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _batched = ("base_dist", "scale", "concentration")

    def __init__(self, scale: Value, concentration: Value, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = self._broadcast(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0.0, self.scale)]
        super().__init__(Exponential(filled(self.scale, 1), validate_args=False), steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * ops.clip(1 - 1 / self.concentration, 0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - ops.square(self.mean)

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + ops.log(self.scale / self.concentration) + 1

    def _moment(self, power: int) -> Tensor:
        return self.scale**power * ops.exp(ops.lgamma(1 + power / self.concentration))


class Pareto(TransformedDistribution):
    """A power law: from `scale` on, it exceeds `x` with the chance `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    has_rsample = True
    _batched = ("base_dist", "scale", "alpha")

    def __init__(self, scale: Value, alpha: Value, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = self._broadcast(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0.0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args=False), steps, validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        alpha = ops.clip(self.alpha, 1)
        return self.scale * alpha / (alpha - 1)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        alpha = ops.clip(self.alpha, 2)
        return ops.square(self.scale / (alpha - 1)) * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return ops.log(self.scale / self.alpha) + 1 + 1 / self.alpha


class InverseGamma(TransformedDistribution):
    """The reciprocal of a gamma variable."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _batched = ("base_dist", "concentration", "rate")

    def __init__(self, concentration: Value, rate: Value, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = self._broadcast(concentration, rate)
        super().__init__(Gamma(self.concentration, self.rate, validate_args=False), PowerTransform(-1.0), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate / ops.clip(self.concentration - 1, 0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return ops.square(self.mean) / ops.clip(self.concentration - 2, 0)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + ops.log(self.rate) + ops.lgamma(a) - (1 + a) * ops.digamma(a)
