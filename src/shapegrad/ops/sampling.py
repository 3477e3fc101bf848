"""Reading an image or a volume between its pixels. Coordinates count pixels, and there is one tensor for each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from shapegrad.backends.axis_maps import CUBIC_SLOPE
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import arange, zeros
from shapegrad.ops.elementwise import abs, where
from shapegrad.ops.fusing import by_definition, fused
from shapegrad.ops.gathering import index_add
from shapegrad.ops.manipulation import moveaxis
from shapegrad.ops.rounding import floor
from shapegrad.shapes.rules import geometry as rules

_Tap = tuple[Tensor, Any]
"""A whole-numbered position along one axis, and its weight."""


@fused
def _mirrored(pixels: Tensor, edge: float, span: int) -> Tensor:
    return edge + span - abs((pixels - edge) % (2 * span) - span)


@fused
def _bordered(pixels: Tensor, last: int) -> Tensor:
    return where(pixels <= 0, 0, where(pixels >= last, last, pixels))


def padded(pixels: Tensor, size: int, padding: str, align_corners: bool) -> Tensor:
    """Return where each coordinate is read, if outside the image are its "border" or its "reflection"."""
    if padding == "reflection":
        pixels = _mirrored(pixels, 0.0, max(size - 1, 1)) if align_corners else _mirrored(pixels, -0.5, size)
    return pixels if padding == "zeros" else _bordered(pixels, size - 1)


def _near(distance: Tensor, slope: bool) -> Tensor:
    if slope:
        return (3 * (CUBIC_SLOPE + 2) * distance - 2 * (CUBIC_SLOPE + 3)) * distance
    return ((CUBIC_SLOPE + 2) * distance - (CUBIC_SLOPE + 3)) * distance * distance + 1


def _far(distance: Tensor, slope: bool) -> Tensor:
    return CUBIC_SLOPE * (
        (3 * distance - 10) * distance + 8 if slope else ((distance - 5) * distance + 8) * distance - 4
    )


def cubic_weights(share: Tensor, slope: bool) -> tuple[Tensor, ...]:
    """Return those of the four pixels around a point that lies `share` of the way from the second to the third."""
    sign = -1 if slope else 1
    return _far(1 + share, slope), _near(share, slope), sign * _near(1 - share, slope), sign * _far(2 - share, slope)


def _taps(pixels: Tensor, size: int, slope: bool, *, taps: int, padding: str, align_corners: bool) -> list[_Tap]:
    """With `slope`, the weights are their derivatives."""
    if taps == 1:
        return [(pixels, 1)]
    first = floor(pixels.detach())
    share = pixels - first
    if taps == 2:
        return [(first, -1), (first + 1, 1)] if slope else [(first, 1 - share), (first + 1, share)]
    weights = cubic_weights(share, slope)
    return [(padded(first + (at - 1), size, padding, align_corners), weight) for at, weight in enumerate(weights)]


def _corners(
    size: Sequence[int], pixels: Sequence[Tensor], *, slope_axis: int | None, **reading: Any
) -> Iterator[tuple[Tensor, Tensor, Any]]:
    """For each pixel around the points, yield its row among the batch's, whether it is in the image, and its weight."""
    axes = [_taps(each, size[axis], axis == slope_axis, **reading) for axis, each in enumerate(pixels)]
    samples = arange(pixels[0].shape[0]).reshape(pixels[0].shape[0], *(1,) * (pixels[0].ndim - 1))
    for corner in itertools.product(*axes):
        rows, weight = samples, math.prod([weight for _, weight in corner])
        inside: Any = True
        for length, (at, _) in zip(size, corner, strict=True):
            within = (at >= 0) & (at < length)
            rows, inside = rows * length + where(within, at, 0).astype("int64"), within & inside
        yield rows, inside[..., None], weight[..., None] if isinstance(weight, Tensor) else weight


def _sample(image: Tensor, *pixels: Tensor, **reading: Any) -> Tensor:
    table = moveaxis(image, 1, -1).flatten(0, -2)
    corners = _corners(image.shape[2:], pixels, **reading)
    first, *others = (where(inside, table[rows], 0) * weight for rows, inside, weight in corners)
    return moveaxis(sum(others, first), -1, 1)


def _spread(values: Tensor, *pixels: Tensor, size: tuple[int, ...], **reading: Any) -> Tensor:
    (batch, channels), values = values.shape[:2], moveaxis(values, 1, -1)
    table = zeros((batch * math.prod(size), channels), dtype=values.dtype)
    for rows, inside, weight in _corners(size, pixels, **reading):
        table = index_add(table, 0, rows.flatten(), where(inside, values * weight, 0).flatten(0, -2))
    return moveaxis(table.reshape(batch, *size, channels), -1, 1)


def _sample_gradient(ctx: GradContext) -> Tensor:
    image, *pixels = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        return _SPREAD(ctx.backward_input, *pixels, size=tuple(image.shape[2:]), **ctx.arguments)
    slopes = _SAMPLE(image, *pixels, **{**ctx.arguments, "slope_axis": ctx.backward_output_index - 1})
    return (slopes * ctx.backward_input).sum(1)


_SAMPLE = Primitive(
    "sample", rules.sample, by_definition(_sample), _sample_gradient, saves=Saves.INPUTS, unfused=_sample, reorders=True
)
_SPREAD = Primitive("spread", rules.spread, by_definition(_spread), unfused=_spread, reorders=True)


def sample(image: Tensor, pixels: Sequence[Tensor], taps: int, padding: str, align_corners: bool) -> Tensor:
    """Return (batch, channels, ...) from coordinates that are each (batch, ...), with zeros outside the image.

    Along each axis, 1 tap reads at whole numbers, 2 interpolate linearly, and 4 cubically. Only those 4 are `padded`.
    """
    return _SAMPLE(image, *pixels, taps=taps, padding=padding, align_corners=align_corners, slope_axis=None)
