"""`torch.nn.modules.conv`."""

from collections.abc import Sequence
from typing import Any

from shapegrad import nn as ours
from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.nn.functional.vision.convolution import convolve, margins
from shapegrad.nn.vision import convolution
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.modules.utils import _pair, _single, _triple  # noqa: F401
from shapegrad.torch.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(convolution._Convolution, Layer):
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Any,
        dilation: Sequence[int],
        transposed: bool,
        output_padding: Sequence[int],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        if padding_mode not in (("zeros",) if transposed else convolution.PAD_MODES):
            raise ValueError(f"this convolution has no padding_mode {padding_mode!r}")
        self._rank = len(kernel_size)
        self.padding: Any = padding
        self.transposed = transposed
        self.output_padding: Any = output_padding
        self.padding_mode = padding_mode
        convolution._Convolution.__init__(
            self, in_channels, out_channels, kernel_size, stride, dilation, groups, bias, exact(dtype), transposed
        )
        widths = margins(padding, self.kernel_size, self.stride, self.dilation)
        self._reversed_padding_repeated_twice = [width for pair in reversed(widths) for width in pair]


class _Conv(_ConvNd, convolution._Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        kernel, steps, gaps, extra = (each_axis(each, self._rank) for each in (kernel_size, stride, dilation, 0))
        widths = padding if isinstance(padding, str) else each_axis(padding, self._rank)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            widths,
            gaps,
            False,
            extra,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        padded, padding = self._padded(input)
        return convolve(padded, weight, bias, type(self)._rank, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Any) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd, convolution._ConvTranspose):
    def _output_padding(self, input: Tensor, output_size: Sequence[int] | None, *settings: object) -> list[int]:
        """Subclasses pass the layer's own `settings`."""
        return list(self._extra(input, output_size))


_ConvTransposeMixin = _ConvTransposeNd


class _ConvTranspose(_ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sizes = (kernel_size, stride, padding, dilation, output_padding)
        kernel, steps, widths, gaps, extra = (each_axis(each, self._rank) for each in sizes)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            widths,
            gaps,
            True,
            extra,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )


class Conv1d(_Conv, ours.Conv1d): ...


class Conv2d(_Conv, ours.Conv2d): ...


class Conv3d(_Conv, ours.Conv3d): ...


class ConvTranspose1d(_ConvTranspose, ours.ConvTranspose1d): ...


class ConvTranspose2d(_ConvTranspose, ours.ConvTranspose2d): ...


class ConvTranspose3d(_ConvTranspose, ours.ConvTranspose3d): ...


publish(__name__)
