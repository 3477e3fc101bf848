"""Batch and group normalisation, which scale and shift each channel of a (batch, channels, ...) input."""

import math

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import reduction
from shapegrad.ops.activation import relu, relu6
from shapegrad.ops.clamping import clamp, passes
from shapegrad.ops.elementwise import sqrt, where
from shapegrad.shapes.rules import channel_norm as rules


def _pools(shape: tuple[int, ...], groups: int | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape (batch, groups, members, pixels), and its axes that one mean covers. No groups is batch norm."""
    batch, channels, pixels = *shape[:2], math.prod(shape[2:])
    if groups is None:
        return (batch, channels, 1, pixels), (0, 2, 3)
    return (batch, groups, channels // groups, pixels), (2, 3)


def _average(x: Array, axes: tuple[int, ...]) -> Array:
    average: Array = x.sum(axis=axes, keepdims=True) / max(math.prod(x.shape[axis] for axis in axes), 1)
    return average


def _normalize(
    x: Array, weight: Array, bias: Array, *, eps: float, groups: int | None = None, activation: str | None = None
) -> tuple[Array, Array, Array]:
    shape, axes = _pools(x.shape, groups)
    pooled = x.reshape(shape).astype(np.float64)
    mean = _average(pooled, axes)
    var = _average(np.square(pooled - mean), axes)
    y = (pooled - mean) / np.sqrt(var + eps) * weight.reshape(*shape[1:3], 1) + bias.reshape(*shape[1:3], 1)
    return clamp(y.reshape(x.shape), activation), mean.squeeze(axes), var.squeeze(axes)


def _normalize_unfused(
    x: Tensor, weight: Tensor, bias: Tensor, *, eps: float, groups: int | None = None, activation: str | None = None
) -> Tensor:
    shape, axes = _pools(x.shape, groups)
    centred = x.reshape(shape) - reduction.mean(x.reshape(shape), axis=axes, keepdims=True)
    unit = centred / sqrt(reduction.mean(centred * centred, axis=axes, keepdims=True) + eps)
    y = (unit * weight.reshape(*shape[1:3], 1) + bias.reshape(*shape[1:3], 1)).reshape(x.shape)
    return y if activation is None else {"relu": relu, "relu6": relu6}[activation](y)


def _norm_gradient(
    dy: Array,
    x: Array,
    weight: Array,
    mean: Array,
    var: Array,
    bias: Array | None = None,
    *,
    eps: float,
    activation: str | None = None,
) -> tuple[Array, Array, Array]:
    shape, axes = _pools(x.shape, mean.shape[1] if mean.ndim == 2 else None)
    scale = 1 / np.sqrt(np.expand_dims(var, axes).astype(np.float64) + eps)
    unit = (x.reshape(shape).astype(np.float64) - np.expand_dims(mean, axes)) * scale
    dy = dy.reshape(shape).astype(np.float64)
    if activation is not None and bias is not None:
        y = unit * weight.reshape(*shape[1:3], 1) + bias.reshape(*shape[1:3], 1)
        dy = np.where(passes(y, activation), dy, 0)
    d_unit = dy * weight.reshape(*shape[1:3], 1)
    dx = (d_unit - _average(d_unit, axes) - unit * _average(d_unit * unit, axes)) * scale
    return dx.reshape(x.shape), (dy * unit).sum(axis=(0, 3)).ravel(), dy.sum(axis=(0, 3)).ravel()


def _norm_gradients(ctx: GradContext) -> tuple[Tensor, ...]:
    x, weight, bias = ctx.forward_inputs
    dy, eps = ctx.backward_input, ctx.arguments["eps"]
    if activation := ctx.arguments.get("activation"):
        return norm_gradient.all(dy, x, weight, *ctx.residuals, bias, eps=eps, activation=activation)
    return norm_gradient.all(dy, x, weight, *ctx.residuals, eps=eps)


def _gradient(ctx: GradContext) -> Tensor:
    return ctx.once(_norm_gradients)[ctx.backward_output_index]


def _inference(
    x: Array, weight: Array, bias: Array, mean: Array, var: Array, *, eps: float, activation: str | None = None
) -> Array:
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    scale = weight / np.sqrt(var.astype(np.float64) + eps)
    return clamp((x - mean.astype(np.float64).reshape(shape)) * scale.reshape(shape) + bias.reshape(shape), activation)


def _inference_gradient(ctx: GradContext) -> Tensor:
    x, weight, _, mean, var = ctx.forward_inputs
    dy, eps, index = ctx.backward_input, ctx.arguments["eps"], ctx.backward_output_index
    if activation := ctx.arguments.get("activation"):
        dy = where(passes(batch_norm_inference(*ctx.forward_inputs, eps=eps), activation), dy, 0)
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    deviation = sqrt(var + eps)
    if index == 0:
        return dy * (weight / deviation).reshape(shape)
    others = (0, *range(2, x.ndim))
    if index in (2, 3):
        d_bias = reduction.sum(dy, axis=others)
        return d_bias if index == 2 else -d_bias * weight / deviation
    d_weight = reduction.sum(dy * (x - mean.reshape(shape)), axis=others) / deviation
    return d_weight if index == 1 else -0.5 * d_weight * weight / (var + eps)


def _update(
    running_mean: Array, running_var: Array, mean: Array, var: Array, momentum: Array, *, count: int
) -> tuple[()]:
    if count > 1:
        running_mean[...] = (1 - momentum) * running_mean + momentum * mean
        running_var[...] = (1 - momentum) * running_var + momentum * (count / (count - 1)) * var
    return ()


batch_norm = Primitive(
    "batch_norm",
    rules.batch_norm,
    _normalize,
    _gradient,
    saves=Saves.INPUTS,
    unfused=_normalize_unfused,
    reorders=True,
)
group_norm = Primitive(
    "group_norm",
    rules.group_norm,
    _normalize,
    _gradient,
    saves=Saves.INPUTS,
    unfused=_normalize_unfused,
    reorders=True,
)
norm_gradient = Primitive("channel_norm_gradient", rules.norm_gradient, _norm_gradient)
batch_norm_inference = Primitive(
    "batch_norm_inference",
    rules.batch_norm_inference,
    _inference,
    _inference_gradient,
    saves=Saves.INPUTS,
    reorders=True,
)
update_statistics = Primitive("update_statistics", rules.update_statistics, _update, writes=(0, 1))
