"""`torch.nn.modules.pooling`."""

from collections.abc import Sequence

from shapegrad import nn as ours
from shapegrad.nn.functional.vision.arguments import Sizes
from shapegrad.nn.vision import pooling
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch.nn import functional as F
from shapegrad.torch.nn.modules.module import Layer

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _MaxPoolNd(pooling._MaxPool, Layer): ...


class _AvgPoolNd(pooling._AvgPool, Layer): ...


class _AdaptiveAvgPoolNd(pooling._AdaptivePool, Layer): ...


class _AdaptiveMaxPoolNd(pooling._AdaptiveMaxPool, Layer): ...


class MaxPool1d(ours.MaxPool1d, _MaxPoolNd): ...


class MaxPool2d(ours.MaxPool2d, _MaxPoolNd): ...


class MaxPool3d(ours.MaxPool3d, _MaxPoolNd): ...


class MaxUnpool1d(ours.MaxUnpool1d, Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool1d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool2d(ours.MaxUnpool2d, Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool2d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool3d(ours.MaxUnpool3d, Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool3d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class AvgPool1d(ours.AvgPool1d, _AvgPoolNd): ...


class AvgPool2d(ours.AvgPool2d, _AvgPoolNd): ...


class AvgPool3d(ours.AvgPool3d, _AvgPoolNd): ...


class AdaptiveAvgPool1d(ours.AdaptiveAvgPool1d, _AdaptiveAvgPoolNd): ...


class AdaptiveAvgPool2d(ours.AdaptiveAvgPool2d, _AdaptiveAvgPoolNd): ...


class AdaptiveAvgPool3d(ours.AdaptiveAvgPool3d, _AdaptiveAvgPoolNd): ...


class AdaptiveMaxPool1d(ours.AdaptiveMaxPool1d, _AdaptiveMaxPoolNd): ...


class AdaptiveMaxPool2d(ours.AdaptiveMaxPool2d, _AdaptiveMaxPoolNd): ...


class AdaptiveMaxPool3d(ours.AdaptiveMaxPool3d, _AdaptiveMaxPoolNd): ...


class _LPPoolNd(Layer):
    __constants__ = ["norm_type", "kernel_size", "stride", "ceil_mode"]

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode


class LPPool1d(_LPPoolNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool1d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPoolNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool3d(_LPPoolNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool3d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


publish(__name__)
