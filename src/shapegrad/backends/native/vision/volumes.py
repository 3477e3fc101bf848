"""Ops over three spatial axes. All but max pooling are made of the lowerings for two, with depth folded away."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from shapegrad.backends.axis_maps import AxisMap, Maps
from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.chain import Term, evaluate
from shapegrad.backends.native.layout import zeros
from shapegrad.backends.native.registry import Results, all_real, lower
from shapegrad.backends.native.view import Sizes, View
from shapegrad.backends.native.vision.images import allocate, channels_last
from shapegrad.formulas.numbers import symbolic_in
from shapegrad.shapes.spec import Spec

_Geometry = dict[str, Any]


def _require_volumes(results: Results, *inputs: View) -> None:
    shapes = [results[0].shape, *(each.shape for each in inputs)]
    if symbolic_in([shape[2:] for shape in shapes]) or not all_real(results[0], *inputs):
        raise Unsupported("volumes must be of fixed sizes, and float32 or float64")
    if not all(prod(shape) > 0 and prod(shape[2:]) < 2**31 for shape in shapes):
        raise Unsupported("an empty or huge volume")


def _flat(program: Builder, name: str, shapes: Sequence[Sizes], *inputs: View, **arguments: Any) -> tuple[View, ...]:
    views = lower(program, name, [Spec(shape, inputs[0].dtype) for shape in shapes], inputs, arguments)
    if views is None:
        raise Unsupported(f"{name} of the slices")
    return views


def _slices(program: Builder, x: View) -> View:
    """(batch, channels, depth, height, width) as (batch * depth, channels, height, width)."""
    moved = x.permute(channels_last(5))
    return program.reshape(moved, (x.shape[0] * x.shape[2], *moved.shape[2:])).permute((0, 3, 1, 2))


def _volume(program: Builder, slices: View, shape: Sizes) -> View:
    return program.reshape(slices.permute(channels_last(4)), (shape[0], *shape[2:], shape[1])).permute((0, 4, 1, 2, 3))


def resample(program: Builder, results: Results, x: View, axes: Maps) -> View:
    _require_volumes(results, x)
    batch, channels, depth, height, width = shape = results[0].shape
    area = height * width
    (slices,) = _flat(
        program, "resample", [(batch * x.shape[2], channels, height, width)], _slices(program, x), axes=axes[1:]
    )
    # Along the depth, a whole slice counts as the channels of one pixel.
    rows = program.reshape(slices.permute(channels_last(4)), (batch, x.shape[2], area * channels)).mT
    (y,) = _flat(program, "resample", [(batch, area * channels, depth)], rows, axes=axes[:1])
    return program.reshape(y.mT, (batch, *shape[2:], channels)).permute((0, 4, 1, 2, 3))


def _planes(program: Builder, x: View, shape: Sequence[int]) -> View:
    return program.reshape(program.dense(x), (x.shape[0] * x.shape[1], *shape))


def maximum(program: Builder, results: Results, x: View, axes: Sequence[AxisMap]) -> tuple[View, View]:
    _require_volumes(results, x)
    y, positions = (program.allocate(*result) for result in results)
    tables = np.concatenate([part for axis in axes for part in axis.taps()[:2]])
    program.emit(
        "max_pool_volume", [_planes(program, each, each.shape[2:]) for each in (y, positions, x)], tables.tolist()
    )
    return y, positions


def maximum_gradient(program: Builder, results: Results, dy: View, positions: View) -> View:
    _require_volumes(results, dy)
    dx = program.allocate(*results[0])
    operands = [_planes(program, each, [prod(each.shape[2:])]) for each in (dx, positions, dy)]
    program.emit("max_pool_volume_gradient", operands)
    return dx


def _in_plane(geometry: _Geometry) -> _Geometry:
    return {name: each[1:] if isinstance(each, tuple) else each for name, each in geometry.items()} | {"rank": 2}


def _reached(deep: View, tap: int, count: int, geometry: _Geometry) -> tuple[View, int, int]:
    """Return the slices of `deep` that one tap of `count` windows falls in, and the range of those windows."""
    stride, shift = geometry["stride"][0], tap * geometry["dilation"][0] - geometry["padding"][0][0]
    first, end = max(-(shift // stride), 0), min(-((shift - deep.shape[2]) // stride), count)
    if first >= end:
        return deep.slice(2, 0, 0), 0, 0
    return deep.slice(2, first * stride + shift, (end - 1) * stride + shift + 1, stride), first, end


def _stacked(program: Builder, x: View, taps: int, count: int, geometry: _Geometry) -> View:
    """Return (batch * count, channels * taps, height, width): the slices that each window reads, as its channels."""
    batch, channels, _, *image = x.shape
    stack = zeros(program, (batch, channels, count, taps, *image), x.dtype, (0, 2, 1, 3, 4, 5))
    x = program.dense(x)
    for tap in range(taps):
        source, first, end = _reached(x, tap, count, geometry)
        program.copy(stack.select(3, tap).slice(2, first, end), source)
    return program.reshape(stack.swap(1, 2), (batch * count, channels * taps, *image))


def _with_taps_as_channels(program: Builder, weight: View) -> View:
    return program.reshape(weight, (weight.shape[0], weight.shape[1] * weight.shape[2], *weight.shape[3:]))


def convolution(program: Builder, results: Results, x: View, weight: View, *parameters: View, **geometry: Any) -> View:
    _require_volumes(results, x, weight)
    batch, outputs, depth, *image = results[0].shape
    inputs = _stacked(program, x, weight.shape[2], depth, geometry), _with_taps_as_channels(program, weight)
    (y,) = _flat(program, "conv", [(batch * depth, outputs, *image)], *inputs, *parameters, **_in_plane(geometry))
    return _volume(program, y, results[0].shape)


def weight_gradient(program: Builder, results: Results, x: View, dy: View, **geometry: Any) -> tuple[View, View]:
    _require_volumes(results, x, dy)
    outputs, channels, taps, *kernel = results[0].shape
    shapes = [(outputs, channels * taps, *kernel), (outputs,)]
    inputs = _stacked(program, x, taps, dy.shape[2], geometry), _slices(program, dy)
    dw, db = _flat(program, "conv_weight_gradient", shapes, *inputs, **_in_plane(geometry))
    return program.reshape(dw, results[0].shape), db


def transpose(program: Builder, results: Results, x: View, weight: View, bias: View | None, **geometry: Any) -> View:
    """Each tap's slices are transposed in the plane, and added where they fall."""
    _require_volumes(results, x, weight, *filter(None, [bias]))
    y, count = allocate(program, results[0]), x.shape[2]
    batch, outputs, _, *image = y.shape
    program.copy(y, zeros(program, (), y.dtype) if bias is None else bias.unsqueeze(1).unsqueeze(1).unsqueeze(1))
    slices, shape = _slices(program, x), (batch * count, outputs, *image)
    for tap in range(weight.shape[2]):
        target, first, end = _reached(y, tap, count, geometry)
        if first < end:
            (part,) = _flat(program, "conv_transpose", [shape], slices, weight.select(2, tap), **_in_plane(geometry))
            part = _volume(program, part, (batch, outputs, count, *image)).slice(2, first, end)
            evaluate(program, target.shape, [Term("add", (target, part), y.dtype)], [target])
    return y
