"""A shape that a layer demands of an argument, stated as an op so that the checker sees the demand too."""

from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules import sequence as rules

_EXPECT_SHAPE = Primitive(
    "expect_shape",
    rules.expect_shape,
    lambda x, shape, what: x,
    lambda ctx: ctx.backward_input,
    saves=Saves.SHAPES,
    view=True,
)


def expect_shape(x: Tensor, shape: tuple[int, ...], what: str) -> Tensor:
    """Return a view of `x`, or raise a ShapeError that names `what` unless it has exactly `shape`."""
    return _EXPECT_SHAPE(x, shape=shape, what=what)
