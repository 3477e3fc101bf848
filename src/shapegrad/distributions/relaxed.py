"""Continuous stand-ins for discrete samples, which have gradients. At a temperature near 0 they become discrete."""

import math
from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.categorical import Die
from shapegrad.distributions.composite import TransformedDistribution
from shapegrad.distributions.continuous import from_uniform
from shapegrad.distributions.counts import Coin
from shapegrad.distributions.parameters import Value, given_form
from shapegrad.distributions.transforms import ExpTransform, SigmoidTransform
from shapegrad.nn.functional.activation import logsigmoid


def _log(temperature: Value) -> Value:
    return ops.log(temperature) if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(Coin):
    """The log-odds of a `RelaxedBernoulli`. Its `log_prob` stays accurate where that one's samples round to 0 or 1."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = from_uniform(ops.logit, self._extended_shape(sample_shape), self.logits)
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(Die):
    """The logarithm of a `RelaxedOneHotCategorical`. Its `log_prob` stays accurate where those round to 0."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = -ops.log(-from_uniform(ops.log, self._extended_shape(sample_shape), self.logits))
        return ops.log_softmax((self.logits + noise) / self.temperature, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores, count = ops.log_softmax(self.logits - self._checked(value) * self.temperature, -1), self._num_events
        return ops.sum(scores, -1) + math.lgamma(count) + (count - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    base_dist: LogitRelaxedBernoulli | ExpRelaxedCategorical

    @property
    def temperature(self) -> Value:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that is above 0.5 with the chance `probs`."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (chance,) = self._broadcast(given_form(probs, logits))
        probs, logits = (None, chance) if probs is None else (chance, None)
        super().__init__(
            LogitRelaxedBernoulli(temperature, probs, logits, validate_args), SigmoidTransform(), validate_args
        )


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel-softmax: shares that add up to 1, of which each is the largest with its chance in `probs`."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )
