"""Pooling. An input without its batch axis gives a result without one."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.ops import pooling
from shapegrad.ops.elementwise import where

OutputSize: TypeAlias = int | Sequence[int | None]
if TYPE_CHECKING:
    Maxima: TypeAlias = Tensor  # The pair of `return_indices` unpacks and indexes as a tensor does.
else:
    Maxima = Any


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """Return each window's maximum: (batch, channels, new_length).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient. With
    `return_indices`, also return each maximum's int64 position in its flattened channel.
    """
    return _max_pool(input, 1, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """Return each window's maximum: (batch, channels, new_height, new_width).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient. With
    `return_indices`, also return each maximum's int64 position in its flattened channel.
    """
    return _max_pool(input, 2, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """Return each window's maximum: (batch, channels, new_depth, new_height, new_width).

    The stride is the kernel's size unless given. Of equal maxima, the first gets the gradient. With
    `return_indices`, also return each maximum's int64 position in its flattened channel.
    """
    return _max_pool(input, 3, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros in the shape that `max_pool1d` was given, with its maxima back at their `indices`.

    With a stride, several sizes pool to the same one, and `output_size` chooses among them.
    """
    return _max_unpool(input, indices, 1, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros in the shape that `max_pool2d` was given, with its maxima back at their `indices`.

    With a stride, several sizes pool to the same one, and `output_size` chooses among them.
    """
    return _max_unpool(input, indices, 2, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros in the shape that `max_pool3d` was given, with its maxima back at their `indices`.

    With a stride, several sizes pool to the same one, and `output_size` chooses among them.
    """
    return _max_unpool(input, indices, 3, kernel_size, stride, padding, output_size)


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


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """Return `sum(x ** norm_type) ** (1 / norm_type)` of each window, in the shape that `avg_pool1d` gives."""
    return _lp_pool(input, 1, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """Return `sum(x ** norm_type) ** (1 / norm_type)` of each window, in the shape that `avg_pool2d` gives."""
    return _lp_pool(input, 2, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """Return `sum(x ** norm_type) ** (1 / norm_type)` of each window, in the shape that `avg_pool3d` gives."""
    return _lp_pool(input, 3, norm_type, kernel_size, stride, ceil_mode)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly."""
    return _adaptive_avg_pool(input, 1, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly. `None` keeps a size."""
    return _adaptive_avg_pool(input, 2, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return (batch, channels, *output_size): the means of windows that cover the input evenly. `None` keeps a size."""
    return _adaptive_avg_pool(input, 3, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Maxima:
    """Return (batch, channels, *output_size): the maxima of windows that cover the input evenly."""
    return _adaptive_max_pool(input, 1, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Maxima:
    """Return (batch, channels, *output_size): the maxima of windows that tile the input. `None` keeps a size."""
    return _adaptive_max_pool(input, 2, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Maxima:
    """Return (batch, channels, *output_size): the maxima of windows that tile the input. `None` keeps a size."""
    return _adaptive_max_pool(input, 3, output_size, return_indices)


def _max_pool(
    x: Tensor,
    rank: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Maxima:
    return _maxima(
        pooling.max_pool,
        x,
        rank,
        return_indices,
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


def _lp_pool(x: Tensor, rank: int, power: float, kernel: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    if abs(power) == math.inf:
        sign = 1 if power > 0 else -1
        return sign * _max_pool(sign * abs(x), rank, kernel, stride, 0, 1, ceil_mode, False)
    sums = _avg_pool(x**power, rank, kernel, stride, 0, ceil_mode, True, None) * math.prod(each_axis(kernel, rank))
    return where(sums == 0, 0.0, where(sums == 0, 1.0, sums) ** (1 / power))  # The root has no slope at 0.


def _adaptive_avg_pool(x: Tensor, rank: int, size: OutputSize) -> Tensor:
    if x.ndim == rank + 1:
        return _adaptive_avg_pool(x[None], rank, size)[0]
    return pooling.adaptive_avg_pool(x, rank=rank, size=each_axis(size, rank))


def _adaptive_max_pool(x: Tensor, rank: int, size: OutputSize, return_indices: bool) -> Maxima:
    return _maxima(pooling.adaptive_max_pool, x, rank, return_indices, size=each_axis(size, rank))


def _maxima(pool: Primitive, x: Tensor, rank: int, return_indices: bool, **window: object) -> Maxima:
    is_single = x.ndim == rank + 1
    values, positions = pool.all(x[None] if is_single else x, rank=rank, **window)
    if return_indices:
        positions = positions.astype("int64")
        return (values[0], positions[0]) if is_single else (values, positions)  # type: ignore[return-value]
    return values[0] if is_single else values


def _max_unpool(
    x: Tensor,
    indices: Tensor,
    rank: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    size: Sequence[int] | None,
) -> Tensor:
    if x.ndim == rank + 1:
        return _max_unpool(x[None], indices[None], rank, kernel, stride, padding, size)[0]
    if size is not None and len(size) in (rank + 1, rank + 2):
        size = size[-rank:]
    return pooling.max_unpool(
        x,
        indices,
        rank=rank,
        kernel=each_axis(kernel, rank),
        stride=each_axis(kernel if stride is None else stride, rank),
        padding=each_axis(padding, rank),
        size=None if size is None else tuple(size),
    )
