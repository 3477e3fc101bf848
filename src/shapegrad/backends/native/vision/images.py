"""Between a tensor's axes, (batch, channels, ...), and the kernels', (batch, height, width, channels)."""

from collections.abc import Sequence

import numpy as np

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Result, all_real
from shapegrad.backends.native.view import View

MAX_GEOMETRY = 2**30
"""`SG_MAX_GEOMETRY` in csrc/vision/image.h."""


def require_images(*values: View | Result | None) -> None:
    """Leave to NumPy what is of another dtype, is empty or huge, or has three spatial axes."""
    shapes = [value.shape for value in values if value is not None]
    if not all_real(*values) or any(
        len(shape) > 4 or not all(0 < size < MAX_GEOMETRY for size in shape) for shape in shapes
    ):
        raise Unsupported("the kernels take float32 or float64 images with one or two spatial axes")


def as_image(x: View) -> View:
    """`x` as (batch, height, width, channels), whatever its layout. A signal is an image of one row."""
    return (x.unsqueeze(2) if x.ndim == 3 else x).permute((0, 2, 3, 1))


def adjacent_channels(program: Builder, image: View) -> View:
    """`image`, copied if its last axis is not the innermost in memory."""
    return image if image.shape[-1] == 1 or image.strides[-1] == 1 else program.duplicate(image)


def channels_last(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


def allocate(program: Builder, result: Result) -> View:
    """Channels-last memory for a result, with the tensor's axes."""
    return program.allocate(result.shape, result.dtype, channels_last(len(result.shape)))


def zero(program: Builder) -> View:
    return program.constant(np.zeros((), program.precision))


def pad(program: Builder, image: View, margins: Sequence[tuple[int, int]]) -> View:
    """`image` with zeros before and after its rows and its columns."""
    if not any(before or after for before, after in margins):
        return image
    batch, height, width, channels = image.shape
    (top, bottom), (left, right) = margins
    shape = (batch, top + height + bottom, left + width + right, channels)
    if channels < 8 and image.is_dense((0, 3, 1, 2)):
        # A few colour planes are as fast to read as they lie.
        padded = program.allocate(shape, order=(0, 3, 1, 2))
        planes = [program.reshape(view.permute((0, 3, 1, 2)), (-1, *view.shape[1:3])) for view in (padded, image)]
        program.emit("pad_planes", planes, (top, left))
    else:
        padded = program.allocate(shape)
        planes = [program.reshape(view, (*view.shape[:2], -1)) for view in (padded, program.dense(image))]
        program.emit("pad_planes", planes, (top, left * channels))
    return padded
