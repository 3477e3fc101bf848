"""`torch.nn.modules.adaptive`."""

from collections.abc import Sequence

from shapegrad import nn as ours
from shapegrad.core.dtypes import DTypeLike
from shapegrad.torch._calls import publish
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn.modules.container import ModuleList, Sequential
from shapegrad.torch.nn.modules.linear import Linear
from shapegrad.torch.nn.modules.module import Layer

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class AdaptiveLogSoftmaxWithLoss(ours.AdaptiveLogSoftmaxWithLoss, Layer):
    _Linear, _ModuleList, _Sequential = Linear, ModuleList, Sequential

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(in_features, n_classes, cutoffs, div_value, head_bias, dtype=exact(dtype))


publish(__name__)
