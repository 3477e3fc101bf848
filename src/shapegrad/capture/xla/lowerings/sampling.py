"""Reading an image between its pixels. All taps go into one gather: XLA takes a minute to compile one for each."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from shapegrad.capture.xla.lowerings.images import channels_first, channels_last
from shapegrad.capture.xla.lowerings.table import Array, Call, lowering
from shapegrad.ops.sampling import cubic_weights


def _padded(at: Array, size: int, padding: str, align_corners: bool) -> Array:
    if padding == "reflection":
        edge, span = (0.0, max(size - 1, 1)) if align_corners else (-0.5, size)
        at = edge + span - abs((at - edge) % (2 * span) - span)
    return at if padding == "zeros" else jnp.clip(at, 0, size - 1)


def _taps(
    pixels: Array, size: int, slope: bool, *, taps: int, padding: str, align_corners: bool
) -> tuple[Array, Array]:
    """Return positions and weights, with a new last axis for the taps. With `slope`, the weights are derivatives."""
    if taps == 1:
        return pixels[..., None], jnp.ones_like(pixels)[..., None]
    first = jnp.floor(pixels)
    share, at = pixels - first, first[..., None] + jnp.arange(taps, dtype=pixels.dtype)
    if taps == 2:
        return at, jnp.stack([-jnp.ones_like(share), jnp.ones_like(share)] if slope else [1 - share, share], -1)
    return _padded(at - 1, size, padding, align_corners), jnp.stack(cubic_weights(share, slope), -1)


@lowering("sample")
def _sample(call: Call, image: Array, *pixels: Array, slope_axis: int | None, **reading: Any) -> Array:
    batch, channels, *size = image.shape
    rows = jnp.arange(batch).reshape(batch, *[1] * pixels[0].ndim)
    inside, weights = jnp.ones(rows.shape, bool), jnp.ones(rows.shape, image.dtype)
    for axis, (each, length) in enumerate(zip(pixels, size, strict=True)):
        at, factors = (x[..., None, :] for x in _taps(each, length, axis == slope_axis, **reading))
        within = (at >= 0) & (at < length)
        rows = rows[..., None] * length + jnp.where(within, at, 0).astype("int64")
        corners = rows, inside[..., None] & within, weights[..., None] * factors
        rows, inside, weights = (x.reshape(*x.shape[:-2], math.prod(x.shape[-2:])) for x in corners)
    table = channels_last(image).reshape(batch * math.prod(size), channels)
    return channels_first((jnp.where(inside[..., None], table[rows], 0) * weights[..., None]).sum(-2))


@lowering("spread")
def _spread(call: Call, values: Array, *pixels: Array, size: Sequence[int], **reading: Any) -> Array:
    _, pull_back = jax.vjp(lambda image: _sample(call, image, *pixels, **reading), jnp.zeros(call.shape, values.dtype))
    return pull_back(values)
