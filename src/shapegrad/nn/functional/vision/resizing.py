"""Changing an image's resolution, by interpolation or by trading channels for pixels."""

from collections.abc import Sequence

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.ops import pooling
from shapegrad.shapes.errors import ShapeError


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Return (batch, channels, *size), where the size is given, or is the input's times `scale_factor`, rounded down.

    `mode` is `"nearest"`, `"nearest-exact"` or `"area"` for any input, `"linear"` for one spatial axis, `"bilinear"` or
    `"bicubic"` for two, and `"trilinear"` for three. `align_corners` lines up the centres of the corner pixels,
    instead of their outer edges. `antialias` widens the bilinear or bicubic filter when shrinking, as Pillow does.
    """
    rank = input.ndim - 2
    return pooling.interpolate(
        input,
        size=None if size is None else each_axis(size, rank),
        scale_factor=None if scale_factor is None else each_axis(scale_factor, rank),
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=bool(recompute_scale_factor),
        antialias=antialias,
    )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Return (..., c, h * r, w * r) from (..., c * r * r, h, w), where r is the factor."""
    r = upscale_factor
    _require_image("pixel_shuffle", input, r)
    *batch, stacked, height, width = input.shape
    if stacked % (r * r) != 0:
        raise ShapeError(f"pixel_shuffle: {stacked} channels are no multiple of {r} * {r}")
    channels, n = stacked // (r * r), len(batch)
    blocks = input.reshape(*batch, channels, r, r, height, width)
    spread = blocks.permute(*range(n), n, n + 3, n + 1, n + 4, n + 2)
    return spread.clone().reshape(*batch, channels, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Return (..., c * r * r, h, w) from (..., c, h * r, w * r), where r is the factor."""
    r = downscale_factor
    _require_image("pixel_unshuffle", input, r)
    *batch, channels, height, width = input.shape
    if height % r != 0 or width % r != 0:
        raise ShapeError(f"pixel_unshuffle: the height {height} and the width {width} must be multiples of {r}")
    n = len(batch)
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r)
    stacked = blocks.permute(*range(n), n, n + 2, n + 4, n + 1, n + 3)
    return stacked.clone().reshape(*batch, channels * r * r, height // r, width // r)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Return (batch, channels, ...) with the channels of `groups` equal groups interleaved."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups != 0:
        raise ShapeError(f"channel_shuffle: {input.shape} is not (batch, channels, ...) in {groups} groups")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).clone().flatten(1, 2)


def _require_image(op: str, x: Tensor, factor: int) -> None:
    if x.ndim < 3:
        raise ShapeError(f"{op}: the input must be (..., channels, height, width), not {x.shape}")
    if factor < 1:
        raise ValueError(f"{op}: the factor must be at least 1, not {factor}")
