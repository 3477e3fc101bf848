"""Reading and writing through a tensor of positions along one axis. A negative position counts from the end."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import astype, copy
from shapegrad.ops.creation import arange, zeros, zeros_like
from shapegrad.ops.elementwise import masked_fill, where
from shapegrad.ops.indexing import place, split_key
from shapegrad.ops.manipulation import along, broadcast_arrays, broadcast_to, concat, flatten, reshape
from shapegrad.ops.reduction import accumulator, sum_to_shape
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import BoundsError, DTypeError, ShapeError
from shapegrad.shapes.rules import gathering as rules


def _checked(name: str, index: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Return `index` counted from the front, or raise if it leaves `axis`."""
    size = shape[axis]
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < -size or high >= size:
        culprit = high if high >= size else low
        raise BoundsError(f"{name}: index {culprit} is out of range for axis {axis % len(shape)} of size {size}")
    index = index.astype(np.int64, copy=False)
    return index % size if low < 0 else index


def _flat_positions(name: str, index: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Return where each entry of `index` points in a contiguous tensor of `shape`."""
    axis %= len(shape)
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = np.zeros((), np.int64)
    starts = sum(each * math.prod(shape[position + 1 :]) for position, each in enumerate(coordinates))
    positions: Array = _checked(name, index, shape, axis) * math.prod(shape[axis + 1 :]) + starts
    return positions


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


def _used(source: Array, index: Array) -> Array:
    return source[_corner(index.shape)].ravel() if source.ndim else source


def _gather(x: Array, index: Array, *, axis: int) -> Any:
    if x.flags.c_contiguous:
        return x.take(_flat_positions("gather", index, x.shape, axis))
    key = list(_corner(index.shape))
    key[axis] = slice(None)
    return np.take_along_axis(x[tuple(key)], _checked("gather", index, x.shape, axis), axis)


def _take_along_axis(x: Array, index: Array, *, axis: int) -> Any:
    return np.take_along_axis(x, _checked("take_along_axis", index, x.shape, axis), axis)


def _scatter(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    result = x.copy()
    result.put(_flat_positions("scatter", index, x.shape, axis), _used(source, index))
    return result


def _add_at(x: Array, positions: Array, values: Array) -> Array:
    # A position may repeat any number of times, so the sum is kept in double precision.
    total = x.astype(accumulator(x) or x.dtype, order="C")
    np.add.at(total.reshape(-1), positions.ravel(), values.astype(total.dtype))
    return total


def _scatter_add(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    return _add_at(x, _flat_positions("scatter_add", index, x.shape, axis), _used(source, index))


def _index_add(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    spread = np.broadcast_to(index.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)), source.shape)
    return _add_at(x, _flat_positions("index_add", spread, x.shape, axis), source.ravel())


def _scatter_extreme(x: Array, index: Array, source: Array, *, axis: int, largest: bool) -> Array:
    result, positions = x.copy(), _flat_positions("scatter_reduce", index, x.shape, axis)
    (np.maximum if largest else np.minimum).at(result.reshape(-1), positions.ravel(), _used(source, index))
    return result


def _gather_gradient(ctx: GradContext) -> Tensor:
    x, index = ctx.forward_inputs
    return scatter_add(zeros_like(x), ctx.arguments["axis"], index, ctx.backward_input)


def _take_along_axis_gradient(ctx: GradContext) -> Tensor:
    (x, index), gradient, axis = ctx.forward_inputs, ctx.backward_input, ctx.arguments["axis"]
    stretched = list(gradient.shape)
    stretched[axis] = x.shape[axis]
    total = scatter_add(zeros(stretched, dtype=x.dtype), axis, broadcast_to(index, gradient.shape), gradient)
    return sum_to_shape(total, x.shape)


def _to_source(gradient: Tensor, source: Tensor) -> Tensor:
    """Return a gradient of the index's shape in that of the source, which may be larger, or a scalar."""
    if source.ndim == 0 or source.shape == gradient.shape:
        return sum_to_shape(gradient, source.shape)
    return place(gradient, *split_key(_corner(gradient.shape)), source.shape)


def _scatter_gradient(ctx: GradContext) -> Tensor:
    (x, index, source), gradient, axis = ctx.forward_inputs, ctx.backward_input, ctx.arguments["axis"]
    if ctx.backward_output_index == 0:
        return scatter(gradient, axis, index, 0)
    order = reshape(arange(index.numel()), index.shape)
    survived = gather(scatter(zeros_like(x, dtype="int64"), axis, index, order), axis, index) == order
    return _to_source(where(survived, gather(gradient, axis, index), 0), source)


def _scatter_add_gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        return ctx.backward_input
    _, index, source = ctx.forward_inputs
    return _to_source(gather(ctx.backward_input, ctx.arguments["axis"], index), source)


def _index_add_gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        return ctx.backward_input
    return along(ctx.backward_input, ctx.arguments["axis"], ctx.forward_inputs[1])


def _scatter_extreme_gradient(ctx: GradContext) -> Tensor:
    """Ties share the gradient equally."""
    (x, index, source), result, axis = ctx.forward_inputs, ctx.forward_output, ctx.arguments["axis"]
    used = source[_corner(index.shape)] if source.ndim else source
    kept, chosen = (x == result) | (x != x), (used == gather(result, axis, index)) | (used != used)
    ties = scatter_add(astype(kept, _count_dtype(x)), axis, index, chosen)
    share = astype(ctx.backward_input / ties, x.dtype, copy=False)
    if ctx.backward_output_index == 0:
        return where(kept, share, 0)
    return _to_source(where(chosen, gather(share, axis, index), 0), source)


_GATHER = Primitive("gather", rules.gather, _gather, _gather_gradient, saves=Saves.INPUTS, exact=True, may_raise=True)
_TAKE_ALONG_AXIS = Primitive(
    "take_along_axis",
    rules.take_along_axis,
    _take_along_axis,
    _take_along_axis_gradient,
    saves=Saves.INPUTS,
    may_raise=True,
)
_SCATTER = Primitive("scatter", rules.scatter, _scatter, _scatter_gradient, saves=Saves.INPUTS, may_raise=True)
_SCATTER_ADD = Primitive(
    "scatter_add", rules.scatter, _scatter_add, _scatter_add_gradient, saves=Saves.INPUTS, may_raise=True
)
_SCATTER_EXTREME = Primitive(
    "scatter_extreme", rules.scatter_extreme, _scatter_extreme, _scatter_extreme_gradient, may_raise=True
)
_INDEX_ADD = Primitive(
    "index_add", rules.index_add, _index_add, _index_add_gradient, saves=Saves.INPUTS, may_raise=True
)


def take(x: Tensor, indices: Tensor, /, axis: int | None = None) -> Tensor:
    """Return the entries of `axis` at the integers `indices`, whose axes take its place. `None` flattens `x` first."""
    if not isinstance(indices, Tensor) or indices.dtype == "bool":
        raise DTypeError("take: the indices must be a tensor of integers")
    taken = flatten(x)[indices] if axis is None else along(x, axis, indices)
    return copy(taken) if indices.ndim == 0 else taken


def index_select(x: Tensor, /, axis: int, index: Tensor) -> Tensor:
    """Return the entries of `axis` that the vector `index` lists."""
    if index.ndim > 1:
        raise ShapeError(f"index_select: the index must have 1 axis, not shape {index.shape}")
    return take(x, flatten(index), normalize_axis(axis, x.ndim))


def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """Return the vector of the elements of `x` where the boolean `mask` holds. The two broadcast."""
    if mask.dtype.kind != "b":
        raise DTypeError(f"masked_select: the mask must be bool, not {mask.dtype}")
    if x.shape != mask.shape:
        x, mask = broadcast_arrays(x, mask)
    return x[mask]


def take_along_axis(x: Tensor, indices: Tensor, /, axis: int = -1) -> Tensor:
    """Return from each line of `x` along `axis` the elements that its line of `indices` lists. The rest broadcast."""
    return _TAKE_ALONG_AXIS(x, indices, axis=axis)


def take_along_dim(x: Tensor, indices: Tensor, /, axis: int | None = None) -> Tensor:
    """Return what `take_along_axis` does, but `None` flattens both `x` and `indices` first."""
    return take_along_axis(flatten(x), flatten(indices)) if axis is None else take_along_axis(x, indices, axis)


def gather(x: Tensor, /, axis: int, index: Tensor) -> Tensor:
    """Return a tensor in the shape of `index`: for `axis=1`, its element `[i, j]` is `x[i, index[i, j]]`."""
    return _GATHER(x, index, axis=axis)


def scatter(
    x: Tensor, /, axis: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None
) -> Tensor:
    """Return a copy of `x` with, for `axis=1`, `src[i, j]` at `[i, index[i, j]]`. Of repeats, the last stays.

    `src` may be one number for all places, and `value` is another name for it.
    """
    if (src is None) == (value is None):
        raise TypeError("scatter takes either `src` or `value`")
    return _SCATTER(x, index, value if src is None else src, axis=axis)


def scatter_add(x: Tensor, /, axis: int, index: Tensor, src: Operand) -> Tensor:
    """Return a copy of `x` with, for `axis=1`, each `src[i, j]` added at `[i, index[i, j]]`."""
    return _SCATTER_ADD(x, index, src, axis=axis)


def scatter_reduce(
    x: Tensor,
    /,
    axis: int,
    index: Tensor,
    src: Tensor,
    reduce: Literal["sum", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> Tensor:
    """Return a copy of `x` in which the elements of `src` that `scatter` sends to one place are reduced there.

    The element of `x` joins them if `include_self`. One that receives nothing stays as it is.
    """
    if reduce not in rules.SCATTER_REDUCTIONS:
        raise ValueError(f"scatter_reduce: reduce must be one of {', '.join(rules.SCATTER_REDUCTIONS)}, not {reduce!r}")
    if reduce in ("amax", "amin"):
        start = x if include_self else scatter(x, axis, index, _bound(x, upper=reduce == "amin"))
        return _SCATTER_EXTREME(start, index, src, axis=axis, largest=reduce == "amax")
    total = scatter_add(x if include_self else scatter(x, axis, index, 0), axis, index, src)
    if reduce == "sum":
        return total
    counts = scatter_add(zeros_like(x, dtype=_count_dtype(x)), axis, index, 1)
    mean = total / (counts + 1 if include_self else counts.clip(1))
    return astype(mean, x.dtype, copy=False) if kind_of(x.dtype) == "f" else mean


def _count_dtype(x: Tensor) -> str:
    """Return the dtype for counts that divide `x`. Floats are added the fastest, but the narrow ones cannot count."""
    return "float64" if x.dtype == "float64" else "float32" if kind_of(x.dtype) == "f" else "int64"


def _bound(x: Tensor, upper: bool) -> float:
    """Return the value that no element of this dtype lies beyond."""
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype.name)
        return limits.max if upper else limits.min
    return upper if x.dtype.kind == "b" else math.inf if upper else -math.inf


def index_add(x: Tensor, /, axis: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Return a copy of `x` with `alpha` times entry `i` of `source` added to entry `index[i]`, along `axis`."""
    return _INDEX_ADD(x, index, source if alpha == 1 else source * alpha, axis=axis)


def index_copy(x: Tensor, /, axis: int, index: Tensor, source: Operand) -> Tensor:
    """Return a copy of `x` with `source`, or one value, in the entries of `axis` that the vector `index` lists."""
    result = x.clone()
    result[(slice(None),) * normalize_axis(axis, x.ndim) + (index,)] = source
    return result


def masked_scatter(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `x` with the first elements of `source`, in order, where the boolean `mask` holds."""
    # Counting from 1 leaves entry 0 for the places before the first, so no shape depends on the mask's values.
    counts = reshape(flatten(broadcast_to(mask, x.shape)).cumsum(0), x.shape)
    return masked_fill(x, mask, concat([source.new_zeros(1), flatten(source)])[counts])


def unravel_index(indices: Tensor, /, shape: Sequence[int]) -> tuple[Tensor, ...]:
    """Return the coordinates in `shape`, one tensor for each axis, of positions in the flattened tensor."""
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"unravel_index: the indices must be integers, not {indices.dtype}")
    return tuple([indices // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape))])
