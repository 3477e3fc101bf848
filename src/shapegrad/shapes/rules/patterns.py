"""Rules of ops that pad, shift and repeat a tensor, or pick out its diagonals."""

from collections.abc import Sequence

from shapegrad.shapes.axes import normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.creation import checked_shape
from shapegrad.shapes.rules.manipulation import replaced, require_matrices
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(sizes: Solver, x: Spec, value: Spec, *, widths: Sequence[tuple[Size, Size]], mode: str) -> Spec:
    if mode not in PAD_MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(PAD_MODES)}, not {mode!r}")
    if len(widths) != x.ndim or any(len(pair) != 2 for pair in widths):
        raise ShapeError(f"there must be one pair of widths for each axis, not {widths}")
    if value.ndim:
        raise ShapeError("the value must be a scalar")
    shape = []
    for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
        before, after = checked_shape(sizes, pair)
        if mode != "constant" and not sizes.is_equal(before + after, 0):
            sizes.require_at_least(size, 1, f"axis {axis} is empty, so only a constant can pad it")
        shape.append(before + size + after)
    return Spec(tuple(shape), sizes.cast([value], x.dtype))


def roll(sizes: Solver, x: Spec, *, shift: Sequence[Size], axis: Sequence[int]) -> Spec:
    if len(shift) not in (1, len(axis)):
        raise ShapeError(f"there are {len(shift)} shifts for {len(axis)} axes")
    for each in shift:
        sizes.size(each, "a shift")
    for position in axis:
        normalize_axis(position, x.ndim)
    return Spec(x.shape, x.dtype)


def repeated_positions(sizes: Solver, counts: Spec, *, size: Size) -> Spec:
    sizes.require_kind(counts.dtype, ("int",), "the counts")
    sizes.require_broadcast_to(counts.shape, (size,), "the counts")
    return Spec((sizes.data_dependent(counts),), "int64")


def diagonal(sizes: Solver, x: Spec, *, offset: Size) -> Spec:
    require_matrices(x)
    *batch, rows, columns = x.shape
    if sizes.is_at_least(sizes.size(offset, "the offset"), 0):
        length = sizes.minimum(rows, columns - offset)
    else:
        length = sizes.minimum(rows + offset, columns)
    return Spec((*batch, sizes.maximum(length, 0)), x.dtype)


def diagonal_matrix(sizes: Solver, x: Spec, *, offset: Size, rows: Size, columns: Size) -> Spec:
    sizes.size(offset, "the offset")
    return Spec((*x.shape[:-1], rows, columns), x.dtype)


def unfold(sizes: Solver, x: Spec, *, axis: int, size: Size, step: Size) -> Spec:
    (axis,) = normalize_axes((axis,), x.ndim)
    sizes.require_at_least(sizes.size(size), 1, "a window must not be empty")
    sizes.require_at_least(sizes.size(step, "the step"), 1, "the step must be positive")
    sizes.require_at_least(x.shape[axis], size, f"axis {axis} is shorter than a window")
    return Spec((*replaced(x.shape, axis, (x.shape[axis] - size) // step + 1), size), x.dtype)
