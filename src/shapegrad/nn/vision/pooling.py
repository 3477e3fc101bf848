"""Pooling layers."""

from collections.abc import Sequence

from jaxtyping import Float, Integer, Real

from shapegrad.core.tensor import Tensor
from shapegrad.nn import functional as F
from shapegrad.nn.functional.vision.arguments import Sizes
from shapegrad.nn.functional.vision.pooling import Maxima, OutputSize
from shapegrad.nn.module import Module


class _Pool(Module):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode

    def extra_repr(self) -> str:
        rounding = ", ceil_mode=True" if self.ceil_mode else ""
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}{rounding}"


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation
        self.return_indices = return_indices

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.dilation == 1 else f", dilation={self.dilation}")


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class _MaxUnpool(_Pool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode=False)


class MaxPool1d(_MaxPool):
    """Takes each window's maximum over (batch, channels, length), by `F.max_pool1d`."""

    def forward(self, x: Real[Tensor, "*batch channels length"]) -> Maxima:
        return F.max_pool1d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool2d(_MaxPool):
    """Takes each window's maximum over (batch, channels, height, width), by `F.max_pool2d`."""

    def forward(self, x: Real[Tensor, "*batch channels height width"]) -> Maxima:
        return F.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool3d(_MaxPool):
    """Takes each window's maximum over (batch, channels, depth, height, width), by `F.max_pool3d`."""

    def forward(self, x: Real[Tensor, "*batch channels depth height width"]) -> Maxima:
        return F.max_pool3d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima of a `MaxPool1d` with `return_indices` back among zeros, by `F.max_unpool1d`."""

    def forward(
        self,
        x: Real[Tensor, "*batch channels length"],
        indices: Integer[Tensor, "*batch channels length"],
        output_size: Sequence[int] | None = None,
    ) -> Real[Tensor, "*batch channels new_length"]:
        return F.max_unpool1d(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima of a `MaxPool2d` with `return_indices` back among zeros, by `F.max_unpool2d`."""

    def forward(
        self,
        x: Real[Tensor, "*batch channels height width"],
        indices: Integer[Tensor, "*batch channels height width"],
        output_size: Sequence[int] | None = None,
    ) -> Real[Tensor, "*batch channels new_height new_width"]:
        return F.max_unpool2d(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima of a `MaxPool3d` with `return_indices` back among zeros, by `F.max_unpool3d`."""

    def forward(
        self,
        x: Real[Tensor, "*batch channels depth height width"],
        indices: Integer[Tensor, "*batch channels depth height width"],
        output_size: Sequence[int] | None = None,
    ) -> Real[Tensor, "*batch channels new_depth new_height new_width"]:
        return F.max_unpool3d(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class AvgPool1d(_AvgPool):
    """Takes each window's mean over (batch, channels, length), by `F.avg_pool1d`."""

    def forward(self, x: Float[Tensor, "*batch channels length"]) -> Float[Tensor, "*batch channels new_length"]:
        return F.avg_pool1d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class AvgPool2d(_AvgPool):
    """Takes each window's mean over (batch, channels, height, width), by `F.avg_pool2d`."""

    def forward(
        self, x: Float[Tensor, "*batch channels height width"]
    ) -> Float[Tensor, "*batch channels new_height new_width"]:
        return F.avg_pool2d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class AvgPool3d(_AvgPool):
    """Takes each window's mean over (batch, channels, depth, height, width), by `F.avg_pool3d`."""

    def forward(
        self, x: Float[Tensor, "*batch channels depth height width"]
    ) -> Float[Tensor, "*batch channels new_depth new_height new_width"]:
        return F.avg_pool3d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


class AdaptiveAvgPool1d(_AdaptivePool):
    """Maps (batch, channels, length) to (batch, channels, *output_size), by even windows' means."""

    def forward(self, x: Float[Tensor, "*batch channels length"]) -> Float[Tensor, "*batch channels new_length"]:
        return F.adaptive_avg_pool1d(x, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Maps (batch, channels, height, width) to (batch, channels, *output_size), by even windows' means."""

    def forward(
        self, x: Float[Tensor, "*batch channels height width"]
    ) -> Float[Tensor, "*batch channels new_height new_width"]:
        return F.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool):
    """Maps (batch, channels, depth, height, width) to (batch, channels, *output_size), by even windows' means."""

    def forward(
        self, x: Float[Tensor, "*batch channels depth height width"]
    ) -> Float[Tensor, "*batch channels new_depth new_height new_width"]:
        return F.adaptive_avg_pool3d(x, self.output_size)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Maps (batch, channels, length) to (batch, channels, *output_size), by even windows' maxima."""

    def forward(self, x: Float[Tensor, "*batch channels length"]) -> Maxima:
        return F.adaptive_max_pool1d(x, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Maps (batch, channels, height, width) to (batch, channels, *output_size), by even windows' maxima."""

    def forward(self, x: Float[Tensor, "*batch channels height width"]) -> Maxima:
        return F.adaptive_max_pool2d(x, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Maps (batch, channels, depth, height, width) to (batch, channels, *output_size), by even windows' maxima."""

    def forward(self, x: Float[Tensor, "*batch channels depth height width"]) -> Maxima:
        return F.adaptive_max_pool3d(x, self.output_size, self.return_indices)
