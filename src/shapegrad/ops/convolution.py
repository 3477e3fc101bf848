"""Convolution, its transpose and its weight gradient. Each one's derivatives are the other two, to any order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import reduction
from shapegrad.ops.clamping import clamp, passes
from shapegrad.ops.conversion import conj
from shapegrad.ops.elementwise import where
from shapegrad.shapes.rules import convolution as rules

_Sizes: TypeAlias = tuple[int, ...]
_Padding: TypeAlias = tuple[tuple[int, int], ...]

_GEOMETRY = ("rank", "stride", "padding", "dilation", "groups")


def _by_group(x: Array, groups: int) -> Array:
    """Turn (batch, channels, *image) into (groups, batch, *image, channels / groups), in at least single precision."""
    split = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    return np.moveaxis(split, (1, 2), (0, -1)).astype(np.promote_types(x.dtype, np.float32), copy=False)


def _from_groups(x: Array, bias: Array | None) -> Array:
    merged = np.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], x.shape[0] * x.shape[-1])
    return np.moveaxis(np.ascontiguousarray(merged if bias is None else merged + bias), -1, 1)


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])


def _at(tap: _Sizes) -> Any:
    """Return the index of one kernel position in a weight."""
    return (..., *tap)


def _matrices(weight: Array, groups: int, tap: _Sizes) -> Array:
    """Return the weights of one kernel position, with the first axis split into groups."""
    return np.ascontiguousarray(weight[_at(tap)]).reshape(groups, weight.shape[0] // groups, weight.shape[1])


def _taps(kernel: _Sizes, windows: _Sizes, stride: _Sizes, dilation: _Sizes) -> Iterator[tuple[_Sizes, list[slice]]]:
    """Yield each kernel position, with the pixels of the padded image that it meets."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilation, windows, stride, strict=True)
        yield tap, [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, count, step in axes]


def _conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    rank: int,
    stride: _Sizes,
    padding: _Padding,
    dilation: _Sizes,
    groups: int,
    activation: str | None = None,
) -> Array:
    padded = np.pad(_by_group(x, groups), ((0, 0), (0, 0), *padding, (0, 0)))
    axes = zip(padded.shape[2:-1], weight.shape[2:], stride, dilation, strict=True)
    windows = tuple((size - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap in axes)
    y = np.zeros((groups, x.shape[0], *windows, weight.shape[0] // groups), padded.dtype)
    for tap, pixels in _taps(weight.shape[2:], windows, stride, dilation):
        y += (_rows(padded[:, :, *pixels]) @ _matrices(weight, groups, tap).mT).reshape(y.shape)
    return clamp(_from_groups(y, bias), activation)


def _conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    rank: int,
    stride: _Sizes,
    padding: _Padding,
    dilation: _Sizes,
    groups: int,
    output_padding: _Sizes,
) -> Array:
    rows = _rows(_by_group(x, groups))
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, output_padding, strict=True)
    image = [(count - 1) * step + gap * (taps - 1) + 1 + extra for count, taps, step, gap, extra in axes]
    padded = np.zeros((groups, x.shape[0], *image, weight.shape[1]), rows.dtype)
    for tap, pixels in _taps(weight.shape[2:], x.shape[2:], stride, dilation):
        met = padded[:, :, *pixels]
        met += (rows @ _matrices(weight, groups, tap)).reshape(met.shape)
    inside = [slice(before, size - after) for size, (before, after) in zip(image, padding, strict=True)]
    return _from_groups(padded[:, :, *inside], bias)


def _conv_weight_gradient(
    x: Array, dy: Array, *, rank: int, stride: _Sizes, padding: _Padding, dilation: _Sizes, groups: int, kernel: _Sizes
) -> tuple[Array, Array]:
    padded = np.pad(_by_group(x, groups), ((0, 0), (0, 0), *padding, (0, 0)))
    rows = _rows(_by_group(dy, groups))
    weight = np.empty((dy.shape[1], x.shape[1] // groups, *kernel), rows.dtype)
    for tap, pixels in _taps(kernel, dy.shape[2:], stride, dilation):
        weight[_at(tap)] = (rows.mT @ _rows(padded[:, :, *pixels])).reshape(weight.shape[:2])
    return weight, rows.sum(axis=1, dtype=np.promote_types(rows.dtype, np.float64)).reshape(dy.shape[1])


def _geometry(ctx: GradContext) -> dict[str, Any]:
    return {name: ctx.arguments[name] for name in _GEOMETRY}


def _gather(x: Tensor, weight: Tensor, windows: Sequence[int], geometry: dict[str, Any]) -> Tensor:
    """Return the first `windows` of a convolution. With dilation, `output_padding` can make room for more."""
    y = conv(x, weight, **geometry)
    return y if y.shape[2:] == windows else y[:, :, *(slice(count) for count in windows)]


def _scatter(dy: Tensor, weight: Tensor, image: Sequence[int], geometry: dict[str, Any]) -> Tensor:
    """Return the transposed convolution whose spatial sizes are `image`."""
    axes = zip(
        image,
        geometry["padding"],
        dy.shape[2:],
        geometry["stride"],
        weight.shape[2:],
        geometry["dilation"],
        strict=True,
    )
    unread = tuple(
        size + sum(margins) - (count - 1) * step - gap * (taps - 1) - 1
        for size, margins, count, step, taps, gap in axes
    )
    return conv_transpose(dy, weight, output_padding=unread, **geometry)


def _channel_sums(dy: Tensor) -> Tensor:
    return reduction.sum(dy, axis=(0, *range(2, dy.ndim)))


def _conv_gradients(ctx: GradContext) -> tuple[Tensor | None, ...]:
    x, weight = ctx.forward_inputs[:2]
    geometry = _geometry(ctx)
    dy = ctx.backward_input
    if activation := ctx.arguments.get("activation"):
        # Only a captured graph fuses an activation, and it brings its own backward: keeping the output would be waste.
        dy = where(passes(conv(*ctx.forward_inputs, **geometry), activation), dy, 0)
    dx = _scatter(dy, conj(weight), x.shape[2:], geometry) if ctx.needs_gradient[0] else None
    dw = db = None
    if ctx.needs_gradient[1]:
        dw, db = conv_weight_gradient.all(conj(x), dy, kernel=weight.shape[2:], **geometry)
    # The bias gradient that comes free with the weight's is a constant, which a higher order cannot use.
    if any(ctx.needs_gradient[2:]) and (db is None or dy.requires_grad):
        db = _channel_sums(dy)
    return dx, dw, db


def _conv_gradient(ctx: GradContext) -> Tensor:
    gradient = ctx.once(_conv_gradients)[ctx.backward_output_index]
    assert gradient is not None
    return gradient


def _conv_transpose_gradient(ctx: GradContext) -> Tensor:
    x, weight = ctx.forward_inputs[:2]
    if ctx.backward_output_index == 0:
        return _gather(ctx.backward_input, conj(weight), x.shape[2:], _geometry(ctx))
    if ctx.backward_output_index == 1:
        return conv_weight_gradient(ctx.backward_input, conj(x), kernel=weight.shape[2:], **_geometry(ctx))
    return _channel_sums(ctx.backward_input)


def _conv_weight_second_gradient(ctx: GradContext) -> Tensor:
    x, dy = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        return _scatter(conj(dy), ctx.backward_input, x.shape[2:], _geometry(ctx))
    return _gather(conj(x), ctx.backward_input, dy.shape[2:], _geometry(ctx))


def _flops(windows: tuple[int, ...], weight: tuple[int, ...]) -> int:
    return 2 * math.prod(windows) * math.prod(weight[1:])


conv = Primitive(
    "conv",
    rules.conv,
    _conv,
    _conv_gradient,
    saves=Saves.INPUTS,
    flops=lambda inputs, outputs, **_: _flops(outputs[0], inputs[1]),
    reorders=True,
)
conv_transpose = Primitive(
    "conv_transpose",
    rules.conv_transpose,
    _conv_transpose,
    _conv_transpose_gradient,
    saves=Saves.INPUTS,
    flops=lambda inputs, outputs, **_: _flops(inputs[0], inputs[1]),
    reorders=True,
)
conv_weight_gradient = Primitive(
    "conv_weight_gradient",
    rules.conv_weight_gradient,
    _conv_weight_gradient,
    _conv_weight_second_gradient,
    saves=Saves.INPUTS,
    flops=lambda inputs, outputs, **_: _flops(inputs[1], outputs[0]),
)
