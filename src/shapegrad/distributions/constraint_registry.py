"""The transforms from unconstrained numbers onto a constraint's set."""

from collections.abc import Callable
from typing import Any

from shapegrad.distributions import constraints, transforms
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.transform import Transform

_Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Gives a transform for each kind of constraint. `biject_to` and `transform_to` are the two that come filled."""

    def __init__(self, *, bijective: bool = False) -> None:
        self._bijective = bijective
        self._factories: dict[type, _Factory] = {}

    def register(self, constraint: Constraint | type[Constraint], factory: _Factory | None = None) -> Any:
        """Have `factory(constraint)` give the transform for this kind of constraint. It also works as a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        self._factories[constraint if isinstance(constraint, type) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        factory = self._registered(constraint)
        return self._standard(constraint) if factory is None else factory(constraint)

    def _registered(self, constraint: Constraint) -> _Factory | None:
        return self._factories.get(type(constraint)) if self._factories else None

    def _standard(self, to: Constraint) -> Transform:
        if type(to) is type(constraints.real):
            return transforms.identity_transform
        if isinstance(to, constraints.independent):
            return transforms.IndependentTransform(self(to.base_constraint), to.reinterpreted_batch_ndims)
        if isinstance(to, (constraints.greater_than, constraints.greater_than_eq)):
            return _then_affine(transforms.ExpTransform(), to.lower_bound, 1)
        if isinstance(to, constraints.less_than):
            return _then_affine(transforms.ExpTransform(), to.upper_bound, -1)
        if isinstance(to, (constraints.interval, constraints.half_open_interval)):
            return _then_affine(transforms.SigmoidTransform(), to.lower_bound, to.upper_bound - to.lower_bound)
        if isinstance(to, constraints.cat):
            return transforms.CatTransform([self(each) for each in to.cseq], to.axis, to.lengths)
        if isinstance(to, constraints.stack):
            return transforms.StackTransform([self(each) for each in to.cseq], to.axis)
        if type(to) is type(constraints.simplex):
            return transforms.StickBreakingTransform() if self._bijective else transforms.SoftmaxTransform()
        if type(to) is type(constraints.lower_cholesky) and not self._bijective:
            return transforms.LowerCholeskyTransform()
        if isinstance(to, type(constraints.positive_semidefinite)) and not self._bijective:
            return transforms.PositiveDefiniteTransform()
        raise NotImplementedError(f"no transform onto {to} is registered")


def _then_affine(first: Transform, loc: constraints.Bound, scale: constraints.Bound) -> Transform:
    return transforms.ComposeTransform([first, transforms.AffineTransform(loc, scale)])


biject_to = ConstraintRegistry(bijective=True)
transform_to = ConstraintRegistry()
