"""Pooling. An input without its batch axis gives a result without one."""

from collections.abc import Sequence
from typing import TypeAlias

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.ops import pooling

OutputSize: TypeAlias = int | Sequence[int | None]


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Return each window's maximum: (batch, channels, new_length).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient.
    """
    return _max_pool(input, 1, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Return each window's maximum: (batch, channels, new_height, new_width).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient.
    """
    return _max_pool(input, 2, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Return each window's maximum: (batch, channels, new_depth, new_height, new_width).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient.
    """
    return _max_pool(input, 3, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return each window's mean: (batch, channels, new_length). The stride is the kernel's size unless given."""
    return _avg_pool(input, 1, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return each window's mean: (batch, channels, new_height, new_width).

    The stride is the kernel's size unless given.
    """
    return _avg_pool(input, 2, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return each window's mean: (batch, channels, new_depth, new_height, new_width).

    The stride is the kernel's size unless given.
    """
    return _avg_pool(input, 3, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly."""
    return _adaptive_avg_pool(input, 1, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly. `None` keeps a size."""
    return _adaptive_avg_pool(input, 2, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly. `None` keeps a size."""
    return _adaptive_avg_pool(input, 3, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the maxima of windows that cover the input evenly."""
    return _adaptive_max_pool(input, 1, output_size)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the maxima of windows that tile the input. `None` keeps a size."""
    return _adaptive_max_pool(input, 2, output_size)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the maxima of windows that tile the input. `None` keeps a size."""
    return _adaptive_max_pool(input, 3, output_size)


def _max_pool(
    x: Tensor, rank: int, kernel: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Tensor:
    if x.ndim == rank + 1:
        return _max_pool(x[None], rank, kernel, stride, padding, dilation, ceil_mode)[0]
    return pooling.max_pool(
        x,
        rank=rank,
        kernel=each_axis(kernel, rank),
        stride=each_axis(kernel if stride is None else stride, rank),
        padding=each_axis(padding, rank),
        dilation=each_axis(dilation, rank),
        ceil_mode=ceil_mode,
    )


def _avg_pool(
    x: Tensor,
    rank: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    if x.ndim == rank + 1:
        return _avg_pool(x[None], rank, kernel, stride, padding, ceil_mode, count_include_pad, divisor)[0]
    return pooling.avg_pool(
        x,
        rank=rank,
        kernel=each_axis(kernel, rank),
        stride=each_axis(kernel if stride is None else stride, rank),
        padding=each_axis(padding, rank),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor=divisor,
    )


def _adaptive_avg_pool(x: Tensor, rank: int, size: OutputSize) -> Tensor:
    if x.ndim == rank + 1:
        return _adaptive_avg_pool(x[None], rank, size)[0]
    return pooling.adaptive_avg_pool(x, rank=rank, size=each_axis(size, rank))


def _adaptive_max_pool(x: Tensor, rank: int, size: OutputSize) -> Tensor:
    if x.ndim == rank + 1:
        return _adaptive_max_pool(x[None], rank, size)[0]
    return pooling.adaptive_max_pool(x, rank=rank, size=each_axis(size, rank))
