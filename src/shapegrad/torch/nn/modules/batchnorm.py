"""`torch.nn.modules.batchnorm`."""

from typing import Any

from shapegrad.core.dtypes import DTypeLike
from shapegrad.distributed import world_size
from shapegrad.nn.vision import normalization
from shapegrad.shapes.axes import require_rank
from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.parameter import Parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(normalization._TrackingNorm, Layer):
    _version = 2
    _ranks: tuple[int, ...] = ()
    weight: Parameter
    bias: Parameter
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        require_cpu(device)
        normalization._TrackingNorm.__init__(
            self, num_features, eps, momentum, affine, track_running_stats, dtype=exact(dtype)
        )
        if not bias:
            self.register_parameter("bias", None)
        self.reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks:
            require_rank(input.ndim, self._ranks, "the input of this norm")


class _BatchNorm(_NormBase, normalization._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return self._normalize(input)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
        device: Device = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        _require_one_process(self.training)

    @classmethod
    def convert_sync_batchnorm(cls, module: Any, process_group: object = None) -> Any:
        if isinstance(module, _BatchNorm):
            converted = SyncBatchNorm(module.num_features)
            vars(converted).update(vars(module), process_group=process_group)
            return converted
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


def _require_one_process(training: bool) -> None:
    if training and world_size() > 1:
        raise unsupported("training SyncBatchNorm on several processes")


publish(__name__)
