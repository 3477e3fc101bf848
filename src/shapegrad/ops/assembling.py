"""NumPy's and PyTorch's short forms for joining, cutting and turning tensors."""

from collections.abc import Sequence

from shapegrad.core.tensor import Tensor
from shapegrad.ops.manipulation import along, concat, flatten, reshape, transpose
from shapegrad.ops.patterns import flip, meshgrid, pad
from shapegrad.shapes.axes import normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError


def atleast_1d(x: Tensor, /) -> Tensor:
    """Return `x`, or a scalar as a vector of one element."""
    return x if x.ndim > 0 else reshape(x, (1,))


def atleast_2d(x: Tensor, /) -> Tensor:
    """Return `x`, or a scalar or a vector as a matrix of one row."""
    return x if x.ndim > 1 else reshape(x, (1, x.numel()))


def vstack(tensors: Sequence[Tensor], /) -> Tensor:
    """Return `tensors` joined along their first axis. A vector counts as one row."""
    return concat([atleast_2d(x) for x in tensors])


def hstack(tensors: Sequence[Tensor], /) -> Tensor:
    """Return `tensors` joined along their second axis, or vectors joined end to end."""
    return concat(tensors, 1 if any(x.ndim > 1 for x in tensors) else None)


def column_stack(tensors: Sequence[Tensor], /) -> Tensor:
    """Return `tensors` joined along their second axis. A vector counts as one column."""
    return concat([x if x.ndim > 1 else reshape(x, (x.numel(), 1)) for x in tensors], 1)


def block_diag(*tensors: Tensor) -> Tensor:
    """Return the matrix that has `tensors` along its diagonal, and zeros elsewhere. A vector counts as one row."""
    blocks = [atleast_2d(x) for x in tensors]
    rows, before, columns = [], 0, sum([block.shape[-1] for block in blocks])
    for block in blocks:
        if block.ndim != 2:
            raise ShapeError(f"block_diag: each block must have at most 2 axes, not shape {block.shape}")
        rows.append(pad(block, ((0, 0), (before, columns - before - block.shape[1]))))
        before += block.shape[1]
    return concat(rows)


def cartesian_prod(*vectors: Tensor) -> Tensor:
    """Return a row for each way to take one element from each vector, the last changing fastest."""
    return column_stack([flatten(grid) for grid in meshgrid(*vectors, indexing="ij")])


def tensor_split(x: Tensor, sections: int | Sequence[int], /, axis: int = 0) -> tuple[Tensor, ...]:
    """Return `sections` views along `axis` whose sizes differ by at most 1, or those between a list of positions."""
    total = x.shape[normalize_axis(axis, x.ndim)]
    if isinstance(sections, int):
        if sections < 1:
            raise ShapeError(f"tensor_split: the number of sections must be at least 1, not {sections}")
        sections = [index * (total // sections) + min(index, total % sections) for index in range(1, sections)]
    edges = [0, *sections, total]
    return tuple([along(x, axis, slice(edges[index], edges[index + 1])) for index in range(len(edges) - 1)])


def rot90(x: Tensor, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Return a copy of `x` turned `k` quarter turns, from the first of two `axes` towards the second."""
    if len(axes) != 2:
        raise ShapeError(f"rot90: a turn needs 2 axes, not {tuple(axes)}")
    first, second = normalize_axes(axes, x.ndim)
    flipped = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return transpose(flipped, first, second) if k % 2 else flipped
