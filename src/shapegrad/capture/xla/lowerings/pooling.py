"""Pooling and interpolation, from the tables of taps that the other back ends read."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from shapegrad.backends import axis_maps
from shapegrad.backends.axis_maps import AxisMap, Maps
from shapegrad.capture.xla.lowerings.activations import activated
from shapegrad.capture.xla.lowerings.images import channels_first, channels_last
from shapegrad.capture.xla.lowerings.indexing import overwritten
from shapegrad.capture.xla.lowerings.table import Array, Call, is_integer, like, lowering
from shapegrad.ops.clamping import passes
from shapegrad.ops.pooling import NOWHERE

_MAPS: dict[str, Callable[..., Maps]] = {
    "max_pool": axis_maps.max_pool_maps,
    "adaptive_max_pool": axis_maps.adaptive_maps,
    "avg_pool": axis_maps.avg_pool_maps,
    "adaptive_avg_pool": axis_maps.adaptive_maps,
    "interpolate": axis_maps.interpolate_maps,
}


def _table(axis: AxisMap) -> tuple[Array, Array]:
    """Return the positions and weights of each output's taps, as (outputs, taps). Spare taps have a weight of 0."""
    starts, positions, weights = axis.taps()
    counts = np.diff(starts)
    is_used = np.arange(max(counts.max(initial=0), 1)) < counts[:, None]
    table, factors = np.zeros(is_used.shape, np.int32), np.zeros(is_used.shape)
    table[is_used], factors[is_used] = positions, weights
    return table, factors


def _windows(x: Array, axis: int, table: Array) -> Array:
    """Return `x` with the two axes of `table` in the place of `axis`. The commonest tables need no gather."""
    shape, flat = (*x.shape[:axis], *table.shape, *x.shape[axis + 1 :]), table.ravel()
    if np.array_equal(flat, np.arange(flat.size)):
        return lax.slice_in_dim(x, 0, flat.size, axis=axis).reshape(shape)
    times, rest = divmod(flat.size, x.shape[axis])
    if not rest and np.array_equal(flat, np.arange(flat.size) // times):
        return jnp.repeat(x, times, axis).reshape(shape)
    return jnp.take(x, table, axis, mode="clip")


def _along(table: Array, axis: int, rank: int) -> Array:
    return table.reshape(*table.shape, *[1] * (rank - axis - 2))


@lowering("resample")
def _resample(call: Call, x: Array, *, axes: Maps) -> Array:
    x = channels_last(x)
    for axis, recipe in enumerate(axes, 1):
        table, weights = _table(recipe)
        x = _windows(x, axis, table)
        if recipe.kind == "nearest" and not recipe.transposed:
            x = x.squeeze(axis + 1)
        else:
            weights = _along(weights, axis, x.ndim)
            x = jnp.where(weights != 0, x * like(x, weights), 0).sum(axis + 1)
    return channels_first(x)


@lowering("avg_pool", "adaptive_avg_pool", "interpolate")
def _linear(call: Call, x: Array, **arguments: Any) -> Array:
    return _resample(call, x, axes=_MAPS[call.name](x.shape[2:], call.shape[2:], **arguments))


def _all_windows(x: Array, tables: list[Array]) -> Array:
    """Turn (batch, *image, channels) into (batch, outputs, taps, outputs, taps, ..., channels)."""
    for index, table in enumerate(tables):
        x = _windows(x, 1 + 2 * index, table)
    return x


def _taps(axes: Maps) -> tuple[list[Array], Array, tuple[int, ...]]:
    """Return each axis's table, which entries of `_all_windows` are taps, and its axes that run over those."""
    tables, weights = zip(*map(_table, axes), strict=True)
    masks = [np.ones((1, 1), bool) if each.all() else each != 0 for each in weights]
    is_tap = functools.reduce(np.logical_and.outer, masks)
    return list(tables), is_tap[..., None], tuple(range(2, 2 * len(axes) + 1, 2))


def _pixels(image: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(image), dtype="int32").reshape(1, *image, 1)


@lowering("max_pool", "adaptive_max_pool")
def _maximum(call: Call, x: Array, *, activation: str | None = None, **arguments: Any) -> tuple[Array, Array]:
    tables, is_tap, taps = _taps(_MAPS[call.name](x.shape[2:], call.shape[2:], **arguments))
    values, pixels = _all_windows(channels_last(x), tables), _all_windows(_pixels(x.shape[2:]), tables)
    lowest = jnp.iinfo(x.dtype).min if is_integer(x) else -math.inf
    best = jnp.where(is_tap, values, lowest).max(taps, keepdims=True)
    # A tie goes to the first pixel, and among NaNs the last wins, as on the other back ends.
    last = math.prod(x.shape[2:])
    ranks = jnp.where(values != values, -1 - pixels, jnp.where(values == best, pixels, last))
    rank, best = jnp.where(is_tap, ranks, last).min(taps), best.squeeze(taps)
    at = jnp.where(rank < 0, -1 - rank, jnp.where(rank == last, NOWHERE, rank))
    if activation is not None:
        at = jnp.where(passes(best, activation), at, NOWHERE)
    return channels_first(activated(best, activation)), channels_first(at)


@lowering("max_pool_gradient")
def _max_pool_gradient(call: Call, dy: Array, positions: Array, *, axes: Maps) -> Array:
    """Each pixel asks the windows that cover it whether it won there."""
    tables, is_tap, taps = _taps(axes)
    dy, positions = (_all_windows(channels_last(each), tables) for each in (dy, positions))
    won = is_tap & (positions == jnp.expand_dims(_pixels(call.shape[2:]), taps))
    return channels_first(jnp.where(won, dy, 0).sum(taps))


@lowering("max_unpool")
def _max_unpool(call: Call, x: Array, positions: Array, **_: object) -> Array:
    image = call.shape[2:]
    message = f"max_unpool: index {{}} is out of range for an output of size {image}; pass output_size"
    call.require((positions >= 0) & (positions < math.prod(image)), IndexError, message, positions)
    planes = jnp.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(image))
    return overwritten(jnp.zeros(call.shape, x.dtype), planes * math.prod(image) + positions, x)
