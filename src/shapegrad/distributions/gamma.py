"""The gamma distribution, and those that are made from its samples.

Their `rsample` has implicit gradients: a gamma sample moves with its concentration so as to stay the same quantile.
"""

from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.continuous import from_uniform
from shapegrad.distributions.distribution import Distribution
from shapegrad.distributions.parameters import Value, filled, floating
from shapegrad.nn.functional.loss import one_hot
from shapegrad.ops import special
from shapegrad.ops.random import log_gamma
from shapegrad.shapes.errors import ShapeError


def _share(exact: Tensor, like: Tensor) -> Tensor:
    """Round a share to the dtype of `like`, but not to 0 or 1, where its density may be infinite."""
    limits = ops.finfo(like.dtype)
    return ops.clip(ops.astype(exact, like.dtype), limits.tiny, 1 - limits.eps / 2)


class Exponential(Distribution):
    """The time until an event that happens at a constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _batched = ("rate",)

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        (self.rate,) = self._broadcast(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return filled(self.rate, 0)

    @property
    def variance(self) -> Tensor:
        return 1 / ops.square(self.rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return -from_uniform(ops.log, self._extended_shape(sample_shape), self.rate) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.log(self.rate) - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -ops.expm1(-self.rate * self._checked(value))

    def icdf(self, value: Tensor) -> Tensor:
        return -ops.log1p(-value) / self.rate

    def entropy(self) -> Tensor:
        return 1 - ops.log(self.rate)


class Gamma(Distribution):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _batched = ("concentration", "rate")

    def __init__(self, concentration: Value, rate: Value, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = self._broadcast(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ops.clip((self.concentration - 1) / self.rate, 0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / ops.square(self.rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        exact = ops.exp(log_gamma(self.concentration, self._extended_shape(sample_shape)))
        sample = ops.astype(exact, self.concentration.dtype) / self.rate
        return ops.clip(sample, ops.finfo(sample.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, rate, value = self.concentration, self.rate, self._checked(value)
        return a * ops.log(rate) + ops.xlogy(a - 1, value) - rate * value - ops.lgamma(a)

    def cdf(self, value: Tensor) -> Tensor:
        return special.gammainc(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - ops.log(self.rate) + ops.lgamma(a) + (1 - a) * ops.digamma(a)


class Chi2(Gamma):
    """The sum of `df` squared standard normal variables."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class Beta(Distribution):
    """A density from 0 to 1, in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _batched = ("concentration1", "concentration0")

    def __init__(self, concentration1: Value, concentration0: Value, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = self._broadcast(concentration1, concentration0)
        super().__init__(self.concentration1.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._as_dirichlet().mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._as_dirichlet().variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        odds = log_gamma(self.concentration1, shape) - log_gamma(self.concentration0, shape)
        return _share(ops.sigmoid(odds), self.concentration1)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, value = self.concentration1, self.concentration0, self._checked(value)
        return ops.xlogy(a - 1, value) + special.xlog1py(b - 1, -value) - special.betaln(a, b)

    def entropy(self) -> Tensor:
        return self._as_dirichlet().entropy()

    def _as_dirichlet(self) -> "Dirichlet":
        return Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), validate_args=False)


class Dirichlet(Distribution):
    """Shares that add up to 1 along the last axis, each in proportion to its `concentration` on average."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _batched = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = floating(concentration)
        if concentration.ndim == 0:
            raise ShapeError("Dirichlet: the concentration must have at least 1 axis")
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / ops.sum(self.concentration, -1, True)

    @property
    def mode(self) -> Tensor:
        excess = ops.clip(self.concentration - 1, 0)
        corner = one_hot(ops.argmax(self.concentration, -1), self.event_shape[0])
        return ops.where(ops.all(self.concentration < 1, -1, True), corner, excess / ops.sum(excess, -1, True))

    @property
    def variance(self) -> Tensor:
        total = ops.sum(self.concentration, -1, True)
        return self.concentration * (total - self.concentration) / (ops.square(total) * (total + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits = log_gamma(self.concentration, self._extended_shape(sample_shape))
        return _share(ops.softmax(logits, -1), self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.sum(ops.xlogy(self.concentration - 1, self._checked(value)), -1) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() - ops.sum((self.concentration - 1) * self._mean_log(), -1)

    def _log_normaliser(self) -> Tensor:
        return ops.sum(ops.lgamma(self.concentration), -1) - ops.lgamma(ops.sum(self.concentration, -1))

    def _mean_log(self) -> Tensor:
        return ops.digamma(self.concentration) - ops.digamma(ops.sum(self.concentration, -1, True))
