"""What a layer demands of an argument, stated as an op so that the checker and a compiled step see the demand too."""

from shapegrad.backends.reference import Array
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules import expectation as rules


def _checked_lengths(lengths: Array, padded: Array, *, shortest: int, descending: bool) -> Array:
    stray = lengths[(lengths < shortest) | (lengths > len(padded))]
    if stray.size:
        raise ValueError(f"a sequence's length must be from {shortest} to the {len(padded)} steps, not {stray[0]}")
    if descending and (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError(f"the lengths {lengths} are not sorted in decreasing order; pass enforce_sorted=False")
    return lengths.copy()


_EXPECT_LENGTHS = Primitive("expect_lengths", rules.expect_lengths, _checked_lengths, may_raise=True)
_EXPECT_SHAPE = Primitive(
    "expect_shape",
    rules.expect_shape,
    lambda x, shape, what, hint: x,
    lambda ctx: ctx.backward_input,
    saves=Saves.SHAPES,
    view=True,
)


def expect_shape(x: Tensor, shape: tuple[int, ...], what: str, hint: str = "") -> Tensor:
    """Return a view of `x`, or raise a ShapeError that names `what` unless it has exactly `shape`."""
    return _EXPECT_SHAPE(x, shape=shape, what=what, hint=hint)


def expect_lengths(lengths: Tensor, padded: Tensor, shortest: int = 1, descending: bool = False) -> Tensor:
    """Return `lengths` as int64, or raise unless there is one that fits for each of `(steps, batch, ...)` sequences."""
    return _EXPECT_LENGTHS(lengths, padded, shortest=shortest, descending=descending)
