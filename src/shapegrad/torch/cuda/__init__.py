"""`torch.cuda`, as it is on a machine without a GPU."""

from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._conversion import typed_tensor
from shapegrad.torch._settings import never, without_effect
from shapegrad.torch.cuda import amp

ByteTensor = typed_tensor("ByteTensor", "uint8", "cuda")
BoolTensor = typed_tensor("BoolTensor", "bool", "cuda")
IntTensor = typed_tensor("IntTensor", "int32", "cuda")
LongTensor = typed_tensor("LongTensor", "int64", "cuda")
HalfTensor = typed_tensor("HalfTensor", "float16", "cuda")
FloatTensor = typed_tensor("FloatTensor", "float32", "cuda")
DoubleTensor = typed_tensor("DoubleTensor", "float64", "cuda")

is_available = is_initialized = is_bf16_supported = never
manual_seed = manual_seed_all = empty_cache = synchronize = reset_peak_memory_stats = without_effect


def device_count() -> int:
    return 0


def memory_allocated(device: object = None) -> int:
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def set_device(device: object) -> None:
    if device != -1:
        raise unsupported("CUDA: it runs on the CPU")


def current_device() -> int:
    raise unsupported("CUDA: it runs on the CPU")


__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor", "LongTensor", "amp",
    "current_device", "device_count", "empty_cache", "is_available", "is_bf16_supported", "is_initialized",
    "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved", "memory_allocated",
    "memory_reserved", "reset_peak_memory_stats", "set_device", "synchronize",
]  # fmt: skip
publish(__name__)
