"""Functions that reshape, join, split and rearrange."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from shapegrad import ops
from shapegrad.core import tensor as ours
from shapegrad.ops import manipulation, patterns, shorthands
from shapegrad.ops.arguments import as_shape, as_tuple, unpacked
from shapegrad.shapes.axes import normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.torch._calls import unary, unsupported
from shapegrad.torch._tensor import Dims, Size, Tensor

t = unary(manipulation.reverse_axes)
ravel = unary(ops.ravel)
adjoint = unary(manipulation.adjoint)


@overload
def size(input: Tensor, dim: None = None) -> Size: ...
@overload
def size(input: Tensor, dim: int) -> int: ...
def size(input: Tensor, dim: int | None = None) -> Size | int:
    shape = input.shape
    if dim is None:
        return shape
    return shape[dim] if -len(shape) <= dim < len(shape) else shape[normalize_axis(dim, len(shape))]


numel = shorthands.numel


def reshape(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    return manipulation.reshape_to(input, *shape)


def view(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    if len(shape) == 1 and isinstance(shape[0], np.dtype):
        raise unsupported("a view in another dtype")
    return manipulation.view(input, *shape)


def expand(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    return manipulation.expand(input, *sizes)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return manipulation.expand(input, size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    return ops.broadcast_arrays(*tensors)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    return Size(ops.broadcast_shapes(*[as_tuple(shape) for shape in shapes]))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return ops.flatten(input, start_dim, end_dim)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return ops.unflatten(input, dim, sizes)


def squeeze(input: Tensor, *dims: int | Sequence[int], dim: Dims = None) -> Tensor:
    """An axis of another size than 1 stays."""
    axes = as_shape(dims or (dim,))
    if len(axes) == 1 and axes[0] is None:
        return ops.squeeze(input)
    result = input
    for axis in sorted(normalize_axes(axes, input.ndim or 1), reverse=True):
        if input.ndim and _is_one(input.shape[axis]):
            result = ops.squeeze(result, axis)
    return result if result.ndim < input.ndim else input[...]


def _is_one(size: int) -> bool:
    return size == 1


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return ops.expand_dims(input, dim)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return ops.transpose(input, dim0, dim1) if input.ndim else ops.transpose(input[None], dim0, dim1)[0]


swapaxes = swapdims = transpose


def permute(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    return ops.permute_dims(input, as_shape(dims))


def reversed_axes(input: Tensor) -> Tensor:
    return ops.permute_dims(input, tuple(range(input.ndim - 1, -1, -1)))


def conjugate_transpose(input: Tensor) -> Tensor:
    return manipulation.adjoint(input) if input.ndim else input.conj()


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    return ops.moveaxis(input, source, destination)


moveaxis = movedim


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """An empty vector, such as `torch.Tensor()`, joins tensors of any shape."""
    for each in tensors:
        if each.ndim == 1:
            return ops.concat(_without_empty_vectors(tensors), dim)
    return ops.concat(tensors, dim)


concat = concatenate = cat


def _without_empty_vectors(tensors: Sequence[Tensor]) -> Sequence[ours.Tensor]:
    if not any(each.ndim > 1 for each in tensors):
        return tensors
    dtype = ops.result_type(*tensors)
    return [ops.astype(each, dtype, copy=False) for each in tensors if each.ndim != 1 or each.shape[0] != 0]


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.stack(tensors, dim)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.hstack(tensors)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.vstack(tensors)


row_stack = vstack


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concat([_with_three_axes(each) for each in tensors], 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return ops.column_stack(tensors)


def block_diag(*tensors: Tensor) -> Tensor:
    return ops.block_diag(*tensors)


def _with_three_axes(input: ours.Tensor) -> ours.Tensor:
    return input if input.ndim > 2 else ops.atleast_2d(input)[..., None]


def _each(op: Any, tensors: tuple[Any, ...]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], ours.Tensor):
        return op(tensors[0])
    return tuple([op(each) for each in unpacked(tensors)])


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each(ops.atleast_1d, tensors)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each(ops.atleast_2d, tensors)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    return _each(_with_three_axes, tensors)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return ops.split(tensor, split_size_or_sections, dim)


split_with_sizes = split


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return ops.chunk(input, chunks, dim)


def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    sections = indices_or_sections
    return ops.tensor_split(input, sections.tolist() if isinstance(sections, ours.Tensor) else sections, dim)


def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    return _evenly(input, indices_or_sections, 1 if input.ndim > 1 else 0)


def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    return _evenly(input, indices_or_sections, 0)


def _evenly(input: Tensor, sections: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    if isinstance(sections, int) and size(input, dim) % sections != 0:
        raise ShapeError(f"axis {dim} of {tuple(input.shape)} does not split into {sections} equal parts")
    return ops.tensor_split(input, sections, dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return ops.unstack(input, dim)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return ops.narrow(input, dim, int(start) if isinstance(start, ours.Tensor) else start, length)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    return shorthands.select(input, dim, index)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    return patterns.unfold(input, dimension, size, step)


def repeat(input: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    counts = as_shape(repeats)
    if len(counts) < input.ndim:
        raise ShapeError(f"repeat: {len(counts)} counts are too few for a tensor of shape {tuple(input.shape)}")
    return ops.tile(input, counts)


def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    return ops.tile(input, as_shape(dims))


def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    if repeats is None:
        return ops.repeat(ops.astype(ops.arange(input.shape[0]), input.dtype), input)
    return ops.repeat(input, repeats, dim)


def flip(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    return ops.flip(input, as_shape(dims) if input.ndim else None)


def fliplr(input: Tensor) -> Tensor:
    return ops.flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    return ops.flip(input, 0)


def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    return ops.roll(input, shifts, None if isinstance(dims, (tuple, list)) and not dims else dims)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    return ops.rot90(input, k, dims)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return ops.tril(input, diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return ops.triu(input, diagonal)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    return ops.diag(input, diagonal)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return ops.diag(ops.flatten(input), offset)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return ops.diagonal(input, offset, dim1, dim2)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return ops.moveaxis(ops.diag_embed(input, offset), (-2, -1), (dim1, dim2))


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Unlike ours, these are views."""
    vectors = [ops.atleast_1d(each) for each in unpacked(tensors)]
    return patterns.grid_views(vectors, "ij" if indexing is None else indexing)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    return tensors[0] if len(tensors) == 1 else ops.cartesian_prod(*tensors)


__all__ = [
    "adjoint", "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "broadcast_shapes", "broadcast_tensors",
    "broadcast_to", "cartesian_prod", "cat", "chunk", "column_stack", "concat", "concatenate", "diag", "diag_embed",
    "diagflat", "diagonal", "dstack", "flatten", "flip", "fliplr", "flipud", "hsplit", "hstack", "meshgrid", "moveaxis",
    "movedim", "narrow", "numel", "permute", "ravel", "repeat_interleave", "reshape", "roll", "rot90", "row_stack",
    "select", "split", "split_with_sizes", "squeeze", "stack", "swapaxes", "swapdims", "t", "tensor_split", "tile",
    "transpose", "tril", "triu", "unbind", "unflatten", "unsqueeze", "vsplit", "vstack",
]  # fmt: skip
