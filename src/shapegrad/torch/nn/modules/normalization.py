"""`torch.nn.modules.normalization`."""

from shapegrad import nn as ours
from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn.functional.vision.arguments import Sizes
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn import functional as F
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.parameter import Parameter

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LayerNorm(ours.LayerNorm, Layer):
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(normalized_shape, eps, elementwise_affine, bias, dtype=exact(dtype))
        self.reset_parameters()


class RMSNorm(ours.RMSNorm, Layer):
    weight: Parameter

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(normalized_shape, eps, elementwise_affine, dtype=exact(dtype))
        self.reset_parameters()


class GroupNorm(ours.GroupNorm, Layer):
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        require_cpu(device)
        super().__init__(num_groups, num_channels, eps, affine, dtype=exact(dtype))
        if not bias:
            self.register_parameter("bias", None)
        self.reset_parameters()


class LocalResponseNorm(Layer):
    __constants__ = ["size", "alpha", "beta", "k"]

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


publish(__name__)
