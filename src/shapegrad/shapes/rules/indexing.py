"""NumPy's indexing: slices, new axes, integer arrays and masks."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import BoundsError, DTypeError, ShapeError
from shapegrad.shapes.solver import Solver, mismatch
from shapegrad.shapes.spec import Shape, Size, Spec


class Slice(NamedTuple):
    """A slice that can be hashed, and can hold symbols."""

    start: Size | None = None
    stop: Size | None = None
    step: Size | None = None


Item: TypeAlias = Size | Slice | Spec | EllipsisType | None

TENSOR = "tensor"
"""In a primitive's `key`, marks where the next index tensor stands."""


def subscript(sizes: Solver, x: Spec, key: Sequence[Item]) -> Spec:
    """`x[key]`."""
    taken = sum(map(_axes_taken, key))
    if taken > x.ndim:
        raise BoundsError("too many indices", f"{taken} for {x.ndim} {'axis' if x.ndim == 1 else 'axes'}")
    if sum(item is Ellipsis for item in key) > 1:
        raise BoundsError("an index may hold only one `...`")

    kept: list[Size] = []
    picked: list[Shape] = []  # the shapes of the index tensors, which broadcast together
    places: list[tuple[int, int]] = []  # where each integer or tensor stands in the key, and in `kept`
    axis = 0
    for position, item in enumerate(key):
        if item is None:
            kept.append(sizes.new_axis())
        elif item is Ellipsis:
            kept += x.shape[axis : axis + x.ndim - taken]
            axis += x.ndim - taken
        elif isinstance(item, Slice):
            kept.append(_slice_length(sizes, x.shape[axis], item))
        else:
            places.append((position, len(kept)))
            if isinstance(item, Spec):
                picked.append(_picked_shape(sizes, x, axis, item))
            else:
                sizes.require_index(item, x.shape[axis], axis)
        axis += _axes_taken(item)
    kept += x.shape[axis:]

    if picked:
        adjacent = places[-1][0] - places[0][0] == len(places) - 1
        place = places[0][1] if adjacent else 0
        kept[place:place] = sizes.broadcast(*picked)
    return Spec(tuple(kept), x.dtype)


def assignment(sizes: Solver, x: Spec, key: Sequence[Item], value: Spec) -> tuple[()]:
    """`x[key] = value`."""
    target = subscript(sizes, x, key).shape
    shape = value.shape
    while len(shape) > len(target) and sizes.is_equal(shape[0], 1):
        shape = shape[1:]
    sizes.require_broadcast_to(shape, target, "the value")
    if dtypes.kind(value.dtype) == "complex" and dtypes.kind(x.dtype) in ("int", "float"):
        raise DTypeError("a complex value does not fit a real tensor")
    sizes.cast([value], x.dtype)
    return ()


def in_place(sizes: Solver, x: Spec, result: Spec) -> tuple[()]:
    """`x += y` and its kin, where `result` is what `x + y` gives."""
    sizes.require_broadcast_to(result.shape, x.shape, "the result")
    kinds = dtypes.kind(x.dtype), dtypes.kind(result.dtype)
    if dtypes.UNKNOWN not in kinds and kinds[0] != kinds[1]:
        raise DTypeError(f"a result of {result.dtype} cannot be stored in {x.dtype}")
    sizes.cast([result], x.dtype)
    return ()


def fill_key(key: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Return a primitive's `key` with its index tensors put back."""
    rest = iter(tensors)
    return tuple(next(rest) if item == TENSOR else item for item in key)


def index(sizes: Solver, x: Spec, *tensors: Spec, key: Sequence[Any]) -> Spec:
    return subscript(sizes, x, fill_key(key, tensors))


def index_gradient(sizes: Solver, gradient: Spec, *tensors: Spec, key: Sequence[Any], shape: Shape) -> Spec:
    return Spec(shape, gradient.dtype)


def place_slices(sizes: Solver, *parts: Spec, keys: Sequence[Sequence[Any]], shape: Shape) -> Spec:
    return Spec(shape, parts[0].dtype)


def assign(sizes: Solver, x: Spec, value: Spec, *tensors: Spec, key: Sequence[Any] = ()) -> tuple[()]:
    return assignment(sizes, x, fill_key(key, tensors), value)


def _axes_taken(item: Item) -> int:
    if isinstance(item, Spec) and item.dtype == "bool":
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _slice_length(sizes: Solver, size: Size, item: Slice) -> Size:
    if item.step is not None and sizes.is_equal(item.step, 0):
        raise ShapeError("a slice's step cannot be 0")
    return size if item == Slice() else sizes.slice_length(size, *item)


def _picked_shape(sizes: Solver, x: Spec, axis: int, item: Spec) -> Shape:
    sizes.require_kind(item.dtype, ("int", "bool"), "an index tensor")
    if item.dtype != "bool":
        return item.shape
    for offset, size in enumerate(item.shape):
        length, what, axes = x.shape[axis + offset], "sizes of tensor and mask", (axis + offset, offset)
        if not (isinstance(length, int) and isinstance(size, int)):
            sizes.require_equal(length, size, what, axes)
        elif size not in (length, 0):  # The standard lets an empty mask pass, and asks for an IndexError.
            error = mismatch(length, size, what, axes)
            raise BoundsError(error.cause, error.detail)
    return (sizes.data_dependent(item),)
