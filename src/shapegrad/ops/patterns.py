"""Ops that pad, flip, shift and repeat a tensor, or pick out its triangles and diagonals. Most of them copy."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import no_flops
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor
from shapegrad.ops.arguments import as_tuple, unpacked
from shapegrad.ops.conversion import copy
from shapegrad.ops.creation import arange, ones, zeros_like
from shapegrad.ops.elementwise import where
from shapegrad.ops.fusing import by_definition
from shapegrad.ops.gathering import index_add
from shapegrad.ops.manipulation import along, broadcast_to, concat, expand_dims, flatten, moveaxis, reshape
from shapegrad.ops.searching import argwhere
from shapegrad.shapes.axes import Axes, normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import patterns as rules
from shapegrad.shapes.rules.creation import eye

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Widths: TypeAlias = tuple[tuple[int, int], ...]


def _inside(shape: tuple[int, ...], widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + size) for size, (before, _) in zip(shape, widths, strict=True))


def _pad(x: Array, value: Array, *, widths: Widths, mode: PadMode) -> Array:
    if mode != "constant" and widths:
        return np.pad(x, widths, mode)
    padded = np.full([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)], value)
    padded[_inside(x.shape, widths)] = x
    return padded


def _pad_gradient(ctx: GradContext) -> Tensor:
    gradient, shape = ctx.backward_input, ctx.forward_inputs[0].shape
    widths, mode = ctx.arguments["widths"], ctx.arguments["mode"]
    if ctx.backward_output_index == 1:
        border = pad(zeros_like(ctx.forward_inputs[0], dtype="bool"), widths, constant_values=mode == "constant")
        return where(border, gradient, 0).sum()
    if mode == "constant":
        return gradient[_inside(shape, widths)]
    for axis, (size, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        if before or after:
            start, middle, end = gradient.split((before, size, after), axis)
            first, _, last = pad(arange(size), (before, after), mode).split((before, size, after))
            gradient = index_add(middle, axis, concat([first, last]), concat([start, end], axis))
    return gradient


def _roll_gradient(ctx: GradContext) -> Tensor:
    return roll(ctx.backward_input, [-shift for shift in ctx.arguments["shift"]], ctx.arguments["axis"])


def _repeated_positions(counts: Array, *, size: int) -> Array:
    if (counts < 0).any():
        raise ValueError(f"repeat: a count must not be negative, not {counts.min()}")
    return np.repeat(np.arange(size), counts.astype(np.int64))


def _diagonal(x: Array, *, offset: int) -> Array:
    view = x.diagonal(offset, -2, -1)
    view.flags.writeable = x.flags.writeable
    return view


def _diagonal_matrix(x: Array, *, offset: int, rows: int, columns: int) -> Array:
    matrix, steps = np.zeros((*x.shape[:-1], rows, columns), x.dtype), np.arange(x.shape[-1])
    matrix[..., steps + max(-offset, 0), steps + max(offset, 0)] = x
    return matrix


def _diagonal_gradient(ctx: GradContext) -> Tensor:
    rows, columns = ctx.forward_inputs[0].shape[-2:]
    return _DIAGONAL_MATRIX(ctx.backward_input, offset=ctx.arguments["offset"], rows=rows, columns=columns)


def _unfold(x: Array, *, axis: int, size: int, step: int) -> Array:
    windows = sliding_window_view(x, size, axis)[(slice(None),) * (axis % x.ndim) + (slice(None, None, step),)]
    whole = owner(x)
    if windows.size and owner(flat := whole.ravel("K")) is whole:
        # NumPy's own windows hide which array owns their memory, and backward must know.
        offset = x.__array_interface__["data"][0] - flat.__array_interface__["data"][0]
        windows = np.ndarray(windows.shape, x.dtype, flat, offset, windows.strides)
        windows.flags.writeable = x.flags.writeable and (step >= size or windows.shape[axis % x.ndim] < 2)
        return windows
    copied: Array = windows.copy()  # Another library's memory with gaps can be no buffer.
    copied.flags.writeable = not windows.size
    return copied


def _unfold_gradient(ctx: GradContext) -> Tensor:
    (x,), size, step = ctx.forward_inputs, ctx.arguments["size"], ctx.arguments["step"]
    axis = ctx.arguments["axis"] % x.ndim
    positions = flatten(unfold(arange(x.shape[axis]), 0, size, step))
    windows = flatten(moveaxis(ctx.backward_input, -1, axis + 1), axis, axis + 1)
    return index_add(zeros_like(x), axis, positions, windows)


def _triangle(*, rows: int, columns: int, k: int, dtype: str) -> Tensor:
    return arange(columns)[None, :] <= arange(rows)[:, None] + k


_TRIANGLE = Primitive("triangle", eye, by_definition(_triangle), unfused=_triangle, flops=no_flops)
_PAD = Primitive("pad", rules.pad, _pad, _pad_gradient, saves=Saves.SHAPES, flops=no_flops)
_ROLL = Primitive("roll", rules.roll, np.roll, _roll_gradient, saves=Saves.SHAPES)
_REPEATED_POSITIONS = Primitive("repeated_positions", rules.repeated_positions, _repeated_positions, may_raise=True)
_DIAGONAL = Primitive("diagonal", rules.diagonal, _diagonal, _diagonal_gradient, saves=Saves.SHAPES, view=True)
_DIAGONAL_MATRIX = Primitive(
    "diagonal_matrix",
    rules.diagonal_matrix,
    _diagonal_matrix,
    lambda ctx: _DIAGONAL(ctx.backward_input, offset=ctx.arguments["offset"]),
    saves=Saves.SHAPES,
)
_UNFOLD = Primitive("unfold", rules.unfold, _unfold, _unfold_gradient, saves=Saves.SHAPES, view=True)


def pad(
    x: Tensor,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: PadMode = "constant",
    *,
    constant_values: Operand = 0,
) -> Tensor:
    """Return `x` with elements added before and after each axis, as NumPy's `pad` does.

    `pad_width` is one `(before, after)` pair for each axis, first axis first, or one pair or one number for all.
    `F.pad` takes PyTorch's order.
    """
    listed: tuple[Any, ...] = tuple(pad_width) if isinstance(pad_width, (tuple, list)) else (pad_width, pad_width)
    if listed and not isinstance(listed[0], (tuple, list)):
        listed = (listed,)
    widths = tuple([as_tuple(pair) for pair in listed])
    return _PAD(x, constant_values, widths=widths * x.ndim if len(widths) == 1 else widths, mode=mode)


def pad_axis(x: Tensor, axis: int, widths: tuple[int, int], value: int = 0) -> Tensor:
    """Return `x` with `value` added before and after one axis."""
    axis = normalize_axis(axis, x.ndim)
    return pad(x, [widths if position == axis else (0, 0) for position in range(x.ndim)], constant_values=value)


def flip(x: Tensor, /, axis: Axes = None) -> Tensor:
    """Return a copy of `x` with the order of each axis in `axis` reversed."""
    axes = normalize_axes(axis, x.ndim)
    return copy(x[tuple([slice(None, None, -1) if position in axes else slice(None) for position in range(x.ndim)])])


def roll(x: Tensor, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Return `x` moved `shift` places along each axis in `axis`, wrapping round. `None` moves it as if flattened."""
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), x.shape)
    return _ROLL(x, shift=as_tuple(shift), axis=as_tuple(axis))


def tile(x: Tensor, repetitions: int | Sequence[int], /) -> Tensor:
    """Return whole copies of `x`, as many along each axis as `repetitions` says. The shorter is filled up with 1s."""
    counts = as_tuple(repetitions)
    counts = (1,) * (x.ndim - len(counts)) + counts
    for _ in range(len(counts) - x.ndim):
        x = expand_dims(x, 0)
    tiled = x
    for axis, count in enumerate(counts):
        if not (isinstance(count, int) and count == 1):
            tiled = flatten(_stretched(tiled, axis, count), axis, axis + 1)
    return copy(tiled)


def repeat(x: Tensor, /, repeats: int | Tensor, axis: int | None = None) -> Tensor:
    """Return `x` with each entry of `axis` repeated in place, by one count or by its own. `None` flattens `x` first."""
    if axis is None:
        x, axis = flatten(x), 0
    axis = normalize_axis(axis, x.ndim)
    if isinstance(repeats, Tensor):
        return along(x, axis, _REPEATED_POSITIONS(repeats, size=x.shape[axis]))
    return flatten(copy(_stretched(x, axis + 1, repeats)), axis, axis + 1)


def _stretched(x: Tensor, axis: int, size: int) -> Tensor:
    """Return a view of `x` with a new axis of `size`."""
    return broadcast_to(expand_dims(x, axis), (*x.shape[:axis], size, *x.shape[axis:]))


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Return each vector stretched over the grid that all of them span. With "xy", its first two axes are swapped."""
    return tuple([copy(grid) for grid in grid_views(unpacked(tensors), indexing)])


def grid_views(vectors: Sequence[Tensor], indexing: str) -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    order = list(range(len(vectors)))
    if indexing == "xy" and len(order) > 1:
        order[0], order[1] = 1, 0
    for vector in vectors:
        if vector.ndim != 1:
            raise ShapeError(f"meshgrid: each input must have 1 axis, not shape {vector.shape}")
    shape = [vectors[index].shape[0] for index in order]
    lines = [x[tuple([slice(None) if each == index else None for each in order])] for index, x in enumerate(vectors)]
    return tuple([broadcast_to(line, shape) for line in lines])


def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """Return each matrix of `x` with zeros above its `k`-th diagonal."""
    return where(_lower_triangle("tril", x, k), x, False)


def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """Return each matrix of `x` with zeros below its `k`-th diagonal."""
    return where(_lower_triangle("triu", x, k - 1), False, x)


def _lower_triangle(name: str, x: Tensor, k: int) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"{name}: the input must have at least 2 axes, not shape {x.shape}")
    return _TRIANGLE(rows=x.shape[-2], columns=x.shape[-1], k=k, dtype="bool")


def tril_indices(rows: int, columns: int, k: int = 0) -> Tensor:
    """Return the int64 rows and columns of the elements that `tril` keeps, of shape `(2, count)`."""
    return argwhere(tril(ones(rows, columns, dtype="bool"), k)).T


def triu_indices(rows: int, columns: int, k: int = 0) -> Tensor:
    """Return the int64 rows and columns of the elements that `triu` keeps, of shape `(2, count)`."""
    return argwhere(triu(ones(rows, columns, dtype="bool"), k)).T


def diagonal(x: Tensor, /, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Tensor:
    """Return a view of each matrix's diagonal, `offset` above the main one, as the last axis."""
    if (axis1, axis2) != (-2, -1):
        x = moveaxis(x, (axis1, axis2), (-2, -1))
    return _DIAGONAL(x, offset=offset)


def diag_embed(x: Tensor, /, offset: int = 0) -> Tensor:
    """Return square matrices with the last axis of `x` on a diagonal: `(..., n)` gives `(..., n, n)` at offset 0."""
    if x.ndim == 0:
        raise ShapeError("diag_embed: the input must have at least 1 axis")
    size = x.shape[-1] + abs(offset)
    return _DIAGONAL_MATRIX(x, offset=offset, rows=size, columns=size)


def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """Return the matrix that has a vector on its `k`-th diagonal, or that diagonal of a matrix."""
    if x.ndim > 2:
        raise ShapeError(f"diag: the input must have 1 or 2 axes, not shape {x.shape}")
    return copy(diagonal(x, k)) if x.ndim == 2 else diag_embed(x, k)


def unfold(x: Tensor, /, axis: int, size: int, step: int) -> Tensor:
    """Return a view of windows of `size` entries of `axis`, one every `step`. A new last axis runs along each."""
    return _UNFOLD(x, axis=axis, size=size, step=step)
