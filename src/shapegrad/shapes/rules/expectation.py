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


def expect_all(sizes: Solver, valid: Spec, x: Spec, *, message: str) -> Spec:
    return Spec(valid.shape, sizes.cast([valid], "bool"))


def expect_event(sizes: Solver, x: Spec, *, batch_shape: Shape, event_shape: Shape) -> tuple[()]:
    rank = x.ndim - len(event_shape)
    if rank < 0:
        raise ShapeError(f"it has fewer axes than the event {format_shape(event_shape)}")
    for size, expected in zip(x.shape[rank:], event_shape, strict=True):
        sizes.require_equal(size, expected, f"sizes of the value and the event {format_shape(event_shape)}")
    sizes.broadcast(x.shape[:rank], batch_shape)
    return ()


def expect_same_event(sizes: Solver, *, first: Shape, second: Shape, what: str) -> Spec:
    if len(first) != len(second):
        raise ShapeError(
            f"{what} differ in their numbers of axes", f"{format_shape(first)} against {format_shape(second)}"
        )
    for size, other in zip(first, second, strict=True):
        sizes.require_equal(size, other, f"sizes of {what}")
    return Spec((), "bool")


def require_shape(sizes: Solver, spec: Spec, shape: Shape, what: str, other: str, hint: str = "") -> None:
    if spec.ndim != len(shape):
        axes = "axis" if len(shape) == 1 else "axes"
        raise ShapeError(f"{what} must have {len(shape)} {axes}, not {spec.ndim}", hint=hint)
    for size, expected in zip(spec.shape, shape, strict=True):
        sizes.require_equal(size, expected, f"sizes of {what} and {other}", hint=hint)
