"""Attention and recurrent layers."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.activations import ACTIVATIONS, softmax_gradient
from shapegrad.capture.xla.lowerings.random import dropout_factors
from shapegrad.capture.xla.lowerings.table import Array, Call, like, lowering
from shapegrad.ops.recurrence import cell_step


def _per_query_head(q: Array, k: Array, v: Array, grouped: bool) -> list[Array]:
    return [jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) if grouped else x for x in (k, v)]


def _factor(q: Array, scale: Any) -> Array:
    return like(q, 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale)


def _weights(
    q: Array, k: Array, v: Array, extras: tuple[Array, ...], *, masked: bool, causal: bool, scale: Any, dropout: Any
) -> tuple[Array, Array]:
    """Return the softmax of the scores, and what dropout multiplies it by. The gradient repeats this, at no cost."""
    batch = jnp.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = jnp.broadcast_to(q @ k.mT * _factor(q, scale), (*batch, q.shape[-2], k.shape[-2]))
    if masked and extras[0].dtype == bool:
        scores = jnp.where(extras[0], scores, -math.inf)
    elif masked:
        scores = jnp.where(extras[0] == -math.inf, -math.inf, scores + extras[0])
    if causal:
        scores = jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, -math.inf)
    largest = scores.max(-1, keepdims=True, initial=-math.inf)
    is_blind = largest == -math.inf
    powers = jnp.exp(scores - jnp.where(is_blind, 0, largest))
    weights = powers / jnp.where(is_blind, 1, powers.sum(-1, keepdims=True))
    return weights, dropout_factors(extras[-1], weights, dropout) if len(extras) > masked else 1


@lowering("attention", varying=("scale", "dropout"))
def _attention(call: Call, q: Array, k: Array, v: Array, *extras: Array, grouped: bool, **options: Any) -> Array:
    k, v = _per_query_head(q, k, v, grouped)
    weights, kept = _weights(q, k, v, extras, **options)
    return (weights * kept) @ v


@lowering("attention_gradient", varying=("scale", "dropout"))
def _attention_gradient(
    call: Call,
    dy: Array,
    q: Array,
    key: Array,
    value: Array,
    *extras: Array,
    grouped: bool,
    of_scores: bool,
    **options: Any,
) -> tuple[Array, ...]:
    k, v = _per_query_head(q, key, value, grouped)
    weights, kept = _weights(q, k, v, extras, **options)
    d_scores = softmax_gradient(dy @ v.mT * kept, weights, -1)
    d_products = d_scores * _factor(q, options["scale"])
    shared = [d_products.mT @ q, (weights * kept).mT @ dy]
    if grouped:
        groups = key.shape[-3], q.shape[-3] // key.shape[-3]
        shared = [x.reshape(*x.shape[:-3], *groups, *x.shape[-2:]).sum(-3) for x in shared]
    return (d_products @ k, *shared, *[d_scores] * of_scores)


def _step(cell: str, drive: Array, feedback: Array, state: Array) -> Array:
    # JAX's own ReLU has our gradient at 0.
    return jnp.stack(cell_step(cell, drive, feedback, list(state), ACTIVATIONS | {"relu": jax.nn.relu}))


@lowering("recurrence")
def _recurrence(
    call: Call, drive: Array, initial: Array, weight: Array, bias: Array = 0, *, cell: str, reverse: bool
) -> tuple[Array, Array]:
    def advance(state: Array, drive: Array) -> tuple[Array, tuple[Array, Array]]:
        feedback = state[0] @ weight.T + bias
        state = _step(cell, drive, feedback, state)
        return state, (state, feedback)

    _, (states, feedback) = lax.scan(advance, initial, drive, reverse=reverse)
    return states.swapaxes(0, 1), feedback


@lowering("recurrence_gradient")
def _recurrence_gradient(
    call: Call, dy: Array, drive: Array, feedback: Array, previous: Array, weight: Array, *, cell: str, reverse: bool
) -> tuple[Array, ...]:
    def retreat(d_state: Array, step: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        d_output, *operands = step
        d_drive, d_feedback, d_state = jax.vjp(functools.partial(_step, cell), *operands)[1](d_state + d_output)
        return d_state.at[0].add(d_feedback @ weight), (d_drive, d_feedback)

    steps = dy.swapaxes(0, 1), drive, feedback, previous.swapaxes(0, 1)
    d_state, (d_drive, d_feedback) = lax.scan(retreat, jnp.zeros_like(dy[:, 0]), steps, reverse=not reverse)
    return (d_state, d_drive, d_feedback) if cell == "gru" else (d_state, d_drive)
