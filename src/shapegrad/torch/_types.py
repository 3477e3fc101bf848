"""Dtypes, which are NumPy's as ours are, and devices, of which only the CPU can hold a tensor."""

from __future__ import annotations

import builtins
import enum
import re
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from shapegrad.torch._calls import Unsupported, unsupported

if TYPE_CHECKING:
    dtype: TypeAlias = np.dtype[Any]
else:
    dtype = np.dtype
Device: TypeAlias = "device | str | builtins.int | None"

complex32: Any = Unsupported("complex32")
qint8: Any = Unsupported("qint8")
quint8: Any = Unsupported("quint8")
sparse_coo: Any = Unsupported("sparse_coo")


def exact(given: Any) -> Any:
    """Return the dtype that an argument means. Python's `float` is float64 here, and not the default as in ours."""
    return np.dtype(given) if isinstance(given, type) else given


class memory_format(enum.Enum):
    """Kernels choose their own layouts, so these change nothing."""

    contiguous_format = legacy_contiguous_format = 0
    preserve_format = 1
    channels_last = 2
    channels_last_3d = 3


class layout(enum.Enum):
    strided = 0


class device:
    """Names any of PyTorch's devices."""

    __module__ = "shapegrad.torch"
    __slots__ = ("index", "type")

    type: str
    index: builtins.int | None

    def __init__(self, type: device | str | builtins.int, index: builtins.int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, builtins.int) else str(type)
        if (match := re.fullmatch(r"(cpu|cuda|mps|xpu|xla|meta|hpu|mtia)(?::(\d+))?", name)) is None:
            raise RuntimeError(f"{name!r} names no device")
        self.type, self.index = match[1], index if match[2] is None else builtins.int(match[2])

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> builtins.int:
        return hash((self.type, self.index))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __enter__(self) -> Self:
        require_cpu(self)
        return self

    def __exit__(self, *error: object) -> None:
        pass


CPU = device("cpu")


def require_cpu(place: Device) -> None:
    if place is not None and place is not CPU and place != "cpu" and device(place).type != "cpu":
        raise unsupported(f"the device {str(device(place))!r}: it runs on the CPU")
