"""Rules of what a layer demands of its arguments."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec, format_shape


def expect_shape(sizes: Solver, x: Spec, *, shape: Shape, what: str, hint: str) -> Spec:
    require_shape(sizes, x, shape, what, f"the expected {format_shape(shape)}", hint)
    return Spec(shape, x.dtype)


def expect_lengths(sizes: Solver, lengths: Spec, padded: Spec, *, shortest: int, descending: bool) -> Spec:
    sizes.require_kind(lengths.dtype, ("int",), "the lengths")
    if padded.ndim < 2:
        raise ShapeError("padded sequences need an axis of steps and a batch axis")
    require_shape(sizes, lengths, (padded.shape[1],), "the lengths", "the batch")
    sizes.cast((lengths,), "int64")
    return Spec(lengths.shape, "int64")


def require_shape(sizes: Solver, spec: Spec, shape: Shape, what: str, other: str, hint: str = "") -> None:
    if spec.ndim != len(shape):
        axes = "axis" if len(shape) == 1 else "axes"
        raise ShapeError(f"{what} must have {len(shape)} {axes}, not {spec.ndim}", hint=hint)
    for size, expected in zip(spec.shape, shape, strict=True):
        sizes.require_equal(size, expected, f"sizes of {what} and {other}", hint=hint)
