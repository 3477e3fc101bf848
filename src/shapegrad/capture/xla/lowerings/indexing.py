"""Reading and writing `x[key]`. Integers and the bounds of slices may vary, as a cache's position does."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.table import Array, Call, Unsupported, is_traced, lowering
from shapegrad.ops.indexing import Key, numpy_key
from shapegrad.shapes.errors import BoundsError
from shapegrad.shapes.rules.indexing import TENSOR, Slice


class _Range(NamedTuple):
    """What a key takes of one axis."""

    start: Any
    step: Any
    length: int

    @property
    def is_dense(self) -> bool:
        return not is_traced(self.step) and self.step == 1

    def positions(self) -> Array:
        return self.start + self.step * jnp.arange(self.length)


def _ranges(shape: Sequence[int], key: Key, taken: Sequence[int]) -> list[_Range]:
    """Return a range for each axis of `shape`. `taken` is the shape of the slice."""
    rest = [Slice()] * (len(shape) - sum(item is not None and item is not ... for item in key))
    items = [each for item in key for each in (rest if item is ... else [item])]
    sizes, lengths, ranges = iter(shape), iter(taken), []
    for item in items if any(item is ... for item in key) else items + rest:
        if item is None:
            next(lengths)
        elif isinstance(item, Slice):
            ranges.append(_Range(_start(item, next(sizes)), 1 if item.step is None else item.step, next(lengths)))
        else:
            ranges.append(_Range(item % next(sizes), 1, 1))
    return ranges


def _start(item: Any, size: int) -> Any:
    if not (is_traced(item.start) or is_traced(item.step)):
        return slice(item.start, None, item.step).indices(size)[0]
    backwards = item.step is not None and item.step < 0
    if item.start is None:
        return jnp.where(backwards, size - 1, 0)
    return jnp.clip(jnp.where(item.start < 0, item.start + size, item.start), 0, size - jnp.asarray(backwards, "int64"))


def _starts(ranges: Sequence[_Range]) -> list[Array]:
    return [jnp.asarray(each.start, "int64") for each in ranges]


def _sliced(x: Array, key: Key, shape: Sequence[int]) -> Array:
    if not any(map(is_traced, (each for item in key for each in (item if isinstance(item, Slice) else [item])))):
        return x[numpy_key(key)]
    ranges = _ranges(x.shape, key, shape)
    if all(each.is_dense for each in ranges):
        return lax.dynamic_slice(x, _starts(ranges), [each.length for each in ranges]).reshape(shape)
    return x[jnp.ix_(*(each.positions() for each in ranges))].reshape(shape)


def with_slice(x: Array, key: Key, values: Array) -> Array:
    """Return `x` with `values`, which have the shape of the slice, at `key`."""
    ranges = _ranges(x.shape, key, values.shape)
    values = values.reshape([each.length for each in ranges])
    if all(each.is_dense for each in ranges):
        return lax.dynamic_update_slice(x, values, _starts(ranges))
    return x.at[jnp.ix_(*(each.positions() for each in ranges))].set(values, unique_indices=True)


@lowering("slice", varying=("key",))
def _slice(call: Call, x: Array, *, key: Key) -> Array:
    return _sliced(x, key, call.shape)


@lowering("slice_gradient", varying=("key",))
def _slice_gradient(call: Call, values: Array, *, key: Key, shape: Sequence[int]) -> Array:
    ranges, zero = _ranges(shape, key, values.shape), jnp.zeros((), values.dtype)
    if not values.size or any(is_traced(each.start) or is_traced(each.step) or each.step < 0 for each in ranges):
        return with_slice(jnp.broadcast_to(zero, shape), key, values)
    # Unlike a write, padding fuses with the sum that follows.
    margins = [
        (start, size - start - (length - 1) * step - 1, step - 1)
        for size, (start, step, length) in zip(shape, ranges, strict=True)
    ]
    return lax.pad(values.reshape([each.length for each in ranges]), zero, margins)


@lowering("place_slices", varying=("keys",))
def _place_slices(call: Call, *parts: Array, keys: Sequence[Key], shape: Sequence[int]) -> Array:
    if (joined := _joined(parts, keys, shape)) is not None:
        return joined
    total = jnp.zeros(shape, parts[0].dtype)
    for part, key in zip(parts, keys, strict=True):
        total = with_slice(total, key, _sliced(total, key, part.shape) + part)
    return total


def _joined(parts: Sequence[Array], keys: Sequence[Key], shape: Sequence[int]) -> Array | None:
    """Return the concatenation of parts that tile one axis, as those of a split do."""
    regions = [_ranges(shape, key, part.shape) for key, part in zip(keys, parts, strict=True)]
    if any(is_traced(each.start) or not each.is_dense for region in regions for each in region):
        return None
    cut = {axis for region in regions for axis, each in enumerate(region) if each.length != shape[axis]}
    if len(cut) != 1:
        return None
    (axis,), end, pieces = cut, 0, []
    for region, part in sorted(zip(regions, parts, strict=True), key=lambda pair: pair[0][axis].start):
        if region[axis].start != end:
            return None
        end += region[axis].length
        pieces.append(part.reshape([each.length for each in region]))
    return jnp.concatenate(pieces, axis) if end == shape[axis] else None


def _axes_of(key: Key, tensors: Sequence[Array], rank: int) -> Iterator[int]:
    """Yield the first axis that each index tensor applies to."""
    widths = iter([each.ndim if each.dtype == bool else 1 for each in tensors])
    taken = [next(widths) if item == TENSOR else int(item is not None and item is not ...) for item in key]
    axis = 0
    for item, width in zip(key, taken, strict=True):
        if item == TENSOR:
            yield axis
        axis += rank - sum(taken) if item is ... else width


def _checked_key(call: Call, key: Key, tensors: Sequence[Array], shape: Sequence[int]) -> Key:
    indices = [each.astype("int64") for each in tensors]
    if math.prod(jnp.broadcast_shapes(*(each.shape for each in indices))):
        for index, axis in zip(indices, _axes_of(key, tensors, len(shape)), strict=True):
            message = f"index {{}} is out of bounds for axis {axis} with size {shape[axis]}"
            call.require((index >= -shape[axis]) & (index < shape[axis]), BoundsError, message, index)
    return numpy_key(key, indices)


@lowering("index")
def _index(call: Call, x: Array, *tensors: Array, key: Key) -> Array:
    checked = _checked_key(call, key, tensors, x.shape)
    return x[checked] if x.size else jnp.zeros(call.shape, x.dtype)


@lowering("index_gradient")
def _index_gradient(call: Call, values: Array, *tensors: Array, key: Key, shape: Sequence[int]) -> Array:
    return jnp.zeros(shape, values.dtype).at[_checked_key(call, key, tensors, shape)].add(values)


def _stretched(value: Array, shape: Sequence[int]) -> Array:
    """A value that is written may have more axes than its place, if those have size 1."""
    return jnp.broadcast_to(value.reshape(value.shape[max(value.ndim - len(shape), 0) :]), shape)


@lowering("assign")
def _assign(call: Call, x: Array, value: Array) -> Array:
    return _stretched(value, x.shape)


@lowering("add_to")
def _add_to(call: Call, x: Array, value: Array) -> Array:
    return x + _stretched(value, x.shape)


def positions_of(x: Array) -> Array:
    return jnp.arange(x.size, dtype="int32" if x.size < 2**31 else "int64").reshape(x.shape)


def overwritten(x: Array, positions: Array, values: Array) -> Array:
    """Return `x` with `values` at flat `positions`. Of repeats the last stays, which XLA's scatter does not promise."""
    if not (x.size and positions.size):
        return x
    positions, values = positions.ravel(), _stretched(values, positions.shape).ravel()
    order = positions_of(positions)
    last = jnp.zeros(x.size, order.dtype).at[positions].max(order)
    return x.ravel().at[positions].set(values[last[positions]]).reshape(x.shape)


@lowering("assign_at")
def _assign_at(call: Call, x: Array, value: Array, *tensors: Array, key: Key) -> Array:
    if any(each.dtype == bool for each in tensors):
        return _assign_where(x, value, tensors, key)
    checked = _checked_key(call, key, tensors, x.shape)
    if not x.size:
        return x
    positions = positions_of(x)[checked]
    if not value.ndim or all(each.size == 1 for each in tensors):  # No order of writing can matter.
        return x.at[checked].set(_stretched(value, positions.shape))
    return overwritten(x, positions, value)


def _assign_where(x: Array, value: Array, tensors: Sequence[Array], key: Key) -> Array:
    """Write to every place under the mask's axes, and keep that only where the mask holds."""
    mask, axis = tensors[0], next(_axes_of(key, tensors, x.ndim))
    after = x.ndim - axis - mask.ndim
    if len(tensors) > 1:
        raise Unsupported("with a mask beside another index tensor")
    # Integers and new axes move the axis of the picked places, so then only one number is known to serve them all.
    is_plain = all(item is ... or item == TENSOR or isinstance(item, Slice) for item in key)
    shape = (1,) * (after + 1 - value.ndim) + value.shape
    *outer, places = shape[: len(shape) - after]
    if (places if is_plain else value.size) > 1:
        raise Unsupported("with a value for each place of a mask")
    if not (mask.size and value.size):
        return x
    value = value.reshape(*outer, *[1] * mask.ndim, *shape[len(shape) - after :]) if is_plain else value.reshape(())
    opened = numpy_key(tuple(each for item in key for each in ([Slice()] * mask.ndim if item == TENSOR else [item])))
    written = x.at[opened].set(value)
    return jnp.where(mask.reshape(*mask.shape, *[1] * after), written, x)
