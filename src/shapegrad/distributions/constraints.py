"""The sets in which parameters and samples must lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from shapegrad import ops
from shapegrad.core.dtypes import kind_of
from shapegrad.core.tensor import Tensor
from shapegrad.distributions.parameters import filled
from shapegrad.ops.decompositions import eigvalsh

__all__ = [
    "Constraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]

Bound: TypeAlias = Tensor | float

_ROUNDING = 1e-6
"""How far a sum or a mirrored element may be off. The same as in PyTorch."""


class Constraint:
    """A set of values, each of which spans the last `event_dim` axes of a tensor."""

    is_discrete: bool = False
    event_dim: int = 0

    def check(self, value: Tensor) -> Tensor:
        """Return whether each value is in the set, as a boolean tensor without the last `event_dim` axes."""
        raise NotImplementedError(f"{type(self).__name__} defines no check")

    def __repr__(self) -> str:
        name = "".join([word[:1].upper() + word[1:] for word in type(self).__name__.split("_")])
        # No tensor's values, since this is also the message of a check that a compiled function repeats.
        shown = [f"{key}={'...' if isinstance(value, Tensor) else value}" for key, value in vars(self).items()]
        return f"{name}({', '.join(shown)})"


class _Dependent(Constraint):
    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete = is_discrete
        self.event_dim = event_dim

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> _Dependent:
        return _Dependent(is_discrete=is_discrete, event_dim=event_dim)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked by itself")


def dependent_property(function: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> Any:
    """A `property`, for a support that depends on the parameters."""
    return property if function is None else property(function)


def is_dependent(constraint: object) -> bool:
    """Tell whether a constraint depends on other parameters, and so cannot be checked alone."""
    return not isinstance(constraint, Constraint) or isinstance(constraint, _Dependent)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class greater_than(Constraint):
    """The numbers above a bound."""

    def __init__(self, lower_bound: Bound) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(Constraint):
    """The numbers from a bound on."""

    def __init__(self, lower_bound: Bound) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Between(Constraint):
    def __init__(self, lower_bound: Bound, upper_bound: Bound) -> None:
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class interval(_Between):
    """The numbers between two bounds, with both."""


class half_open_interval(_Between):
    """The numbers between two bounds, without the upper one."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(_Between):
    """The whole numbers between two bounds, with both."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        if kind_of(value.dtype) == "f":
            return super().check(value) & (value % 1 == 0)
        return super().check(ops.astype(value, "int64", copy=False))  # A bound may not fit a narrower integer.


class _Vector(Constraint):
    event_dim = 1


class _Simplex(_Vector):
    def check(self, value: Tensor) -> Tensor:
        rounding = max(_ROUNDING, 4 * ops.finfo(value.dtype).eps) if kind_of(value.dtype) == "f" else 0
        return ops.all(value >= 0, -1) & (abs(ops.sum(value, -1) - 1) <= rounding)


class _OneHot(_Vector):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return ops.all(boolean.check(value), -1) & (ops.sum(value, -1) == 1)


class multinomial(_Vector):
    """The vectors of counts that add up to at most a bound."""

    is_discrete = True

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return ops.all(value >= 0, -1) & (ops.sum(value, -1) <= self.upper_bound)


class _Matrix(Constraint):
    event_dim = 2


class _Square(_Matrix):
    def check(self, value: Tensor) -> Tensor:
        return filled(ops.any(value, (-2, -1)), value.shape[-2] == value.shape[-1])


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        return ops.all(ops.isclose(value, value.mT, atol=_ROUNDING), (-2, -1))


class _PositiveSemidefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        return super().check(value) & ops.all(self._admits(eigvalsh(ops.nan_to_num(value.detach(), 0, 0, 0))), -1)

    def _admits(self, eigenvalues: Tensor) -> Tensor:
        return eigenvalues >= 0


class _PositiveDefinite(_PositiveSemidefinite):
    def _admits(self, eigenvalues: Tensor) -> Tensor:
        return eigenvalues > 0


class _LowerTriangular(_Matrix):
    def check(self, value: Tensor) -> Tensor:
        return ops.all(ops.tril(value) == value, (-2, -1))


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & ops.all(ops.diagonal(value) > 0, -1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        rounding = 10 * value.shape[-1] * ops.finfo(value.dtype).eps
        return super().check(value) & ops.all(abs(ops.norm(value, 2, -1) - 1) <= rounding, -1)


class independent(Constraint):
    """Takes `reinterpreted_batch_ndims` more axes as one value, which is in the set if all of its parts are."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        return ops.all(self.base_constraint.check(value), tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def __repr__(self) -> str:
        return f"Independent({self.base_constraint}, {self.reinterpreted_batch_ndims})"


def widened(constraint: Constraint, event_dim: int) -> Constraint:
    """Return the same set, with values that span `event_dim` axes."""
    if is_dependent(constraint):
        return dependent(event_dim=event_dim)
    return independent(constraint, event_dim - constraint.event_dim) if event_dim > constraint.event_dim else constraint


class cat(Constraint):
    """One constraint for each piece along an axis. The pieces have the given `lengths`, by default 1."""

    def __init__(self, cseq: Sequence[Constraint], axis: int = 0, lengths: Sequence[int] | None = None) -> None:
        self.cseq = list(cseq)
        self.axis = axis
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, ops.split(value, self.lengths, self.axis), strict=True)
        return ops.concat([each.check(piece) for each, piece in pieces], self.axis)


class stack(Constraint):
    """One constraint for each position along an axis."""

    def __init__(self, cseq: Sequence[Constraint], axis: int = 0) -> None:
        self.cseq = list(cseq)
        self.axis = axis
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, ops.unstack(value, self.axis), strict=True)
        return ops.stack([each.check(piece) for each, piece in pieces], self.axis)


dependent = _Dependent()
real: Constraint = _Real()
real_vector: Constraint = independent(real, 1)
positive: Constraint = greater_than(0.0)
nonnegative: Constraint = greater_than_eq(0.0)
unit_interval: Constraint = interval(0.0, 1.0)
boolean: Constraint = _Boolean()
nonnegative_integer: Constraint = integer_interval(0, math.inf)
positive_integer: Constraint = integer_interval(1, math.inf)
simplex: Constraint = _Simplex()
one_hot: Constraint = _OneHot()
square: Constraint = _Square()
symmetric: Constraint = _Symmetric()
positive_semidefinite: Constraint = _PositiveSemidefinite()
positive_definite: Constraint = _PositiveDefinite()
lower_triangular: Constraint = _LowerTriangular()
lower_cholesky: Constraint = _LowerCholesky()
corr_cholesky: Constraint = _CorrCholesky()
