"""Rules of ops that rearrange elements without computing on them."""

from collections.abc import Sequence

from shapegrad.shapes.axes import Axes, normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.creation import checked_shape, require_rank_limit
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec, format_shape, product


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """Return `shape` with `sizes` in the place of `axis`, which counts from the front."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def require_matrices(x: Spec, what: str = "the input") -> None:
    if x.ndim < 2:
        raise ShapeError(f"{what} must have at least 2 axes")


def _is_inferred(size: Size) -> bool:
    return isinstance(size, int) and size == -1


def reshape(sizes: Solver, x: Spec, *, shape: Sequence[Size]) -> Spec:
    wanted = [sizes.size(size) for size in shape]
    require_rank_limit(len(wanted))
    given = checked_shape(sizes, [size for size in wanted if not _is_inferred(size)])
    if len(wanted) - len(given) > 1:
        raise ShapeError(f"only one size of {format_shape(wanted)} may be -1")
    if len(given) == len(wanted):
        sizes.require_equal(product(x.shape), product(given), f"element counts of the input and {format_shape(wanted)}")
    else:
        rest = sizes.divide(product(x.shape), product(given), f"the elements do not fill {format_shape(wanted)}")
        wanted = [rest if _is_inferred(size) else size for size in wanted]
    new = tuple(sizes.inserted_one() if asked == 1 else size for asked, size in zip(shape, wanted, strict=True))
    return Spec(sizes.reshaped(x.shape, new), x.dtype)


def flatten(sizes: Solver, x: Spec, *, start: int, end: int) -> Spec:
    shape = x.shape or (1,)
    first, last = normalize_axis(start, len(shape)), normalize_axis(end, len(shape))
    if first > last:
        raise ShapeError(f"the first axis, {start}, comes after the last, {end}")
    merged = shape[first] if first == last else product(shape[first : last + 1])
    return Spec(sizes.reshaped(x.shape, (*shape[:first], merged, *shape[last + 1 :])), x.dtype)


def expand_dims(sizes: Solver, x: Spec, *, axis: int | tuple[int, ...]) -> Spec:
    listed = axis if isinstance(axis, tuple) else (axis,)
    require_rank_limit(x.ndim + len(listed))
    shape = list(x.shape)
    for position in sorted(normalize_axes(listed, x.ndim + len(listed))):
        shape.insert(position, sizes.inserted_one())
    return Spec(tuple(shape), x.dtype)


def squeeze(sizes: Solver, x: Spec, *, axis: Axes) -> Spec:
    if axis is None:
        return Spec(tuple(size for size in x.shape if not sizes.is_one(size)), x.dtype)
    axes = normalize_axes(axis, x.ndim)
    for position in axes:
        sizes.require_equal(x.shape[position], 1, f"the size of axis {position} and 1")
    return Spec(tuple(size for position, size in enumerate(x.shape) if position not in axes), x.dtype)


def permute_dims(sizes: Solver, x: Spec, *, axes: Sequence[int]) -> Spec:
    if len(axes) != x.ndim:
        raise ShapeError(f"{tuple(axes)} must list each of the {x.ndim} axes once")
    return Spec(tuple(x.shape[axis] for axis in normalize_axes(axes, x.ndim)), x.dtype)


def broadcast_to(sizes: Solver, x: Spec, *, shape: Sequence[Size]) -> Spec:
    target = checked_shape(sizes, shape)
    sizes.require_broadcast_to(x.shape, target, "the input")
    return Spec(target, x.dtype)


def _common_shape(sizes: Solver, inputs: Sequence[Spec], free_axis: int | None) -> Shape:
    shape = list(inputs[0].shape)
    for spec in inputs[1:]:
        if spec.ndim != len(shape):
            raise ShapeError("numbers of axes differ", f"{len(shape)} against {spec.ndim}")
        for axis, size in enumerate(spec.shape):
            if axis != free_axis:
                shape[axis] = sizes.require_equal(shape[axis], size, "sizes", (axis, axis))
    return tuple(shape)


def concat(sizes: Solver, *inputs: Spec, axis: int) -> Spec:
    if not inputs:
        raise ShapeError("at least one tensor is needed")
    axis = normalize_axis(axis, inputs[0].ndim)
    shape = _common_shape(sizes, inputs, axis)
    total = sum((spec.shape[axis] for spec in inputs[1:]), inputs[0].shape[axis])
    return Spec(replaced(shape, axis, total), sizes.promote(*inputs))


def stack(sizes: Solver, *inputs: Spec, axis: int) -> Spec:
    if not inputs:
        raise ShapeError("at least one tensor is needed")
    shape = _common_shape(sizes, inputs, None)
    require_rank_limit(len(shape) + 1)
    axis = normalize_axis(axis, len(shape) + 1)
    return Spec((*shape[:axis], len(inputs), *shape[axis:]), sizes.promote(*inputs))
