"""The questions that a shape rule may ask about sizes, answered here for integers.

The checker overrides these methods for symbols, so a rule is written once.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from shapegrad.shapes import dtypes
from shapegrad.shapes.dtypes import DType
from shapegrad.shapes.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from shapegrad.shapes.spec import Shape, Size, Spec


class _Pending(int):
    def __repr__(self) -> str:
        return "?"


DATA_DEPENDENT: int = _Pending(-1)
"""At run time, stands for a size that only the kernel can tell. It is taken to equal any size."""


class Solver:
    """Serves one application of one rule."""

    def __init__(self) -> None:
        self.casts: dict[int, DType] = {}
        """The dtype that `promote` chose for an input, by the `id` of its spec."""

    def known(self, size: Size) -> int:
        """Return a size as an `int`. For a symbol the checker gives up, and the op's result is unknown."""
        return operator.index(size)  # type: ignore[arg-type]

    def size(self, value: Any, what: str = "a size") -> Size:
        """Return a user's argument as a size, or raise a TypeError if it is no integer."""
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise ArgumentError(f"{what} must be an integer, not {value!r}")
        return operator.index(value)

    def is_equal(self, left: Size, right: Size) -> bool:
        """Tell whether two sizes are equal for certain."""
        return left == right

    def is_one(self, size: Size) -> bool:
        """Tell whether a size is 1, where the result's rank depends on that. The checker tries a batch of one too."""
        return self.is_equal(size, 1)

    def is_at_least(self, size: Size, bound: Size) -> bool:
        """Tell whether `size >= bound`. Where symbols leave it open, the checker gives up."""
        return self.known(size) >= self.known(bound)

    def minimum(self, left: Size, right: Size) -> Size:
        return min(self.known(left), self.known(right))

    def maximum(self, left: Size, right: Size) -> Size:
        return max(self.known(left), self.known(right))

    def require_equal(
        self, left: Size, right: Size, what: str, axes: tuple[int, int] | None = None, hint: str = ""
    ) -> Size:
        """Return the common size. `what` is a plural, such as "inner sizes"; `axes` says where each stands."""
        if left != right and left is not DATA_DEPENDENT and right is not DATA_DEPENDENT:
            raise mismatch(left, right, what, axes, hint)
        return left

    def require_at_least(self, size: Size, bound: Size, cause: str) -> None:
        """Require `size >= bound`; `cause` says what is wrong otherwise."""
        if not self.is_at_least(size, bound):
            raise ShapeError(cause, f"{size} is less than {bound}")

    def require_index(self, index: Size, size: Size, axis: int) -> None:
        if not -self.known(size) <= self.known(index) < self.known(size):
            raise BoundsError(f"index {index} is out of range for axis {axis} of size {size}")

    def divide(self, total: Size, part: Size, cause: str) -> Size:
        """Return `total / part`, which must be whole; `cause` says what is wrong otherwise."""
        if part == 0 or total % part != 0:
            raise ShapeError(cause, f"{total} is no multiple of {part}")
        return total // part

    def slice_length(self, size: Size, start: Size | None, stop: Size | None, step: Size | None) -> Size:
        bounds: tuple[Any, ...] = (start, stop, step)
        return len(range(self.known(size))[slice(*bounds)])

    def data_dependent(self, source: Spec) -> Size:
        """Return a size that the values of the input `source` decide, such as a mask's count."""
        return DATA_DEPENDENT

    def inserted_one(self) -> Size:
        """Return the 1 of an axis that the user asked for, so that broadcasting it raises less suspicion."""
        return 1

    def new_axis(self) -> Size:
        """Return the 1 that `None` puts into an index, whose broadcasting raises no suspicion at all."""
        return 1

    def reshaped(self, old: Shape, new: Shape) -> Shape:
        """Return `new`, which holds as many elements as `old`. The checker notes here which axes are merged."""
        return new

    def broadcast(self, *shapes: Sequence[Size]) -> Shape:
        """Return the shape that all of `shapes` stretch to."""
        result: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for axis in range(-len(shape), 0):
                if result[axis] == 1:
                    result[axis] = shape[axis]
                elif shape[axis] != 1:
                    self.require_equal(result[axis], shape[axis], "sizes", (axis, axis))
        return tuple(result)

    def require_broadcast_to(self, shape: Sequence[Size], target: Sequence[Size], what: str) -> None:
        """Require that `shape` stretches to exactly `target`; `what` names the thing stretched."""
        if len(shape) > len(target):
            raise ShapeError(f"{what} has too many axes", f"{len(shape)} against {len(target)}")
        for axis in range(-len(shape), 0):
            if not self.is_equal(shape[axis], 1):
                self.require_equal(shape[axis], target[axis], f"sizes of {what} and its target", (axis, axis))

    def promote(self, *inputs: Spec, floating: bool = False) -> DType:
        """Return the dtype that `inputs` share. They are cast to it before the kernel and the gradient see them."""
        strong = [spec.dtype for spec in inputs if not (spec.weak or spec.yields)]
        if yielding := [spec.dtype for spec in inputs if spec.yields]:
            scalars = reduce(dtypes.promote, yielding)
            strong = [dtypes.promote_yielding(reduce(dtypes.promote, strong), scalars) if strong else scalars]
        weak = [spec.dtype for spec in inputs if spec.weak]
        dtype = reduce(dtypes.promote_weak, weak, reduce(dtypes.promote, strong or weak))
        return self.cast(inputs, dtypes.floating_of(dtype) if floating else dtype)

    def cast(self, inputs: Sequence[Spec], dtype: DType) -> DType:
        """Have `inputs` cast to `dtype` before the kernel runs, and return it."""
        self.casts.update((id(spec), dtype) for spec in inputs)
        return dtype

    def require_kind(self, dtype: DType, kinds: Sequence[str], what: str = "the input") -> None:
        if dtype != dtypes.UNKNOWN and dtypes.kind(dtype) not in kinds:
            raise DTypeError(f"{what} must be {' or '.join(kinds)}, not {dtype}")


def mismatch(left: Size, right: Size, what: str, axes: tuple[int, int] | None, hint: str = "") -> ShapeError:
    """Word the error for two sizes that should be equal."""
    if axes is None:
        detail = f"{left} against {right}"
    elif axes[0] == axes[1]:
        detail = f"{left} against {right} on axis {axes[0]}"
    else:
        detail = f"{left} on axis {axes[0]} against {right} on axis {axes[1]}"
    return ShapeError(f"{what} differ", detail, hint)
