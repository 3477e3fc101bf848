"""Convolution and its transpose. An input without its batch axis gives a result without one."""

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.ops import convolution


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return (batch, outputs, new_length) from an input (batch, inputs, length).

    `weight` is (outputs, inputs / groups, kernel) and `bias` is (outputs,).
    `padding` adds zeros at both ends; it may also be `"valid"` (none) or `"same"` (what keeps the size at stride 1).
    """
    return convolve(input, weight, bias, 1, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return (batch, outputs, new_height, new_width) from an input (batch, inputs, height, width).

    `weight` is (outputs, inputs / groups, kernel_height, kernel_width) and `bias` is (outputs,).
    `padding` adds zeros at both ends; it may also be `"valid"` (none) or `"same"` (what keeps the size at stride 1).
    """
    return convolve(input, weight, bias, 2, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return (batch, outputs, new_depth, new_height, new_width) from an input (batch, inputs, depth, height, width).

    `weight` is (outputs, inputs / groups, *kernel) and `bias` is (outputs,).
    `padding` adds zeros at both ends; it may also be `"valid"` (none) or `"same"` (what keeps the size at stride 1).
    """
    return convolve(input, weight, bias, 3, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Return (batch, outputs, new_length) from an input (batch, inputs, length).

    `weight` is (inputs, outputs / groups, kernel). Each new size is
    `(size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
    """
    return _conv_transpose(input, weight, bias, 1, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Return (batch, outputs, new_height, new_width) from an input (batch, inputs, height, width).

    `weight` is (inputs, outputs / groups, kernel_height, kernel_width). Each new size is
    `(size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
    """
    return _conv_transpose(input, weight, bias, 2, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Return (batch, outputs, new_depth, new_height, new_width) from an input (batch, inputs, depth, height, width).

    `weight` is (inputs, outputs / groups, *kernel). Each new size is
    `(size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
    """
    return _conv_transpose(input, weight, bias, 3, stride, padding, output_padding, groups, dilation)


def margins(
    padding: Sizes | str, kernel: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]
) -> tuple[tuple[int, int], ...]:
    """Return the padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return tuple([(margin, margin) for margin in each_axis(padding, len(stride))])
    if padding == "valid":
        return ((0, 0),) * len(stride)
    if padding != "same":
        raise ValueError(f"padding must be a size, 'same' or 'valid', not {padding!r}")
    for step in stride:
        if step != 1:
            raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    totals = [gap * (taps - 1) for taps, gap in zip(kernel, dilation, strict=False)]
    return tuple([(total // 2, total - total // 2) for total in totals])


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rank: int,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    if x.ndim == rank + 1:
        return convolve(x[None], weight, bias, rank, stride, padding, dilation, groups)[0]
    steps, gaps = each_axis(stride, rank), each_axis(dilation, rank)
    inputs = (x, weight) if bias is None else (x, weight, bias)
    pairs = margins(padding, weight.shape[2:], steps, gaps)
    return convolution.conv(*inputs, rank=rank, stride=steps, padding=pairs, dilation=gaps, groups=groups)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rank: int,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    if x.ndim == rank + 1:
        return _conv_transpose(x[None], weight, bias, rank, stride, padding, output_padding, groups, dilation)[0]
    inputs = (x, weight) if bias is None else (x, weight, bias)
    return convolution.conv_transpose(
        *inputs,
        rank=rank,
        stride=each_axis(stride, rank),
        padding=tuple([(margin, margin) for margin in each_axis(padding, rank)]),
        dilation=each_axis(dilation, rank),
        groups=groups,
        output_padding=each_axis(output_padding, rank),
    )
