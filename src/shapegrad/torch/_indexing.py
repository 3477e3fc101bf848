"""Reading, writing and searching by position."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shapegrad import ops
from shapegrad.core import tensor as ours
from shapegrad.ops import assignment, indexing
from shapegrad.ops.manipulation import along
from shapegrad.torch._calls import unsupported
from shapegrad.torch._elementwise import as_mask
from shapegrad.torch._tensor import Operand, Tensor, adopt


def getitem(input: Tensor, key: Any) -> Tensor:
    for each in key if isinstance(key, tuple) else (key,):
        if not (isinstance(each, (slice, int)) or each is None or each is Ellipsis):
            return indexing.getitem(*_as_numpys(input, key))
    return indexing.getitem(input, key)


def setitem(input: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, ours.Tensor):
        if value.dtype != input.dtype:
            value = ops.astype(value, input.dtype)
    elif isinstance(value, float) and input.dtype.kind in "iu":
        value = int(value)
    target, key = (input, key) if isinstance(key, (int, slice)) else _as_numpys(input, key)
    assignment.setitem(target, key, value)


def _as_numpys(input: Tensor, key: Any) -> tuple[ours.Tensor, Any]:
    """Return a view and a key that mean to NumPy what `input[key]` does to PyTorch.

    There, integers apply before lists do: `x[0, :, [1, 2]]` has the list's axis last, and not first.
    """
    if isinstance(key, list) and len(key) < 32 and not all(isinstance(each, (int, np.generic)) for each in key):
        key = tuple(key)
    if not isinstance(key, tuple):
        return input, as_mask(key)
    has_lists = any(
        isinstance(each, (ours.Tensor, list, tuple, range, np.ndarray)) and not _is_position(each) for each in key
    )
    if not has_lists or not any(_is_position(each) for each in key):
        return input, tuple([as_mask(each) for each in key])
    first: list[Any] = []
    rest: list[Any] = []
    for each in key:
        if _is_position(each):
            first.append(each)
        else:
            first += [each] if each is Ellipsis else [slice(None)] * _axes_taken(as_mask(each))
            rest.append(as_mask(each))
    return indexing.getitem(input, tuple(first)), tuple(rest)


def _is_position(item: Any) -> bool:
    if isinstance(item, ours.Tensor):
        return item.ndim == 0 and item.dtype.kind == "i"
    return isinstance(item, (int, np.integer)) and not isinstance(item, bool)


def _axes_taken(item: Any) -> int:
    if isinstance(item, (ours.Tensor, np.ndarray)) and item.dtype.kind == "b":
        return item.ndim
    return 0 if item is None or isinstance(item, bool) else 1


def iterate(input: Tensor) -> Iterator[Tensor]:
    if input.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    return (input[index] for index in range(input.shape[0]))


def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    if not accumulate:
        setitem(input, tuple(indices), values)
        return input
    key, tensors = indexing.split_key(tuple([as_mask(each) for each in indices]))
    spread = ops.broadcast_to(values, indexing.select(input.detach(), key, tensors).shape)
    return input.add_(indexing.place(spread, key, tensors, input.shape))


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if input.ndim and index.ndim:
        return ops.gather(input, dim, index)
    return ops.reshape(ops.gather(ops.atleast_1d(input), dim, ops.atleast_1d(index)), index.shape)


def take(input: Tensor, index: Tensor) -> Tensor:
    return ops.take(input, index)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    return ops.take_along_dim(input, indices, dim)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index_select(input, dim, index) if input.ndim else ops.index_select(input[None], dim, index).reshape(())


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    return ops.masked_select(input, mask)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return ops.masked_scatter(ops.broadcast_arrays(input, mask)[0], mask, source)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    source = value if src is None else src
    if isinstance(source, float) and input.dtype.kind in "biu":
        source = bool(source) if input.dtype.kind == "b" else int(source)
    if reduce not in (None, "add"):
        raise unsupported(f"`scatter` with reduce={reduce!r}")
    return (ops.scatter if reduce is None else ops.scatter_add)(input, dim, index, source)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return ops.scatter_add(input, dim, index, src)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: Any, *, include_self: bool = True
) -> Tensor:
    if reduce == "prod":
        raise unsupported("`scatter_reduce` by 'prod'")
    if reduce == "mean" and input.dtype.kind in "biu":
        raise unsupported("`scatter_reduce` by 'mean' on integers")
    return ops.scatter_reduce(input, dim, index, src, reduce, include_self=include_self)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return ops.index_add(input, dim, ops.atleast_1d(index), source, alpha=alpha)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return ops.index_copy(input, dim, ops.atleast_1d(index), source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return ops.index_copy(input, dim, index, value)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return ops.nonzero(ops.atleast_1d(input)) if as_tuple else ops.argwhere(input)


def argwhere(input: Tensor) -> Tensor:
    return ops.argwhere(input)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    return ops.unravel_index(indices.long(), (shape,) if isinstance(shape, int) else shape)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    found = ops.searchsorted(sorted_sequence, input, side="right" if right else side or "left", sorter=sorter)  # type: ignore[arg-type]
    return ops.astype(found, "int32") if out_int32 else found


def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return ops.isin(elements, test_elements, invert=invert)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    return ops.bincount(
        input, weights if weights is None or weights.dtype == "float32" else weights.double(), minlength
    )


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = ops.flatten(input.detach())
    if min == max and values.numel():
        min, max = values.amin().item(), values.amax().item()
    if min == max:
        min, max = min - 1, max + 1
    values = values[(values >= min) & (values <= max)]
    return ops.astype(
        ops.bincount(((values - min) * bins / (max - min)).long().clip(0, bins - 1), None, bins), input.dtype
    )


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    if dim is None:
        found = ops.unique_all(input)
        return _asked(found.values, found.inverse_indices, found.counts, return_inverse, return_counts)
    rows = _rows(input, dim)
    order = adopt(ops.arange(rows.shape[0]))
    for column in reversed(ops.unstack(rows, 1)):  # The sort is stable, so the first column decides last.
        order = order[ops.argsort(column[order])]
    values, inverse, counts = unique_consecutive(input.index_select(dim, order), True, True, dim)
    return _asked(values, inverse[ops.argsort(order)], counts, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    entries, axis = (ops.flatten(input), 0) if dim is None else (input, dim)
    rows = _rows(entries, axis)
    starts = ops.concat([ops.ones(rows[:1].shape[0], dtype="bool"), ops.any(rows[1:] != rows[:-1], 1)])
    values, inverse = along(entries, axis, starts), ops.cumulative_sum(starts) - 1
    counts = ops.scatter_add(ops.zeros(values.shape[axis], dtype="int64"), 0, inverse, 1)
    inverse = ops.reshape(inverse, input.shape) if dim is None else inverse
    return _asked(values, inverse, counts, return_inverse, return_counts)


def _rows(input: ours.Tensor, dim: int) -> ours.Tensor:
    return ops.flatten(ops.moveaxis(input.detach(), dim, 0)[..., None], 1)


def _asked(
    values: ours.Tensor, inverse: ours.Tensor, counts: ours.Tensor, with_inverse: bool, with_counts: bool
) -> Any:
    if with_inverse and with_counts:
        return values, inverse, counts
    return (values, inverse) if with_inverse else (values, counts) if with_counts else values


__all__ = [
    "argwhere", "bincount", "bucketize", "gather", "histc", "index_add", "index_copy", "index_fill", "index_put",
    "index_put_", "index_select", "isin", "masked_scatter", "masked_select", "nonzero", "scatter", "scatter_add",
    "scatter_reduce", "searchsorted", "take", "take_along_dim", "unique", "unique_consecutive", "unravel_index",
]  # fmt: skip
