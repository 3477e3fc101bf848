"""A guard's failures: one mistake is one exception, whether it is caught as jaxtyping's or as ours."""

from jaxtyping import TypeCheckError

from shapegrad.shapes.errors import DTypeError, ShapeError


class ShapeCheckError(ShapeError, TypeCheckError):
    """A shape that does not fit its annotation."""


class DTypeCheckError(DTypeError, TypeCheckError):
    """A dtype that does not fit its annotation."""
