"""Reductions, scans and sorting."""

import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.table import Array, Call, lowering, plainly

plainly({name: getattr(jnp, name) for name in ("max", "min", "argmax", "argmin", "all", "any", "isin")})


@lowering("sum", "prod", "mean", "cumulative_sum", "cumulative_prod")
def _accumulate(call: Call, x: Array, **arguments: object) -> Array:
    return getattr(jnp, call.name)(x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(call.dtype), **arguments)


@lowering("logcumsumexp")
def _logcumsumexp(call: Call, x: Array, *, axis: int) -> Array:
    return lax.cumlogsumexp(x, axis % x.ndim)


def _orderable(x: Array) -> Array:
    return x.astype("uint8") if x.dtype == bool else x


@lowering("running_extreme")
def _running_extreme(call: Call, x: Array, *, axis: int, largest: bool) -> Array:
    x, axis = _orderable(x), axis % x.ndim
    extreme = (lax.cummax if largest else lax.cummin)(x, axis)
    return lax.cummax(jnp.where((x == extreme) | (x != x), lax.broadcasted_iota("int64", x.shape, axis), 0), axis)


@lowering("argsort")
def _argsort(call: Call, x: Array, *, axis: int, descending: bool) -> Array:
    return jnp.argsort(x, axis, stable=True, descending=descending)


@lowering("topk")
def _topk(call: Call, x: Array, *, k: int, axis: int, largest: bool) -> Array:
    lines = jnp.moveaxis(_orderable(x), axis, -1)
    if jnp.issubdtype(x.dtype, jnp.floating):
        # XLA orders by the bits, so zeros must have one sign, and NaN the sign that sorts it above all numbers.
        lines = jnp.where(lines == 0, 0, lines if largest else -lines)
        lines = jnp.where(lines != lines, jnp.nan if largest else -jnp.nan, lines)
    elif not largest:
        lines = ~lines
    return jnp.moveaxis(lax.top_k(lines, k)[1], -1, axis)


@lowering("searchsorted")
def _searchsorted(call: Call, edges: Array, values: Array, *, side: str) -> Array:
    if edges.ndim == 1:
        return jnp.searchsorted(edges, values, side)
    return jnp.vectorize(lambda row, each: jnp.searchsorted(row, each, side), signature="(n),(m)->(m)")(edges, values)
