"""Distributions that are built from others."""

from collections.abc import Sequence
from typing import Generic, Self, TypeVar

from shapegrad import ops
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.categorical import Categorical
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.distribution import Distribution
from shapegrad.distributions.parameters import sum_rightmost
from shapegrad.distributions.transform import ComposeTransform, Transform
from shapegrad.ops.expectation import expect_shape
from shapegrad.shapes.errors import ShapeError

_D_co = TypeVar("_D_co", bound=Distribution, covariant=True)


class Independent(Distribution, Generic[_D_co]):
    """Takes the last `reinterpreted_batch_ndims` axes of a batch as part of the event, so `log_prob` sums over them."""

    _batched = ("base_dist",)

    def __init__(
        self, base_distribution: _D_co, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch, kept = base_distribution.batch_shape, len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(batch):
            raise ShapeError(
                f"Independent: a batch of shape {batch} has no {reinterpreted_batch_ndims} axes to reinterpret"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = base_distribution.has_enumerate_support and reinterpreted_batch_ndims == 0
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.widened(self.base_dist.support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support over several axes")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class _AnyComponent(Constraint):
    """The union of the supports of a mixture's components."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return ops.any(self.base_constraint.check(ops.expand_dims(value, -1 - self.event_dim)), -1)


class MixtureSameFamily(Distribution):
    """Draws from one of the components along the last axis of a batch, which a `Categorical` chooses."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily takes a Categorical, and then the components as one distribution")
        batch, logits = component_distribution.batch_shape, mixture_distribution.logits
        if len(batch) == 0:
            raise ShapeError("MixtureSameFamily: the components need a batch, whose last axis counts them")
        hint = "the components are along the last axis of their batch; Independent moves later axes into the event"
        ops.broadcast_to(expect_shape(logits, (*logits.shape[:-1], batch[-1]), "the mixture's logits", hint), batch)
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution
        self._axis = -1 - len(component_distribution.event_shape)
        super().__init__(batch[:-1], component_distribution.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        each = self.component_distribution.support
        return each if constraints.is_dependent(each) else _AnyComponent(each)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        spread = ops.square(self.component_distribution.mean - ops.expand_dims(self.mean, self._axis))
        return self._average(self.component_distribution.variance + spread)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        draws = self.component_distribution.sample(sample_shape)
        return ops.squeeze(ops.take_along_axis(draws, chosen[(..., *[None] * -self._axis)], self._axis), self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(ops.expand_dims(self._checked(value), self._axis))
        return ops.logsumexp(each + ops.log_softmax(self.mixture_distribution.logits, -1), -1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(ops.expand_dims(value, self._axis)))

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new, components = self._get_checked_instance(type(self), _instance), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        new._batch_shape = tuple(batch_shape)
        return new

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"

    def _average(self, values: Tensor) -> Tensor:
        return ops.sum(values * self.mixture_distribution.probs[(..., *[None] * len(self.event_shape))], self._axis)


class TransformedDistribution(Distribution):
    """The distribution of a base's samples after a transform, or after several in turn."""

    _batched: tuple[str, ...] = ("base_dist",)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError("TransformedDistribution takes a Transform, or a list of them")
        whole, base = ComposeTransform(self.transforms), base_distribution
        inputs, own, needed = (*base.batch_shape, *base.event_shape), len(base.event_shape), whole.domain.event_dim
        if len(inputs) < needed:
            raise ShapeError(f"the transforms need samples with {needed} axes, but the base's have the shape {inputs}")
        outputs = tuple(whole.forward_shape(inputs))
        stretched = tuple(whole.inverse_shape(outputs))
        if stretched != inputs:
            base = base.expand(stretched[: len(stretched) - own])
        self.base_dist = Independent(base, needed - own) if needed > own else base
        self.has_rsample = base.has_rsample
        rank = len(self.base_dist.batch_shape)
        super().__init__(outputs[:rank], outputs[rank:], validate_args)

    @property
    def support(self) -> Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return constraints.widened(last, len(self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, rank = self._checked(value), len(self.event_shape)
        terms = []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            terms.append(sum_rightmost(transform.log_abs_det_jacobian(x, y), rank - transform.codomain.event_dim))
            y, rank = x, rank + transform.domain.event_dim - transform.codomain.event_dim
        total = self.base_dist.log_prob(y)
        for term in terms:
            total = total - term
        return total

    def cdf(self, value: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        return self._oriented(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transformed(self.base_dist.icdf(self._oriented(value)))

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def _oriented(self, chance: Tensor) -> Tensor:
        """A falling transform turns the chance of being below into that of being above."""
        sign = ComposeTransform(self.transforms).sign
        return chance * sign + (1 - sign) / 2
