"""Lowerings of the distances between rows, and of reading an image between its pixels."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.layout import zeros
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import Sizes, View
from shapegrad.backends.native.vision.images import allocate, channels_last

_PADDINGS = ("zeros", "border", "reflection")
_LONGEST_AXIS = 2**24


def _require_floats(*views: View) -> None:
    if {view.dtype for view in views} not in ({"float32"}, {"float64"}) or not all(view.size for view in views):
        raise Unsupported("the kernels take some elements, of float32 or of float64")


def _pairs(kernel: str, program: Builder, results: Results, inputs: Sequence[View], order: int) -> View:
    _require_floats(*inputs)
    result = program.allocate(*results[0])
    batch = result.shape[:-2]
    whole = [program.dense(view.broadcast((*batch, *view.shape[-2:]))) for view in (result, *inputs)]
    program.emit(kernel, [program.reshape(view, (prod(batch), *view.shape[-2:])) for view in whole], [order])
    return result


@lowering("distances")
def _distances(program: Builder, results: Results, *inputs: View, order: int) -> View:
    return _pairs("distances", program, results, inputs, order)


@lowering("distances_gradient")
def _distances_gradient(program: Builder, results: Results, *inputs: View, order: int) -> View:
    return _pairs("distances_gradient", program, results, inputs, order)


def _as_volume(image: View) -> View:
    """Return (batch, depth, height, width, channels)."""
    if any(size > _LONGEST_AXIS for size in image.shape[2:]):
        raise Unsupported("the kernels compare positions as floats")
    moved = image.permute(channels_last(image.ndim))
    return moved if image.ndim == 5 else moved.unsqueeze(1)


def _as_points(program: Builder, values: View) -> View:
    """Return (batch, points, channels), dense."""
    moved = program.dense(values.permute(channels_last(values.ndim)))
    return program.reshape(moved, (values.shape[0], prod(values.shape[2:]), values.shape[1]))


def _emit(
    program: Builder,
    kernel: str,
    operands: Sequence[View],
    pixels: Sequence[View],
    *,
    taps: int,
    padding: str,
    align_corners: bool,
    slope_axis: int | None,
) -> None:
    _require_floats(*operands, *pixels)
    if taps == 4 and len(pixels) == 3:
        raise Unsupported("a cubic volume")
    flat = [program.reshape(program.dense(each), (each.shape[0], prod(each.shape[1:]))) for each in pixels]
    outside = _PADDINGS.index(padding) + (padding == "reflection" and bool(align_corners))
    slope = -1 if slope_axis is None else slope_axis + 3 - len(pixels)
    program.emit(kernel, [*operands, *[None, *flat][-3:]], [taps, outside, slope])


@lowering("sample")
def _sample(program: Builder, results: Results, image: View, *pixels: View, **reading: Any) -> View:
    values, volume = allocate(program, results[0]), _as_volume(image)
    # With the channels adjacent, vectors read them. The copy pays unless most pixels are never read.
    if image.shape[1] > 3 and 8 * values.size > image.size:
        volume = program.dense(volume)
    _emit(program, "sample", [_as_points(program, values), volume], pixels, **reading)
    return values


@lowering("spread")
def _spread(program: Builder, results: Results, values: View, *pixels: View, size: Sizes, **reading: Any) -> View:
    image = zeros(program, *results[0], channels_last(values.ndim))
    _emit(program, "spread", [_as_volume(image), _as_points(program, values)], pixels, **reading)
    return image
