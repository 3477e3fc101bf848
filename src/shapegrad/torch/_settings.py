"""Global settings, questions about dtypes, and `torch.compile`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from shapegrad import ops
from shapegrad.autograd.anomaly import Detector
from shapegrad.core.default_dtype import set_default_dtype
from shapegrad.core.dtypes import as_dtype
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import spec_of
from shapegrad.shapes.solver import Solver
from shapegrad.torch._conversion import dtype_of
from shapegrad.torch._tensor import Operand
from shapegrad.torch._types import CPU, Device, device, dtype, require_cpu

_F = TypeVar("_F", bound=Callable[..., Any])


def _release(version: object) -> tuple[int, ...]:
    return (
        version if isinstance(version, tuple) else tuple(map(int, re.findall(r"\d+", str(version).split("+")[0])[:3]))
    )


class Version(str):
    """Is ordered by its numbers, so that it comes after "2.9"."""

    def __lt__(self, other: object) -> bool:
        return _release(self) < _release(other)

    def __gt__(self, other: object) -> bool:
        return _release(self) > (*_release(other), 0, 0)[:3]

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other


def result_type(tensor1: Operand, tensor2: Operand) -> dtype:
    return as_dtype(Solver().promote(spec_of(tensor1), spec_of(tensor2)))


def promote_types(type1: dtype, type2: dtype) -> dtype:
    return ops.result_type(type1, type2)


def set_default_tensor_type(t: Any) -> None:
    set_default_dtype(dtype_of(t))


def set_default_device(device: Device) -> None:
    require_cpu(device)


def get_default_device() -> device:
    return CPU


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Tensors print by NumPy's options."""
    np.set_printoptions(precision, threshold, edgeitems, linewidth, None if sci_mode is None else not sci_mode)


def without_effect(*args: object, **kwargs: object) -> None:
    """Serves the settings that only allow a device to be faster, or ask for what always holds here."""


def never(*args: object, **kwargs: object) -> bool:
    return False


set_float32_matmul_precision = use_deterministic_algorithms = set_num_interop_threads = without_effect
is_autocast_enabled = is_autocast_cpu_enabled = never


def is_anomaly_enabled() -> bool:
    return any(isinstance(each, Detector) for each in current_mode().interpreters)


@overload
def compile(model: _F, **options: object) -> _F: ...
@overload
def compile(model: None = None, **options: object) -> Callable[[_F], _F]: ...
def compile(model: Any = None, **options: object) -> Any:
    """`sg.compile`, which runs eagerly with a warning where it cannot replay. Of the options, `device` counts."""
    from shapegrad.capture.compiled import Options, compile_with

    if model is None:
        return lambda model: compile(model, **options)
    if options.get("disable"):
        return model
    where: Any = options.get("device")
    return compile_with(model, Options(str(where) if isinstance(where, device) else where, falls_back=True))


__all__ = [
    "compile", "get_default_device", "is_anomaly_enabled", "is_autocast_cpu_enabled", "is_autocast_enabled",
    "promote_types", "result_type", "set_default_device", "set_default_tensor_type", "set_float32_matmul_precision",
    "set_num_interop_threads", "set_printoptions", "use_deterministic_algorithms",
]  # fmt: skip
