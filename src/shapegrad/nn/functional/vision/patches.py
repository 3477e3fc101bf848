"""Between an image and the columns of its sliding windows."""

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.ops.creation import arange, zeros
from shapegrad.ops.gathering import index_add
from shapegrad.ops.patterns import pad
from shapegrad.shapes.errors import ShapeError


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Return (batch, channels * kernel pixels, windows): a column for each window that a convolution would read."""
    if input.ndim not in (3, 4):
        raise ShapeError(f"unfold: the input must be (batch, channels, height, width), not {input.shape}")
    n = input.ndim - 3
    top, left = _pair("unfold", padding, "padding", 0)
    padded = pad(input, [(0, 0)] * (n + 1) + [(top, top), (left, left)])
    positions = _positions("unfold", padded.shape[-2], padded.shape[-1], kernel_size, dilation, stride)
    return padded.flatten(n + 1)[..., positions].flatten(n, n + 1)


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Return (batch, channels, *output_size) from columns as `unfold` gives them. Where windows overlap, they add."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"fold: the input must be (batch, channels * kernel pixels, windows), not {input.shape}")
    height, width = _pair("fold", output_size, "output_size", 1)
    top, left = _pair("fold", padding, "padding", 0)
    rows, columns = height + 2 * top, width + 2 * left
    positions = _positions("fold", rows, columns, kernel_size, dilation, stride)
    *batch, stacked, given = input.shape
    taps, windows = positions.shape
    if stacked % taps != 0 or given != windows:
        raise ShapeError(f"fold: the input must be (batch, channels * {taps}, {windows}), not {input.shape}")
    channels = stacked // taps
    canvas = zeros((*batch, channels, rows * columns), dtype=input.dtype)
    image = index_add(canvas, -1, positions.flatten(), input.reshape(*batch, channels, taps * windows))
    return image.reshape(*batch, channels, rows, columns)[..., top : top + height, left : left + width]


def _positions(op: str, height: int, width: int, kernel_size: Sizes, dilation: Sizes, stride: Sizes) -> Tensor:
    """Return (taps, windows): where in the flattened image each tap of each window falls."""
    kernel = _pair(op, kernel_size, "kernel_size", 1)
    gaps, steps = _pair(op, dilation, "dilation", 1), _pair(op, stride, "stride", 1)
    down = _along(op, height, kernel[0], gaps[0], steps[0])
    across = _along(op, width, kernel[1], gaps[1], steps[1])
    return (down[:, None, :, None] * width + across[None, :, None, :]).flatten(2).flatten(0, 1)


def _along(op: str, size: int, taps: int, gap: int, step: int) -> Tensor:
    room = size - gap * (taps - 1) - 1
    if room < 0:
        raise ShapeError(f"{op}: {taps} taps, {gap} apart, do not fit in a padded size of {size}")
    return arange(taps)[:, None] * gap + arange(room // step + 1)[None] * step


def _pair(op: str, value: Sizes, name: str, least: int) -> tuple[int, int]:
    values = each_axis(value, 2)
    if len(values) != 2 or values[0] < least or values[1] < least:
        raise ShapeError(f"{op}: {name} must be one integer or two, of at least {least}, not {value}")
    return values[0], values[1]
