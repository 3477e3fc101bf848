"""Distributions of coin flips and of counts. Their samples are floats, as in PyTorch."""

import math
from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.continuous import from_uniform
from shapegrad.distributions.distribution import Distribution
from shapegrad.distributions.parameters import (
    Value,
    filled,
    floating,
    given_form,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from shapegrad.nn.functional.activation import logsigmoid
from shapegrad.ops import special
from shapegrad.ops.random import log_gamma


class Coin(Distribution):
    """Has a chance of success, of which the form that was not given is computed when it is needed."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _batched: tuple[str, ...] = ("probs", "logits")

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None, validate_args: bool | None = None
    ) -> None:
        (chance,) = self._broadcast(given_form(probs, logits))
        self._is_logits = probs is None
        if probs is None:
            self.logits = chance
        else:
            self.probs = chance
        super().__init__(chance.shape, (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        """The chance of success."""
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of success."""
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> tuple[int, ...]:
        return self.batch_shape


class _CountedCoin(Coin):
    _batched = ("total_count", "probs", "logits")

    def __init__(
        self,
        total_count: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        count, chance = self._broadcast(total_count, given_form(probs, logits))
        self.total_count = ops.astype(count, chance.dtype, copy=False)
        super().__init__(None if probs is None else chance, None if logits is None else chance, validate_args)


class Bernoulli(Coin):
    """1 with the chance `probs`, or with the log-odds `logits`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return ops.where(self.probs == 0.5, math.nan, ops.astype(self.probs > 0.5, self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.bernoulli(ops.broadcast_to(self.probs.detach(), self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return _log_flips(self.logits, floating(self._checked(value)), 1)

    def entropy(self) -> Tensor:
        return -_log_flips(self.logits, self.probs, 1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(2, dtype=self.probs.dtype), expand)


class Binomial(_CountedCoin):
    """The number of successes in `total_count` flips."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Coin.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Value = 1,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(total_count, probs, logits, validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ops.minimum(ops.floor((self.total_count + 1) * self.probs), self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.total_count * self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.binomial(ops.broadcast_to(self.total_count, self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        count, value = self.total_count, ops.astype(self._checked(value), self.total_count.dtype)
        ways = ops.lgamma(count + 1) - ops.lgamma(value + 1) - ops.lgamma(count - value + 1)
        return ways + _log_flips(self.logits, value, count)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(expand=False))
        return -ops.sum(ops.exp(log_probs) * log_probs, 0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = int(ops.max(self.total_count))
        if int(ops.min(self.total_count)) != count:
            raise NotImplementedError("Binomial: the support can be listed only if all of total_count are equal")
        return self._enumerated(ops.arange(count + 1, dtype=self.total_count.dtype), expand)


class Geometric(Coin):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self._validate_args and self._holds("probs"):
            self._require(constraints.positive, self.probs, "probs")

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return filled(self.probs, 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs, shape = self.probs.detach(), self._extended_shape(sample_shape)
        return from_uniform(lambda u: ops.floor(ops.log(u) / ops.log1p(-probs.astype(u.dtype))), shape, probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return special.xlog1py(self._checked(value), -self.probs) + ops.log(self.probs)

    def entropy(self) -> Tensor:
        return -_log_flips(self.logits, self.probs, 1) / self.probs


class NegativeBinomial(_CountedCoin):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * ops.exp(self.logits)

    @property
    def mode(self) -> Tensor:
        return ops.clip(ops.floor((self.total_count - 1) * ops.exp(self.logits)), 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / ops.sigmoid(-self.logits)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rate = ops.exp(log_gamma(self.total_count, self._extended_shape(sample_shape)) + self.logits)
        return ops.astype(ops.poisson(rate), self.logits.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        count, value = self.total_count, ops.astype(self._checked(value), self.total_count.dtype)
        ways = ops.lgamma(count + value) - ops.lgamma(value + 1) - ops.lgamma(count)
        return ops.where(count + value == 0, 0, ways) + _log_flips(self.logits, value, count + value)


class Poisson(Distribution):
    """The number of events in a unit of time, when they happen at a constant `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    _batched = ("rate",)

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        (self.rate,) = self._broadcast(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return ops.floor(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.poisson(ops.broadcast_to(self.rate, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = ops.astype(self._checked(value), self.rate.dtype)
        return ops.xlogy(value, self.rate) - self.rate - ops.lgamma(value + 1)


def _log_flips(logits: Tensor, successes: Tensor, flips: Value) -> Tensor:
    """Return the log-chance of one sequence of flips. It has no difference of large terms, and no `0 * inf`."""
    unlikely = ops.where(logits < 0, successes, flips - successes)
    size = ops.where(logits < 0, -logits, logits)
    finite = ops.clip(size, None, ops.finfo(logits.dtype).max)
    return flips * logsigmoid(size) - unlikely * ops.where(unlikely == 0, finite, size)
