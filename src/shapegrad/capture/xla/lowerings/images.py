"""Convolution. XLA's kernels want the channels last, and it cancels the transposes between neighbours."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.activations import activated
from shapegrad.capture.xla.lowerings.table import Array, Call, lowering, widened

_Sizes = Sequence[int]
_Padding = Sequence[tuple[int, int]]


def channels_last(x: Array) -> Array:
    return jnp.moveaxis(x, 1, -1)


def channels_first(x: Array) -> Array:
    return jnp.moveaxis(x, -1, 1)


def _taps_first(weight: Array) -> Array:
    """Turn (outputs, inputs, *kernel) into (*kernel, inputs, outputs)."""
    return weight.transpose(*range(2, weight.ndim), 1, 0)


def _convolve(
    x: Array,
    weight: Array,
    *,
    rank: int,
    stride: _Sizes,
    padding: _Padding,
    dilation: _Sizes,
    groups: int,
    spread: _Sizes | None = None,
) -> Array:
    image = "DHW"[-rank:]
    letters = f"N{image}C", f"{image}IO", f"N{image}C"
    wide = widened(x).dtype
    return lax.conv_general_dilated(
        x, weight, stride, padding, spread, dilation, letters, groups, preferred_element_type=wide
    )


@lowering("conv", takes_narrow=True)
def _conv(
    call: Call, x: Array, weight: Array, bias: Array = None, *, activation: str | None = None, **geometry: Any
) -> Array:
    y = _convolve(channels_last(x), _taps_first(weight), **geometry)
    return channels_first(activated(y if bias is None else y + bias, activation))


@lowering("conv_transpose", takes_narrow=True)
def _conv_transpose(
    call: Call,
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    rank: int,
    stride: _Sizes,
    padding: _Padding,
    dilation: _Sizes,
    groups: int,
    output_padding: _Sizes,
) -> Array:
    inputs, outputs, *kernel = weight.shape
    swapped = weight.reshape(groups, inputs // groups, outputs, *kernel).swapaxes(1, 2)
    flipped = jnp.flip(_taps_first(swapped.reshape(groups * outputs, inputs // groups, *kernel)), tuple(range(rank)))
    margins = [
        (gap * (taps - 1) - before, gap * (taps - 1) - after + extra)
        for taps, gap, (before, after), extra in zip(kernel, dilation, padding, output_padding, strict=True)
    ]
    geometry: dict[str, Any] = {"rank": rank, "stride": (1,) * rank, "dilation": dilation, "groups": groups}
    y = _convolve(channels_last(x), flipped, padding=margins, spread=stride, **geometry)
    return channels_first(y if bias is None else y + bias)


@lowering("conv_weight_gradient")
def _conv_weight_gradient(call: Call, x: Array, dy: Array, *, kernel: _Sizes, **geometry: Any) -> tuple[Array, Array]:
    x, dy = channels_last(x), channels_last(dy)
    windows = tuple(map(slice, dy.shape))  # With dilation, a transposed convolution's result has room for more.
    weight = _taps_first(jnp.zeros(call.shape, x.dtype))
    (gradient,) = jax.linear_transpose(lambda weight: _convolve(x, weight, **geometry)[windows], weight)(dy)
    return gradient.transpose(-1, -2, *range(len(kernel))), dy.sum(tuple(range(dy.ndim - 1)))
