"""Applies shape rules to the polynomials of a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapegrad.formulas.environment import Environment
from shapegrad.formulas.numbers import SymbolicInteger, lesser, symbolic, to_terms
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import DATA_DEPENDENT, Solver
from shapegrad.shapes.spec import Shape
from shapegrad.shapes.symbolic.sizes import Poly


class TracingSolver(Solver):
    """Takes the side that the examples take, and so keeps sizes simple. Its errors are never shown: the op runs too."""

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._environment = environment

    def known(self, size: Any) -> Any:
        """Return a stand-in, which keeps the formula of what the rule computes, or else pins itself."""
        return symbolic(self._environment, size) if type(size) is Poly else super().known(size)

    def size(self, value: Any, what: str = "a size") -> Any:
        value = to_terms(value) if type(value) is SymbolicInteger else value
        return value if type(value) is Poly else super().size(value, what)

    def is_equal(self, left: Any, right: Any) -> bool:
        if right in (0, 1):  # A result may hang on these. Other sizes are compared only for the sake of a hint.
            return self._environment.is_zero(left - right)
        return self._environment.simplified(left - right) == 0

    def is_at_least(self, size: Any, bound: Any) -> bool:
        return self._environment.is_nonnegative(size - bound)

    def minimum(self, left: Any, right: Any) -> Any:
        return left if self.is_at_least(right, left) else right

    def maximum(self, left: Any, right: Any) -> Any:
        return -self.minimum(-left, -right)

    def require_equal(
        self, left: Any, right: Any, what: str, axes: tuple[int, int] | None = None, hint: str = ""
    ) -> Any:
        if left is DATA_DEPENDENT or right is DATA_DEPENDENT:
            return left
        if not self._environment.is_zero(left - right, required=True):
            raise ShapeError(what)
        return min(left, right, key=lambda size: len(str(size)) if type(size) is Poly else 0)

    def require_at_least(self, size: Any, bound: Any, cause: str) -> None:
        if not self._environment.is_nonnegative(size - bound, required=True):
            raise ShapeError(cause)

    def require_index(self, index: Any, size: Any, axis: int) -> None:
        self.require_at_least(index, -size, "the index is too small")
        self.require_at_least(size - 1, index, "the index is too large")

    def require_broadcast_to(self, shape: Sequence[Any], target: Sequence[Any], what: str) -> None:
        # Sizes that are equal need not be asked whether they are 1.
        aligned = [*[None] * (len(shape) - len(target)), *target][-len(shape) :] if shape else []
        different = [1 if self._is_same(size, other) else size for size, other in zip(shape, aligned, strict=True)]
        super().require_broadcast_to(different, target, what)

    def _is_same(self, size: Any, other: Any) -> bool:
        return other is not None and self._environment.simplified(size - other) == 0

    def divide(self, total: Any, part: Any, cause: str) -> Any:
        self.require_at_least(part, 1, cause)
        self.require_equal(total % part, 0, cause)
        return total // part

    def slice_length(self, size: Any, start: Any, stop: Any, step: Any) -> Any:
        step = 1 if step is None else step
        is_forward = self.is_at_least(step, 1)
        first, last = (0, size) if is_forward else (size - 1, -1)
        low, high = (first, last) if is_forward else (last, first)

        def clamped(bound: Any, default: Any) -> Any:
            return default if bound is None else self.maximum(low, self.minimum(self._from_front(bound, size), high))

        span = clamped(stop, last) - clamped(start, first)
        span, stride = (span, step) if is_forward else (-span, -step)
        return self.maximum((span + stride - 1) // stride, 0)

    def _from_front(self, position: Any, size: Any) -> Any:
        return position if self.is_at_least(position, 0) else position + size

    def broadcast(self, *shapes: Sequence[Any]) -> Shape:
        result: list[Any] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for axis in range(-len(shape), 0):
                if result[axis] == 1:
                    result[axis] = shape[axis]
                elif shape[axis] != 1 and not self._is_same(result[axis], shape[axis]):
                    result[axis] = self._stretched(result[axis], shape[axis])
        return tuple(result)

    def _stretched(self, left: Any, right: Any) -> Any:
        if self.is_equal(left, 1):
            return right
        return left if self.is_equal(right, 1) else self.require_equal(left, right, "sizes")


class BranchlessSolver(TracingSolver):
    """Writes a choice between sizes as a formula, so that the result holds on both sides of it."""

    def is_equal(self, left: Any, right: Any) -> bool:
        return bool(self._environment.example(left - right) == 0) and super().is_equal(left, right)

    def is_one(self, size: Any) -> bool:
        """No formula gives a rank, so this is a branch."""
        return self._environment.is_zero(size - 1)

    def minimum(self, left: Any, right: Any) -> Any:
        return lesser(self._environment, left, right)

    def _from_front(self, position: Any, size: Any) -> Any:
        return position + size * self.minimum(self.maximum(-position, 0), 1)

    def _stretched(self, left: Any, right: Any) -> Any:
        if type(left) is int or type(right) is int:
            return left if type(left) is int else right
        if self._environment.is_certain(left - 1) and self._environment.is_certain(right - 1):
            return self.maximum(left, right)
        return super()._stretched(left, right)
