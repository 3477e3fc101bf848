"""Changing a tensor's dtype or device, and asking about its storage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad import ops
from shapegrad.core import tensor as ours
from shapegrad.core.dtypes import NAMES, as_dtype
from shapegrad.core.graph import Node
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.mode import is_grad_enabled
from shapegrad.core.row_major import as_if_row_major
from shapegrad.core.views import edge_of
from shapegrad.torch import _types
from shapegrad.torch._calls import Unsupported, unsupported
from shapegrad.torch._creation import construct
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import CPU, Device, exact, require_cpu
from shapegrad.torch._types import dtype as DType


class _ByDType(type):
    """`FloatTensor` and its kin make tensors, and stand for a dtype. No tensor has them as its type."""

    _dtype: str
    device: _types.device

    @property
    def dtype(cls) -> DType:
        return as_dtype(cls._dtype)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and NAMES[value.dtype] == cls._dtype and cls.device == CPU

    def __call__(cls, *args: Any, device: Device = None) -> Tensor:
        return construct(cls.dtype, *args, device=device or cls.device)


def typed_tensor(name: str, dtype: str, device: str = "cpu") -> type[Tensor]:
    members = {"_dtype": dtype, "device": _types.device(device), "is_cuda": device == "cuda"}
    made: Any = _ByDType(name, (), {**members, "__module__": "shapegrad.torch" + ".cuda" * (device == "cuda")})
    _BY_NAME[f"{made.__module__.removeprefix('shapegrad.')}.{name}"] = made
    return made


_BY_NAME: dict[str, _ByDType] = {}
BoolTensor = typed_tensor("BoolTensor", "bool")
ByteTensor = typed_tensor("ByteTensor", "uint8")
CharTensor = typed_tensor("CharTensor", "int8")
ShortTensor = typed_tensor("ShortTensor", "int16")
IntTensor = typed_tensor("IntTensor", "int32")
LongTensor = typed_tensor("LongTensor", "int64")
BFloat16Tensor = typed_tensor("BFloat16Tensor", "bfloat16")
HalfTensor = typed_tensor("HalfTensor", "float16")
FloatTensor = typed_tensor("FloatTensor", "float32")
DoubleTensor = typed_tensor("DoubleTensor", "float64")


def dtype_of(kind: Any) -> Any:
    """Return the dtype that `torch.FloatTensor`, or its name, stands for. A dtype is returned as it is."""
    kind = _BY_NAME.get(kind, kind) if isinstance(kind, str) else float if kind is Tensor else kind
    if isinstance(kind, _ByDType):
        require_cpu(kind.device)
        return kind.dtype
    return kind


def to(
    input: Tensor, *args: Any, device: Device = None, dtype: Any = None, non_blocking: bool = False, copy: bool = False
) -> Tensor:
    flags = []
    for each in args:
        if isinstance(each, (np.dtype, Unsupported)):
            dtype = each
        elif isinstance(each, ours.Tensor):
            dtype = each.dtype
        elif isinstance(each, bool):
            flags.append(each)
        elif each in (int, float, bool):
            dtype = each
        else:
            require_cpu(each)
    require_cpu(device)
    copy = copy or flags[1:] == [True]
    return (
        input
        if dtype is None and not copy
        else ops.astype(input, input.dtype if dtype is None else exact(dtype), copy=copy)
    )


def to_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is not None:
        return ops.astype(input, dtype_of(dtype), copy=False)
    for name, kind in _BY_NAME.items():
        if isinstance(input, kind):
            return name
    raise unsupported(f"the name of the type of a {input.dtype} tensor")


def cast(dtype: str) -> Callable[[Tensor], Tensor]:
    def convert(input: Tensor) -> Tensor:
        return ops.astype(input, dtype, copy=False)

    return convert


def cuda(input: Tensor, device: Device = None, non_blocking: bool = False) -> Tensor:
    raise unsupported("CUDA: it runs on the CPU")


def numpy(input: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    return ours.Tensor.numpy(input.detach() if force or not is_grad_enabled() else input)


def stride(input: Tensor, dim: int | None = None) -> Any:
    array = as_if_row_major(array_of(input))
    steps = tuple([step // array.itemsize for step in array.strides])
    return steps if dim is None else steps[dim]


def is_contiguous(input: Tensor, memory_format: _types.memory_format = _types.memory_format.contiguous_format) -> bool:
    """Answers for the layout that PyTorch's kernels would have given."""
    array = as_if_row_major(array_of(input))
    if memory_format.name.startswith("channels_last"):
        return array.ndim > 3 and bool(np.moveaxis(array, 1, -1).flags.c_contiguous)
    return bool(array.flags.c_contiguous)


def get_device(input: Tensor) -> int:
    return -1


def data_ptr(input: Tensor) -> int:
    return int(host_values(input).ctypes.data)


class GradientFunction:
    """Names the op that made a tensor."""

    def __init__(self, node: Node) -> None:
        self._name = node.operation.name

    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<gradient of {self._name}>"


def grad_fn(input: Tensor) -> GradientFunction | None:
    edge = edge_of(input)
    return GradientFunction(edge) if isinstance(edge, Node) else None
