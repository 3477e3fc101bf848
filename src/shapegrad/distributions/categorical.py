"""Distributions over the categories along the last axis of `probs` or `logits`."""

import math
from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.counts import Binomial
from shapegrad.distributions.distribution import Distribution, Shape
from shapegrad.distributions.parameters import (
    filled,
    floating,
    given_form,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from shapegrad.nn.functional.loss import one_hot
from shapegrad.ops.arguments import as_tuple
from shapegrad.ops.loss import class_indices
from shapegrad.shapes.errors import ShapeError


class Die(Distribution):
    """Has a chance for each category, of which the form that was not given is computed when it is needed."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _batched: tuple[str, ...] = ("probs", "logits")
    _gives_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        weights = floating(given_form(probs, logits))
        if weights.ndim == 0:
            raise ShapeError("`probs` and `logits` must have at least 1 axis, for the categories")
        self._is_logits = probs is None
        if probs is None:
            self.logits = ops.log_softmax(weights, -1)
        else:
            self.probs = weights / ops.sum(weights, -1, True)
        self._num_events = weights.shape[-1]
        super().__init__(weights.shape[:-1], weights.shape[-1:] if self._gives_vectors else (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        """The chances, which add up to 1."""
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the chances."""
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> Shape:
        return (*self.batch_shape, self._num_events)

    def _roll(self, sample_shape: Sequence[int]) -> Tensor:
        shape = as_tuple(sample_shape)
        draws = ops.multinomial(self.probs.detach(), math.prod(shape), replacement=True)
        return ops.reshape(ops.moveaxis(draws, -1, 0), (*shape, *self.batch_shape))

    def _log_chance(self, index: Tensor) -> Tensor:
        shape = ops.broadcast_shapes(index.shape, self.batch_shape)
        index = ops.broadcast_to(class_indices(index, self._num_events), shape)
        return ops.take_along_axis(ops.broadcast_to(self.logits, (*shape, self._num_events)), index[..., None])[..., 0]

    def _weighted_logits(self, weights: Tensor) -> Tensor:
        """A category that is masked by `-inf` adds nothing where its weight is 0, to the gradient either."""
        return ops.sum(weights * ops.where(weights == 0, ops.nan_to_num(self.logits, neginf=0), self.logits), -1)


class Categorical(Die):
    """The int64 index of a category. `probs` need not add up to 1, and a logit of `-inf` masks its category."""

    has_enumerate_support = True
    _gives_vectors = False

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return filled(self.probs[..., 0], math.nan)

    @property
    def mode(self) -> Tensor:
        return ops.argmax(self.probs, -1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._roll(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(ops.astype(self._checked(value), "int64", copy=False))

    def entropy(self) -> Tensor:
        return -self._weighted_logits(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(self._num_events), expand)


class OneHotCategorical(Die):
    """A category as a vector of zeros with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(ops.argmax(self.probs, -1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._roll(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(ops.argmax(self._checked(value), -1))

    def entropy(self) -> Tensor:
        return -self._weighted_logits(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.eye(self._num_events, dtype=self.probs.dtype), expand)

    def _one_hot(self, index: Tensor) -> Tensor:
        return ops.astype(one_hot(index, self._num_events), self.probs.dtype)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """One-hot samples whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Die):
    """How often each category comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one int for the whole batch")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = ops.moveaxis(self._roll((self.total_count, *as_tuple(sample_shape))), 0, -1)
        return ops.scatter_add(ops.zeros(self._extended_shape(sample_shape), dtype=self.probs.dtype), -1, draws, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        value = ops.astype(self._checked(value), self.logits.dtype)
        return ops.lgamma(ops.sum(value, -1) + 1) - ops.sum(ops.lgamma(value + 1), -1) + self._weighted_logits(value)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each._enumerated(ops.arange(self.total_count + 1, dtype=self.probs.dtype), expand=False)
        log_factorials = ops.sum(ops.exp(each.log_prob(counts)) * ops.lgamma(counts + 1), (0, -1))
        return log_factorials - self._weighted_logits(self.mean) - math.lgamma(self.total_count + 1)
