"""Pooling and interpolation. All but the maximum are linear, and separate into one sparse matrix for each axis."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shapegrad.backends import axis_maps
from shapegrad.backends.axis_maps import AxisMap, Maps
from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.clamping import clamp, passes
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import where
from shapegrad.ops.gathering import take_along_axis
from shapegrad.ops.manipulation import broadcast_to
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import pooling as rules
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec

NOWHERE = -1
"""The position of a maximum that passes no gradient on: an activation clamped it, or its window held only padding."""


def _rounds(axis: AxisMap) -> Iterator[tuple[Array, Array, Array]]:
    """Yield outputs, inputs and weights: first each output's first tap, then each one's second, and so on."""
    starts, positions, weights = axis.taps()
    counts = np.diff(starts)
    for tap in range(counts.max()):
        outputs = np.flatnonzero(counts > tap)
        yield outputs, positions[starts[outputs] + tap], weights[starts[outputs] + tap]


def _resample(x: Array, *, axes: Maps) -> Array:
    for index, axis in enumerate(axes, 2):
        source = np.moveaxis(x, index, 0)
        if axis.kind == "nearest" and not axis.transposed:
            total = source[axis.taps().positions]
        else:
            total = np.zeros((axis.outputs, *source.shape[1:]), np.float64)
            for outputs, inputs, weights in _rounds(axis):
                total[outputs] += source[inputs] * weights.reshape(-1, *[1] * (x.ndim - 1))
        x = np.moveaxis(total, 0, index)
    return np.ascontiguousarray(x)


def _maximum(x: Array, *, axes: Maps, activation: str | None = None) -> tuple[Array, Array]:
    """Taking the last axis first leaves a tie to the earliest pixel in reading order, as PyTorch does."""
    pixels = math.prod(x.shape[2:])
    if pixels > np.iinfo(np.int32).max:
        raise ShapeError(f"max_pool: one image has {pixels} pixels, and the limit is 2**31 - 1")
    lowest = -np.inf if kind_of(x.dtype) == "f" else np.iinfo(x.dtype).min
    at = np.broadcast_to(np.arange(pixels, dtype=np.int32).reshape(x.shape[2:]), x.shape)
    for index, axis in reversed(list(enumerate(axes, 2))):
        x, at = np.moveaxis(x, index, 0), np.moveaxis(at, index, 0)
        best = np.full((axis.outputs, *x.shape[1:]), lowest, x.dtype)
        best_at = np.full(best.shape, NOWHERE, np.int32)
        for outputs, inputs, _ in _rounds(axis):
            wins = (x[inputs] > best[outputs]) | np.isnan(x[inputs]) | (best_at[outputs] == NOWHERE)
            best[outputs] = np.where(wins, x[inputs], best[outputs])
            best_at[outputs] = np.where(wins, at[inputs], best_at[outputs])
        x, at = np.moveaxis(best, 0, index), np.moveaxis(best_at, 0, index)
    x = np.ascontiguousarray(x)
    if activation is None:
        return x, at
    return clamp(x, activation), np.where(passes(x, activation), at, NOWHERE)


def _route(dy: Array, positions: Array, *, axes: Maps) -> Array:
    image = [axis.outputs for axis in axes]
    planes = np.arange(dy.shape[0] * dy.shape[1]).reshape(*dy.shape[:2], *[1] * len(axes))
    found = positions != NOWHERE
    targets = (planes * math.prod(image) + positions)[found]
    return np.bincount(targets, dy[found], planes.size * math.prod(image)).reshape(*dy.shape[:2], *image)


def _unpool(x: Array, positions: Array, **arguments: Any) -> Array:
    spec = Spec(x.shape, x.dtype.name)
    image: Any = rules.max_unpool(Solver(), spec, Spec(x.shape, "int64"), **arguments).shape[2:]
    pixels, rows = math.prod(image), (*x.shape[:2], math.prod(x.shape[2:]))
    if (stray := positions[(positions < 0) | (positions >= pixels)]).size:
        raise IndexError(
            f"max_unpool: index {stray[0]} is out of range for an output of size {image}; pass output_size"
        )
    result = np.zeros((*x.shape[:2], pixels), x.dtype)
    # The copies are in reading order, which decides between values for one position.
    np.put_along_axis(result, positions.reshape(rows).copy(), x.reshape(rows).copy(), axis=2)
    return result.reshape(*x.shape[:2], *image)


def _forward(kernel: Callable[..., Any], rule: Callable[..., Any], maps: Callable[..., Maps]) -> Callable[..., Any]:
    """Return the forward that runs `kernel` on the maps from the input's sizes to those that `rule` gives."""

    def forward(x: Array, activation: str | None = None, **arguments: Any) -> Any:
        result = rule(Solver(), Spec(x.shape, x.dtype.name), **arguments)
        shape = (result if isinstance(result, Spec) else result[0]).shape
        axes = maps(x.shape[2:], shape[2:], **arguments)
        return kernel(x, axes=axes) if activation is None else kernel(x, axes=axes, activation=activation)

    return forward


def _gradient(backward: Primitive, maps: Callable[..., Maps]) -> Callable[[GradContext], Tensor]:
    """Return the gradient that runs `backward` on the transposed maps."""

    def gradient(ctx: GradContext) -> Tensor:
        axes = maps(ctx.forward_inputs[0].shape[2:], ctx.backward_input.shape[2:], **ctx.arguments)
        return backward(ctx.backward_input, *ctx.residuals, axes=axis_maps.transposed(axes))

    return gradient


def _resample_gradient(ctx: GradContext) -> Tensor:
    return resample(ctx.backward_input, axes=axis_maps.transposed(ctx.arguments["axes"]))


def _route_gradient(ctx: GradContext) -> Tensor:
    positions = ctx.forward_inputs[1]
    found = positions != NOWHERE
    picked = take_along_axis(ctx.backward_input.flatten(2), where(found, positions, 0).flatten(2), axis=2)
    return where(found, picked.reshape(positions.shape), 0)


def _unpool_gradient(ctx: GradContext) -> Tensor:
    """Overlapping windows may name one position twice. Only the last of them is in the result."""
    x, positions = ctx.forward_inputs
    order, flat = arange(math.prod(x.shape[2:])), positions.flatten(2)
    writers = max_unpool(broadcast_to(order.reshape(x.shape[2:]), x.shape), positions, **ctx.arguments)
    is_last = take_along_axis(writers.flatten(2), flat, axis=2) == order
    return where(is_last, take_along_axis(ctx.backward_input.flatten(2), flat, axis=2), 0).reshape(x.shape)


max_unpool = Primitive("max_unpool", rules.max_unpool, _unpool, _unpool_gradient, saves=Saves.INPUTS, may_raise=True)
resample = Primitive("resample", rules.resample, _resample, _resample_gradient, saves=Saves.SHAPES)
max_pool_gradient = Primitive("max_pool_gradient", rules.max_pool_gradient, _route, _route_gradient, saves=Saves.INPUTS)

max_pool = Primitive(
    "max_pool",
    rules.max_pool,
    _forward(_maximum, rules.max_pool, axis_maps.max_pool_maps),
    _gradient(max_pool_gradient, axis_maps.max_pool_maps),
    saves=Saves.SHAPES,
    reorders=True,
)
adaptive_max_pool = Primitive(
    "adaptive_max_pool",
    rules.adaptive_max_pool,
    _forward(_maximum, rules.adaptive_max_pool, axis_maps.adaptive_maps),
    _gradient(max_pool_gradient, axis_maps.adaptive_maps),
    saves=Saves.SHAPES,
    reorders=True,
)
avg_pool = Primitive(
    "avg_pool",
    rules.avg_pool,
    _forward(_resample, rules.avg_pool, axis_maps.avg_pool_maps),
    _gradient(resample, axis_maps.avg_pool_maps),
    saves=Saves.SHAPES,
    reorders=True,
)
adaptive_avg_pool = Primitive(
    "adaptive_avg_pool",
    rules.adaptive_avg_pool,
    _forward(_resample, rules.adaptive_avg_pool, axis_maps.adaptive_maps),
    _gradient(resample, axis_maps.adaptive_maps),
    saves=Saves.SHAPES,
    reorders=True,
)
interpolate = Primitive(
    "interpolate",
    rules.interpolate,
    _forward(_resample, rules.interpolate, axis_maps.interpolate_maps),
    _gradient(resample, axis_maps.interpolate_maps),
    saves=Saves.SHAPES,
    reorders=True,
)
