"""Layer, RMS, batch and group normalisation. A gradient works the statistics out again, and XLA finds the repeat."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.activations import activated
from shapegrad.capture.xla.lowerings.images import channels_first, channels_last
from shapegrad.capture.xla.lowerings.table import Array, Call, like, lowering
from shapegrad.ops.clamping import passes

_Axes = tuple[int, ...]


def _mean(x: Array, axes: _Axes) -> Array:
    return x.mean(axes, keepdims=True) if x.size else x.sum(axes, keepdims=True)


def _of_input(d_unit: Array, unit: Array, scale: Array, axes: _Axes, *, centered: bool = True) -> Array:
    """Return the gradient of the input, given that of its normalised form `unit`."""
    tangent = d_unit - unit * _mean(d_unit * unit, axes)
    return scale * (tangent - _mean(d_unit, axes) if centered else tangent)


def _normalized(x: Array, axes: _Axes, eps: Any, *, centered: bool) -> tuple[Array, Array]:
    if centered:
        x = x - _mean(x, axes)
    scale = lax.rsqrt(_mean(x * x, axes) + like(x, jnp.finfo(x.dtype).eps if eps is None else eps))
    return x * scale, scale


@lowering("layer_norm", "rms_norm", varying=("eps",))
def _layer_norm(
    call: Call, x: Array, weight: Array = None, bias: Array = None, *, shape: Sequence[int], eps: Any
) -> Array:
    y, _ = _normalized(x, tuple(range(-len(shape), 0)), eps, centered=call.name == "layer_norm")
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@lowering("layer_norm_gradient", "rms_norm_gradient", varying=("eps",))
def _layer_norm_gradient(
    call: Call, dy: Array, x: Array, weight: Array = None, *, shape: Sequence[int], eps: Any
) -> Array | tuple[Array, ...]:
    axes, centered = tuple(range(-len(shape), 0)), call.name == "layer_norm_gradient"
    unit, scale = _normalized(x, axes, eps, centered=centered)
    dx = _of_input(dy if weight is None else dy * weight, unit, scale, axes, centered=centered)
    samples = tuple(range(x.ndim - len(shape)))
    return dx if weight is None else (dx, (dy * unit).sum(samples), dy.sum(samples))


def _pooled(x: Array, groups: int | None) -> tuple[Array, _Axes]:
    """Return (batch, *image, groups, members), and its axes that one mean covers. No groups is batch norm."""
    x = channels_last(x)
    if groups is None:
        return x[..., None], (*range(x.ndim - 1), x.ndim)
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups), (*range(1, x.ndim - 1), x.ndim)


def _unpooled(x: Array) -> Array:
    return channels_first(x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]))


@lowering("batch_norm", "group_norm", varying=("eps",))
def _channel_norm(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    eps: Any,
    groups: int | None = None,
    activation: str | None = None,
) -> tuple[Array, ...]:
    x, axes = _pooled(x, groups)
    mean = _mean(x, axes)
    var = _mean(jnp.square(x - mean), axes)
    y = (x - mean) * lax.rsqrt(var + like(x, eps)) * weight.reshape(x.shape[-2:]) + bias.reshape(x.shape[-2:])
    return _unpooled(activated(y, activation)), mean.squeeze(axes), var.squeeze(axes)


@lowering("channel_norm_gradient", varying=("eps",))
def _channel_norm_gradient(
    call: Call,
    dy: Array,
    x: Array,
    weight: Array,
    mean: Array,
    var: Array,
    bias: Array = None,
    *,
    eps: Any,
    activation: str | None = None,
) -> tuple[Array, ...]:
    groups = mean.shape[1] if mean.ndim == 2 else None
    (x, axes), (dy, _) = _pooled(x, groups), _pooled(dy, groups)
    scale, weight = lax.rsqrt(jnp.expand_dims(var, axes) + like(x, eps)), weight.reshape(x.shape[-2:])
    unit = (x - jnp.expand_dims(mean, axes)) * scale
    if activation is not None:
        dy = jnp.where(passes(unit * weight + bias.reshape(weight.shape), activation), dy, 0)
    samples = tuple(range(x.ndim - 2))
    dx = _of_input(dy * weight, unit, scale, axes)
    return _unpooled(dx), (dy * unit).sum(samples).ravel(), dy.sum(samples).ravel()


@lowering("batch_norm_inference", varying=("eps",))
def _batch_norm_inference(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    eps: Any,
    activation: str | None = None,
) -> Array:
    y = (channels_last(x) - mean) * (weight * lax.rsqrt(var + like(var, eps))) + bias
    return channels_first(activated(y, activation))


@lowering("update_statistics", varying=("count",))
def _update_statistics(
    call: Call, running_mean: Array, running_var: Array, mean: Array, var: Array, momentum: Array, *, count: Any
) -> tuple[Array, ...]:
    unbiased = var * like(var, count / jnp.maximum(count - 1, 1))
    return tuple(
        jnp.where(count > 1, (1 - momentum) * running + momentum * new, running)
        for running, new in ((running_mean, mean), (running_var, unbiased))
    )
