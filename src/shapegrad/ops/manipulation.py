"""Ops that rearrange axes, and that join and split tensors. All but the joins give views where they can."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import no_flops
from shapegrad.core.memory import may_overlap
from shapegrad.core.mirrors import Mirrored
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.row_major import would_be_view
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor
from shapegrad.ops import conversion
from shapegrad.ops.arguments import as_axes, as_shape, as_tuple
from shapegrad.shapes.axes import Axes, normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import manipulation as rules
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    result = x.reshape(shape)
    return result if result.base is x or owner(result) is owner(x) else result.copy()


def _store_reshaped(x: Tensor, values: Tensor, **arguments: object) -> None:
    x[...] = _RESHAPE(values, shape=x.shape)


def _reshape_back(ctx: GradContext) -> Tensor:
    return _RESHAPE(ctx.backward_input, shape=ctx.forward_inputs[0].shape)


def _permute_back(ctx: GradContext) -> Tensor:
    axes = ctx.arguments["axes"]
    inverse = [0] * len(axes)
    for position, axis in enumerate(axes):
        inverse[axis] = position
    return _PERMUTE_DIMS(ctx.backward_input, axes=tuple(inverse))


def _broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    # Unless elements are shared, the view stays writable: code that writes to a reshaped copy also runs at batch 1.
    return x.reshape(shape) if x.size == math.prod(shape) else np.broadcast_to(x, shape)


def _broadcast_to_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input.sum_to_size(ctx.forward_inputs[0].shape)


def _concat_gradient(ctx: GradContext) -> Tensor:
    axis, index = ctx.arguments["axis"], ctx.backward_output_index
    edges = ctx.once(lambda ctx: [0, *accumulate(x.shape[axis] for x in ctx.forward_inputs)])
    return along(ctx.backward_input, axis, slice(edges[index], edges[index + 1]))


def _stack_gradient(ctx: GradContext) -> Tensor:
    return along(ctx.backward_input, ctx.arguments["axis"], ctx.backward_output_index)


def _flattened(shape: tuple[int, ...], start: int, end: int) -> tuple[int, ...]:
    return rules.flatten(Solver(), Spec(shape, "bool"), start=start, end=end).shape  # type: ignore[return-value]


_IF_ROW_MAJOR = Mirrored(_store_reshaped, would_be_view)
_IF_WRITABLE = Mirrored(_store_reshaped, lambda source, result: source.flags.writeable)
_RESHAPE = Primitive(
    "reshape", rules.reshape, _reshape, _reshape_back, saves=Saves.SHAPES, view=True, mirrored=_IF_ROW_MAJOR
)
_VIEW = Primitive(
    "reshape", rules.reshape, _reshape, _reshape_back, saves=Saves.SHAPES, view=True, mirrored=_IF_WRITABLE
)
_FLATTEN = Primitive(
    "flatten",
    rules.flatten,
    lambda x, start, end: _reshape(x, _flattened(x.shape, start, end)),
    _reshape_back,
    saves=Saves.SHAPES,
    view=True,
    mirrored=_IF_ROW_MAJOR,
)
_EXPAND_DIMS = Primitive("expand_dims", rules.expand_dims, np.expand_dims, _reshape_back, saves=Saves.SHAPES, view=True)
_SQUEEZE = Primitive(
    "squeeze", rules.squeeze, lambda x, axis: x.squeeze(axis), _reshape_back, saves=Saves.SHAPES, view=True
)
_PERMUTE_DIMS = Primitive(
    "permute_dims", rules.permute_dims, lambda x, axes: x.transpose(axes), _permute_back, saves=Saves.SHAPES, view=True
)
_BROADCAST_TO = Primitive(
    "broadcast_to", rules.broadcast_to, _broadcast_to, _broadcast_to_gradient, saves=Saves.SHAPES, view=True
)
_CONCAT = Primitive(
    "concat",
    rules.concat,
    lambda *arrays, axis: np.concatenate(arrays, axis),
    _concat_gradient,
    saves=Saves.SHAPES,
    flops=no_flops,
)
_STACK = Primitive(
    "stack",
    rules.stack,
    lambda *arrays, axis: np.stack(arrays, axis),
    _stack_gradient,
    saves=Saves.SHAPES,
    flops=no_flops,
)


def along(x: Tensor, axis: int, key: int | slice | Tensor) -> Tensor:
    """Return `x` indexed by `key` on one axis."""
    return x[(slice(None),) * normalize_axis(axis, x.ndim) + (key,)]


def reshape(x: Tensor, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """Return the elements of `x`, in order, in `shape`; one size may be -1.

    The result is a view where the layout allows it. `copy=True` always copies, and `copy=False` refuses to.
    """
    if copy is None:
        return _RESHAPE(x, shape=as_tuple(shape))
    result = _RESHAPE(conversion.copy(x) if copy else x, shape=as_tuple(shape))
    if not copy and x.numel() and not may_overlap(result, x):
        raise ValueError(f"reshape: this layout of {x.shape} cannot become {result.shape} without a copy")
    return result


def reshape_to(x: Tensor, /, *shape: int | Sequence[int]) -> Tensor:
    """Return the elements of `x`, in order, in a shape given as a tuple or as separate sizes; one may be -1."""
    return _RESHAPE(x, shape=as_shape(shape))


def view(x: Tensor, /, *shape: int | Sequence[int]) -> Tensor:
    """Return what `reshape` does, but a write to it reaches `x` whatever the layout."""
    return _VIEW(x, shape=as_shape(shape))


def flatten(x: Tensor, /, start: int = 0, end: int = -1) -> Tensor:
    """Return `x` with the axes from `start` to `end`, both included, merged into one."""
    return _FLATTEN(x, start=start, end=end)


def unflatten(x: Tensor, /, axis: int, sizes: Sequence[int]) -> Tensor:
    """Return `x` with `axis` split into axes of `sizes`, of which one may be -1."""
    axis = normalize_axis(axis, x.ndim)
    return _RESHAPE(x, shape=(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def expand_dims(x: Tensor, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Return a view of `x` with a new axis of size 1 at each position in `axis`."""
    return _EXPAND_DIMS(x, axis=as_axes(axis))


def squeeze(x: Tensor, /, axis: Axes = None) -> Tensor:
    """Return a view of `x` without the given axes, which must have size 1. `None` drops every axis of size 1."""
    return _SQUEEZE(x, axis=as_axes(axis))


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Return a view whose axis `i` is axis `axes[i]` of `x`."""
    return _PERMUTE_DIMS(x, axes=tuple(axes))


def transpose(x: Tensor, first: int, second: int, /) -> Tensor:
    """Return a view of `x` with two axes swapped."""
    ndim = x.ndim
    axes = list(range(ndim))
    first, second = normalize_axis(first, ndim), normalize_axis(second, ndim)
    axes[first], axes[second] = second, first
    return _PERMUTE_DIMS(x, axes=tuple(axes))


def reverse_axes(x: Tensor, /) -> Tensor:
    """Return the transpose of a matrix. A vector or a scalar stays as it is; for a batch of matrices use `mT`."""
    if x.ndim > 2:
        raise ShapeError(f"T: a tensor of shape {x.shape} is no matrix", hint="`.mT` swaps the last two axes")
    return x if x.ndim < 2 else _PERMUTE_DIMS(x, axes=(1, 0))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Return a view of `x` with its last two axes swapped: `(..., m, n)` becomes `(..., n, m)`."""
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose: the input must have at least 2 axes, not shape {x.shape}")
    return _PERMUTE_DIMS(x, axes=(*range(x.ndim - 2), -1, -2))


def adjoint(x: Tensor, /) -> Tensor:
    """Return a view of the conjugate transpose of each matrix: `(..., m, n)` becomes `(..., n, m)`."""
    return conversion.conjugate_view(matrix_transpose(x))


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Return a view of `x` with the axes `source` at the positions `destination`, and the rest in their order."""
    sources, destinations = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"moveaxis: {len(sources)} axes cannot move to {len(destinations)} positions")
    axes = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        axes.insert(position, axis)
    return _PERMUTE_DIMS(x, axes=tuple(axes))


def broadcast_to(x: Tensor, /, shape: int | Sequence[int]) -> Tensor:
    """Return a view of `x` stretched to `shape`. It is read-only if it repeats elements."""
    return _BROADCAST_TO(x, shape=as_tuple(shape))


def expand(x: Tensor, /, *shape: int | Sequence[int]) -> Tensor:
    """Return `broadcast_to(x, shape)`, where -1 keeps an axis as it is."""
    sizes = as_shape(shape)
    added = len(sizes) - x.ndim
    kept = [x.shape[axis - added] if axis >= added and size == -1 else size for axis, size in enumerate(sizes)]
    return _BROADCAST_TO(x, shape=tuple(kept))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Return the shape that all of `shapes` stretch to."""
    return Solver().broadcast(*shapes)  # type: ignore[return-value]


def broadcast_arrays(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of `tensors`, stretched to their common shape."""
    shape = broadcast_shapes(*[x.shape for x in tensors])
    return tuple(broadcast_to(x, shape) for x in tensors)


def concat(tensors: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """Return `tensors` joined along an existing axis, whose size is the sum of theirs. `None` flattens them first."""
    if axis is None:
        return _CONCAT(*[flatten(x) for x in tensors], axis=0)
    return _CONCAT(*tensors, axis=axis)


def stack(tensors: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Return `tensors`, which share a shape, joined along a new axis of size `len(tensors)`."""
    return _STACK(*tensors, axis=axis)


def view_as_real(x: Tensor, /) -> Tensor:
    """Return a view of `x` with real and imaginary parts along a new last axis: `(...)` gives `(..., 2)`."""
    return conversion.as_pairs(x) if x.dtype.kind == "c" else stack([x, conversion.imag(x)], -1)


def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a view for each index of `axis`, without that axis."""
    return tuple([along(x, axis, index) for index in range(x.shape[normalize_axis(axis, x.ndim)])])


def narrow(x: Tensor, /, axis: int, start: int, length: int) -> Tensor:
    """Return a view of `length` entries of `axis`, from `start` on."""
    total = x.shape[normalize_axis(axis, x.ndim)]
    if start < 0:
        start += total
    if start < 0 or length < 0 or start + length > total:
        raise ShapeError(f"narrow: {length} entries from {start} on do not lie within axis {axis} of {x.shape}")
    return along(x, axis, slice(start, start + length))


def split(x: Tensor, /, size: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Return views of `size` entries of `axis` each, the last perhaps of fewer, or one for each of a list of sizes."""
    axis = normalize_axis(axis, x.ndim)
    total, before = x.shape[axis], (slice(None),) * axis
    if isinstance(size, (tuple, list)):
        if sum(size) != total:
            raise ShapeError(f"split: the sizes {tuple(size)} do not add up to axis {axis} of {x.shape}")
        pieces, start = [], 0
        for length in size:
            pieces.append(narrow(x, axis, start, length))
            start += length
        return tuple(pieces)
    step: int = size  # type: ignore[assignment]
    if step < 1:
        raise ShapeError(f"split: the size must be at least 1, not {size}")
    if total == 0:
        return (x,)
    return tuple([x[(*before, slice(start, start + step))] for start in range(0, total, step)])


def chunk(x: Tensor, /, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Return `chunks` equal views along `axis`. If it does not divide, the last is smaller or some are missing."""
    if chunks < 1:
        raise ShapeError(f"chunk: the number of chunks must be at least 1, not {chunks}")
    total = x.shape[normalize_axis(axis, x.ndim)]
    if total % chunks != 0:
        return split(x, total // chunks + 1, axis)
    size = total // chunks
    return tuple([along(x, axis, slice(index * size, (index + 1) * size)) for index in range(chunks)])
