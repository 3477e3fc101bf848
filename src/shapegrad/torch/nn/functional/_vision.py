"""Convolution, pooling, norms and resampling."""

from collections.abc import Sequence
from typing import Any

from shapegrad import ops
from shapegrad.core import tensor as core
from shapegrad.nn import functional as ours
from shapegrad.nn.functional.vision.arguments import Sizes
from shapegrad.torch._calls import retyped
from shapegrad.torch._tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "grid_sample",
    "group_norm",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "local_response_norm",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "rms_norm",
    "unfold",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

adaptive_avg_pool1d = retyped(ours.adaptive_avg_pool1d)
adaptive_avg_pool2d = retyped(ours.adaptive_avg_pool2d)
adaptive_avg_pool3d = retyped(ours.adaptive_avg_pool3d)
adaptive_max_pool1d = retyped(ours.adaptive_max_pool1d)
adaptive_max_pool2d = retyped(ours.adaptive_max_pool2d)
adaptive_max_pool3d = retyped(ours.adaptive_max_pool3d)
affine_grid = retyped(ours.affine_grid)
avg_pool1d = retyped(ours.avg_pool1d)
avg_pool2d = retyped(ours.avg_pool2d)
avg_pool3d = retyped(ours.avg_pool3d)
batch_norm = retyped(ours.batch_norm)
channel_shuffle = retyped(ours.channel_shuffle)
conv1d = retyped(ours.conv1d)
conv2d = retyped(ours.conv2d)
conv3d = retyped(ours.conv3d)
conv_transpose1d = retyped(ours.conv_transpose1d)
conv_transpose2d = retyped(ours.conv_transpose2d)
conv_transpose3d = retyped(ours.conv_transpose3d)
fold = retyped(ours.fold)
grid_sample = retyped(ours.grid_sample)
group_norm = retyped(ours.group_norm)
instance_norm = retyped(ours.instance_norm)
layer_norm = retyped(ours.layer_norm)
local_response_norm = retyped(ours.local_response_norm)
lp_pool1d = retyped(ours.lp_pool1d)
lp_pool2d = retyped(ours.lp_pool2d)
lp_pool3d = retyped(ours.lp_pool3d)
max_pool1d = retyped(ours.max_pool1d)
max_pool2d = retyped(ours.max_pool2d)
max_pool3d = retyped(ours.max_pool3d)
pad = retyped(ours.pad)
pixel_shuffle = retyped(ours.pixel_shuffle)
pixel_unshuffle = retyped(ours.pixel_unshuffle)
rms_norm = retyped(ours.rms_norm)
unfold = retyped(ours.unfold)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    return ours.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _with_every_gradient(
        ours.max_unpool1d(input.detach(), indices, kernel_size, stride, padding, output_size), input, indices, 1
    )


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _with_every_gradient(
        ours.max_unpool2d(input.detach(), indices, kernel_size, stride, padding, output_size), input, indices, 2
    )


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _with_every_gradient(
        ours.max_unpool3d(input.detach(), indices, kernel_size, stride, padding, output_size), input, indices, 3
    )


def _with_every_gradient(image: core.Tensor, input: Tensor, indices: Tensor, rank: int) -> Tensor:
    """Where overlapping windows name one position, PyTorch gives its gradient to them all, and not only to the last."""
    nothing = (input - input.detach()).flatten(-rank)
    return ops.scatter_add(image.flatten(-rank), -1, indices.flatten(-rank), nothing).reshape(image.shape)
