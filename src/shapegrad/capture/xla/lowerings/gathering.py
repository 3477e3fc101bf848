"""Reading and writing through a tensor of positions along one axis, and embeddings."""

from collections.abc import Sequence

import jax.numpy as jnp

from shapegrad.capture.xla.lowerings.indexing import overwritten, positions_of
from shapegrad.capture.xla.lowerings.table import Array, Call, lowering
from shapegrad.shapes.errors import BoundsError


def _checked(call: Call, index: Array, shape: Sequence[int], axis: int) -> Array:
    """Return `index` counted from the front."""
    size, index = shape[axis], index.astype("int64")
    name = "scatter_reduce" if call.name == "scatter_extreme" else call.name
    message = f"{name}: index {{}} is out of range for axis {axis % len(shape)} of size {size}"
    call.require((index >= -size) & (index < size), BoundsError, message, index)
    return jnp.where(index < 0, index + size, index)


def _key(call: Call, x: Array, index: Array, axis: int) -> tuple[Array, ...]:
    coordinates = list(jnp.indices(index.shape, sparse=True))
    coordinates[axis] = _checked(call, index, x.shape, axis)
    return tuple(coordinates)


def _used(source: Array, index: Array) -> Array:
    return source[tuple(map(slice, index.shape))] if source.ndim else source


@lowering("take_along_axis")
def _take_along_axis(call: Call, x: Array, index: Array, *, axis: int) -> Array:
    index = _checked(call, index, x.shape, axis)
    return jnp.take_along_axis(x, index, axis, mode="clip") if x.size else jnp.zeros(call.shape, x.dtype)


@lowering("gather")
def _gather(call: Call, x: Array, index: Array, *, axis: int) -> Array:
    corner = list(map(slice, index.shape))
    corner[axis] = slice(None)
    return _take_along_axis(call, x[tuple(corner)], index, axis=axis)


@lowering("scatter")
def _scatter(call: Call, x: Array, index: Array, source: Array, *, axis: int) -> Array:
    key = _key(call, x, index, axis)
    if not source.ndim or index.shape[axis] == 1 or not x.size:  # No order of writing can matter.
        return x.at[key].set(_used(source, index))
    return overwritten(x, positions_of(x)[key], _used(source, index))


@lowering("scatter_add")
def _scatter_add(call: Call, x: Array, index: Array, source: Array, *, axis: int) -> Array:
    return x.at[_key(call, x, index, axis)].add(_used(source, index))


@lowering("scatter_extreme")
def _scatter_extreme(call: Call, x: Array, index: Array, source: Array, *, axis: int, largest: bool) -> Array:
    places = x.at[_key(call, x, index, axis)]
    return (places.max if largest else places.min)(_used(source, index))


@lowering("index_add")
def _index_add(call: Call, x: Array, index: Array, source: Array, *, axis: int) -> Array:
    return x.at[(*[slice(None)] * (axis % x.ndim), _checked(call, index.ravel(), x.shape, axis))].add(source)


def _rows(call: Call, ids: Array, rows: int) -> Array:
    ids = ids.astype("int64")
    call.require((ids >= 0) & (ids < rows), BoundsError, f"embedding: index {{}} is out of range for {rows} rows", ids)
    return ids


@lowering("embedding")
def _embedding(call: Call, ids: Array, weight: Array, *, padding_idx: int | None) -> Array:
    ids = _rows(call, ids, len(weight))
    return jnp.take(weight, ids, 0, mode="clip") if weight.size else jnp.zeros(call.shape, weight.dtype)


@lowering("embedding_gradient")
def _embedding_gradient(call: Call, gradient: Array, ids: Array, *, rows: int, padding_idx: int | None) -> Array:
    table = jnp.zeros(call.shape, gradient.dtype).at[_rows(call, ids, rows)].add(gradient)
    return table if padding_idx is None else table.at[padding_idx].set(0)


@lowering("bag_of_each")
def _bag_of_each(call: Call, offsets: Array, ids: Array) -> Array:
    sizes = jnp.diff(offsets.astype("int64"), append=len(ids))
    message = f"embedding_bag: offsets must rise from 0 to at most the {len(ids)} indices"
    call.require((sizes >= 0).all() & (sizes.sum() == len(ids)), ValueError, message)
    return jnp.searchsorted(offsets.astype("int64"), jnp.arange(len(ids)), side="right") - 1


@lowering("coalesce_rows")
def _coalesce_rows(call: Call, entries: Array, ids: Array, *, rows: int) -> tuple[Array, Array]:
    ids, count = ids.astype("int64"), call.shape[0]
    distinct = jnp.unique(ids, size=count, fill_value=rows)
    places = jnp.where(ids < rows, jnp.searchsorted(distinct, ids), count)
    return jnp.zeros(call.shape, entries.dtype).at[places].add(entries, mode="drop"), distinct


@lowering("take_rows")
def _take_rows(call: Call, table: Array, ids: Array) -> Array:
    return table.at[ids].get(mode="fill", fill_value=0)


@lowering("put_rows")
def _put_rows(call: Call, table: Array, ids: Array, entries: Array) -> Array:
    return table.at[ids].set(entries, mode="drop")
