"""`torch.nn.modules.lazy`."""

from typing import Any

from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch.nn.modules import batchnorm, conv, linear
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyLinear",
]


class LazyModuleMixin(Layer):
    """Calls `initialize_parameters` with the first call's arguments, and then becomes `cls_to_become`."""

    cls_to_become: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def has_uninitialized_params(self) -> bool:
        return any(is_lazy(tensor) for _, tensor in self._members())

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters")


def _initialize(module: LazyModuleMixin, args: Any, kwargs: Any) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"initialize_parameters left a part of {type(module).__name__} uninitialized")
    module._initialize_hook.remove()
    del module._initialize_hook
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class _Lazy(LazyModuleMixin):
    """A layer that is built twice: for no inputs, and again when their number, its first argument, is known."""

    _size_name: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        self._arguments = args, kwargs
        for name, tensor in list(self._own(Tensor)):
            if tensor.ndim:
                kind = UninitializedParameter if isinstance(tensor, Parameter) else UninitializedBuffer
                setattr(self, name, kind(dtype=tensor.dtype))

    def _size_of(self, input: Tensor) -> int:
        return input.shape[-1]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        (args, kwargs), size = vars(self).pop("_arguments"), self._size_of(input)
        setattr(self, self._size_name, size)
        for name, values in self.cls_to_become(size, *args, **kwargs)._own(Tensor):
            if is_lazy(tensor := getattr(self, name)):
                tensor.materialize(values.shape)
                tensor.detach().copy_(values.detach())


class _LazyConv(_Lazy):
    _size_name = "in_channels"

    def _size_of(self, input: Tensor) -> int:
        return input.shape[-1 - len(self.kernel_size)]


class _LazyBatchNorm(_Lazy):
    _size_name = "num_features"

    def _size_of(self, input: Tensor) -> int:
        return input.shape[1]


class LazyLinear(_Lazy, linear.Linear):
    cls_to_become = linear.Linear
    _size_name = "in_features"


class LazyConv1d(_LazyConv, conv.Conv1d):
    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyBatchNorm, batchnorm.BatchNorm1d):
    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyBatchNorm, batchnorm.BatchNorm2d):
    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyBatchNorm, batchnorm.BatchNorm3d):
    cls_to_become = batchnorm.BatchNorm3d


publish(__name__)
