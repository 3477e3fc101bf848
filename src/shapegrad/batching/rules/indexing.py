"""Reading and writing by index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad.batching.operands import Mapped, unfolded
from shapegrad.batching.rules.axes import along_axis, shifted
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.assignment import assign_, setitem
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import where
from shapegrad.ops.embedding import embedding as look_up
from shapegrad.ops.gathering import scatter_add
from shapegrad.ops.indexing import Key, numpy_key
from shapegrad.ops.manipulation import broadcast_to, expand_dims, moveaxis, reshape, squeeze
from shapegrad.shapes.rules import embedding, gathering, indexing
from shapegrad.shapes.rules.indexing import TENSOR, Slice

batches(gathering.gather, gathering.take_along_axis)(along_axis)


class _Index(NamedTuple):
    """A sample's index, rewritten for the batch."""

    key: Key
    tensors: list[Tensor]
    found: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()
    """NumPy puts some axes of the result at `found`, which belong here."""

    def in_order(self, x: Tensor) -> Tensor:
        return x if self.found == self.wanted else moveaxis(x, self.found, self.wanted)

    def as_indexed(self, x: Tensor) -> Tensor:
        return x if self.found == self.wanted else moveaxis(x, self.wanted, self.found)


def _rewritten(key: Key, tensors: Sequence[Mapped], ndim: int, *, of_batch: bool = True) -> _Index | None:
    """Return the index into a batch, or a shared tensor, whose samples have `ndim` axes. A batched mask has none."""
    if not tensors:
        return _Index((Slice(), *key), [])
    if any(x.is_batched and x.value.dtype.kind == "b" for x in tensors):
        return None
    rank, place = _picked_rank(tensors), _place_of_picked(key, tensors, ndim)
    values = [x.aligned(rank) for x in tensors]
    if not of_batch:
        return _Index(key, values, (place or 0,), (0,))
    if not any(x.is_batched for x in tensors):
        return _Index((Slice(), *key), values, (rank if place is None else 0,), (0,))
    # With an index of its own for the batch axis, the picked axes come right after that.
    rows = Mapped(arange(tensors[0].size), True, tensors[0].size).aligned(rank)
    picked = tuple(range(1, 1 + rank))
    return _Index((TENSOR, *key), [rows, *values], picked, tuple([axis + (place or 0) for axis in picked]))


def _place_of_picked(key: Key, tensors: Sequence[Mapped], ndim: int) -> int | None:
    """Return where the axes of the index tensors stand in the result, or `None` if they are apart, and so go first."""
    picking = [at for at, item in enumerate(key) if not (item is None or item is ... or isinstance(item, Slice))]
    if picking[-1] - picking[0] >= len(picking):
        return None
    return sum([ndim - _axes_taken(key, tensors) if item is ... else 1 for item in key[: picking[0]]])


def _picked_rank(tensors: Sequence[Mapped]) -> int:
    return max([1 if x.value.dtype.kind == "b" else x.ndim for x in tensors])


def _axes_taken(key: Key, tensors: Sequence[Mapped]) -> int:
    items = sum([item is not None and item is not ... for item in key])
    return items + sum([x.ndim - 1 for x in tensors if x.value.dtype.kind == "b"])


@batches(indexing.index)
def _index(op: Primitive, x: Mapped, *tensors: Mapped, key: Key) -> Results:
    index = _rewritten(key, tensors, x.ndim, of_batch=x.is_batched)
    return index and index.in_order(op(x.value, *index.tensors, key=index.key))


@batches(indexing.index_gradient)
def _index_gradient(op: Primitive, values: Mapped, *tensors: Mapped, key: Key, shape: tuple[int, ...]) -> Results:
    index = _rewritten(key, tensors, len(shape))
    return index and op(index.as_indexed(values.full()), *index.tensors, key=index.key, shape=(values.size, *shape))


@batches(indexing.place_slices)
def _place_slices(op: Primitive, *parts: Mapped, keys: Sequence[Key], shape: tuple[int, ...]) -> Results:
    keys = tuple([(Slice(), *key) for key in keys])
    return op(*[x.full() for x in parts], keys=keys, shape=(parts[0].size, *shape))


@batches(indexing.assign)
def _assign(op: Primitive, x: Mapped, value: Mapped, *tensors: Mapped, key: Key = ()) -> Results:
    if not tensors:
        return op.all(x.value, _fitted(value, x.ndim).aligned(x.ndim))
    if (index := _rewritten(key, tensors, x.ndim)) is None:
        mask = tensors[0]
        if key != (TENSOR,) or value.ndim > x.ndim - mask.ndim:
            return None
        chosen = expand_dims(mask.value, tuple(range(mask.ndim - x.ndim, 0)))
        assign_(x.value.detach(), where(chosen, value.aligned(x.ndim).detach(), x.value.detach()))
        return ()
    ndim = x.ndim - _axes_taken(key, tensors) + sum([item is None or isinstance(item, Slice) for item in key])
    ndim += _picked_rank(tensors)
    values = _fitted(value, ndim).repeated().aligned(ndim)
    setitem(x.value.detach(), numpy_key(index.key, index.tensors), index.as_indexed(values.detach()))
    return ()


def _fitted(value: Mapped, ndim: int) -> Mapped:
    """Drop the axes of size 1 by which a value may exceed its target."""
    extra = tuple(range(-value.ndim, -ndim))
    return value.holding(squeeze(value.value, extra)) if extra else value


@batches(gathering.scatter, gathering.scatter_extreme)
def _scatter(op: Primitive, x: Mapped, index: Mapped, source: Mapped, *, axis: int, **arguments: Any) -> Results:
    positions = index.full()
    values = source.full() if source.ndim else broadcast_to(source.aligned(index.ndim), positions.shape)
    return op(x.full(), positions, values, axis=shifted(axis), **arguments)


@batches(gathering.index_add)
def _index_add(op: Primitive, x: Mapped, index: Mapped, source: Mapped, *, axis: int) -> Results:
    if not index.is_batched:
        return op(x.full(), index.value, source.full(), axis=shifted(axis))
    sizes = [index.shape[0] if position == axis % x.ndim else 1 for position in range(x.ndim)]
    positions = broadcast_to(reshape(index.value, (x.size, *sizes)), (x.size, *source.shape))
    return scatter_add(x.full(), shifted(axis), positions, source.full())


def _rows_of_joined_tables(ids: Mapped, rows: int) -> Tensor:
    """Return each sample's indices into all samples' tables, one below the other."""
    starts = Mapped(arange(ids.size) * rows, True, ids.size).aligned(ids.ndim)
    checked = look_up(ids.value, expand_dims(arange(rows), 1))  # An index must not reach into the next table.
    return squeeze(checked, -1) + starts


@batches(embedding.embedding)
def _embedding(op: Primitive, ids: Mapped, table: Mapped, *, padding_idx: int | None, **arguments: Any) -> Results:
    if not table.is_batched:
        return op(ids.value, table.value, padding_idx=padding_idx, **arguments)
    rows = table.shape[0]
    found = op(_rows_of_joined_tables(ids, rows), table.folded(), padding_idx=None, **arguments)
    if padding_idx is None:
        return found
    return where(expand_dims(ids.value == padding_idx % rows, -1), found.detach(), found)


@batches(embedding.embedding_gradient)
def _embedding_gradient(op: Primitive, gradient: Mapped, ids: Mapped, *, rows: int, padding_idx: int | None) -> Results:
    each = gradient.full()
    if padding_idx is not None:
        each = where(expand_dims(ids.value == padding_idx % rows, -1), 0, each)
    return unfolded(op(each, _rows_of_joined_tables(ids, rows), rows=ids.size * rows, padding_idx=None), ids.size)
