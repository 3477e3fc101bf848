"""The base class of distributions."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from shapegrad import ops
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.parameters import Value, broadcast_all, floating, lazy_property
from shapegrad.ops.arguments import as_tuple
from shapegrad.ops.expectation import expect_all, expect_event

Shape: TypeAlias = tuple[int, ...]


class Distribution:
    """A batch of distributions. A sample has the shape `(*sample_shape, *batch_shape, *event_shape)`.

    Unless `validate_args` is False, parameters and values outside their constraints raise a ValueError.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = True
    _batch_shape: Shape = ()
    _event_shape: Shape = ()
    _batched: tuple[str, ...] = ()
    """The attributes, tensors or distributions, that begin with the batch's axes. `expand` stretches them."""

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = tuple(batch_shape)
        self._event_shape = tuple(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn validation on or off for all distributions that are not given `validate_args`."""
        if value not in (True, False):
            raise ValueError(f"validate_args is True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Shape:
        """The axes along which the distributions are independent, and may differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:
        """The set in which each parameter must lie."""
        return {}

    @property
    def support(self) -> Constraint:
        """The set in which the samples lie."""
        return constraints.dependent(event_dim=len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        """The mean: `(*batch_shape, *event_shape)`."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return ops.sqrt(self.variance)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return draws without a gradient: `(*sample_shape, *batch_shape, *event_shape)`."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return draws that have a gradient for the parameters. `has_rsample` tells whether this exists."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """Return `sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-density or log-mass: `(*batch, *event_shape)` gives `batch` broadcast with `batch_shape`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """Return the chance of a draw up to `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """Return the inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """Return the entropy in nats: `batch_shape`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """Return `exp(entropy())`."""
        return ops.exp(self.entropy())

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return all possible values along a new first axis. Unless `expand`, the batch's axes have size 1."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return this distribution with a larger batch, whose parameters are views of these."""
        if not self._batched:
            raise self._lacks("expand")
        new, shape, rank = (
            self._get_checked_instance(type(self), _instance),
            as_tuple(batch_shape),
            len(self.batch_shape),
        )
        for name in self._batched:
            if self._holds(name):
                part = getattr(self, name)
                if isinstance(part, Tensor):
                    setattr(new, name, ops.broadcast_to(part, (*shape, *part.shape[rank:])))
                else:
                    setattr(new, name, part.expand((*shape, *part.batch_shape[rank:])))
        new._batch_shape = shape
        return new

    def __repr__(self) -> str:
        held = {name: getattr(self, name) for name in self.arg_constraints if self._holds(name)}
        return f"{type(self).__name__}({', '.join(f'{name}: {_brief(value)}' for name, value in held.items())})"

    # Subclasses that were written for PyTorch call the next three by these names.

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return (*as_tuple(sample_shape), *self._batch_shape, *self._event_shape)

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        return copy.copy(self) if _instance is None else _instance

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a tensor, not a {type(value).__name__}")
        expect_event(value, self._batch_shape, self._event_shape)
        self._require(self.support, value, "the value")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_parameters(self) -> None:
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            if self._holds(name):
                self._require(constraint, getattr(self, name), name)

    def _require(self, constraint: Constraint, value: Tensor, what: str) -> None:
        if not constraints.is_dependent(constraint):
            expect_all(constraint.check(value), value, f"{type(self).__name__}: {what} must satisfy {constraint!r}")

    def _holds(self, name: str) -> bool:
        """Tell whether an attribute has a value, and is not one that has yet to be computed."""
        return name in vars(self) or not isinstance(getattr(type(self), name, None), lazy_property)

    def _broadcast(self, *values: Value) -> tuple[Tensor, ...]:
        return tuple([floating(each) for each in broadcast_all(*values)])

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values[(slice(None), *[None] * len(self.batch_shape))]
        return ops.broadcast_to(values, self._extended_shape(values.shape[:1])) if expand else values

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")


def _brief(value: Any) -> object:
    if not isinstance(value, Tensor):
        return value
    return value.item() if math.prod(value.shape) == 1 else value.shape
