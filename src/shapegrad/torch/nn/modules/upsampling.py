"""`torch.nn.modules.upsampling`."""

from shapegrad import nn as ours
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch.nn import functional as F
from shapegrad.torch.nn.modules.module import Layer

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(ours.Upsample, Layer):
    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample, ours.UpsamplingNearest2d): ...


class UpsamplingBilinear2d(Upsample, ours.UpsamplingBilinear2d): ...


publish(__name__)
