"""Devices, autocast, compilers and process groups. None of them changes a shape, and the code may run with any."""

from __future__ import annotations

from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, replaces, stub
from shapegrad.checker.libraries.python.stdlib import unchanged
from shapegrad.checker.libraries.torch.tensors import DIALECT
from shapegrad.checker.values.kinds import FOREIGN, MISSING, SOME_BOOL, Value
from shapegrad.checker.values.objects import Class, External, Function, Native
from shapegrad.shapes.symbolic.sizes import opaque

_DEVICE = f"{DIALECT}.cuda.device"
VALUES[f"{DIALECT}._types.device"] = External(_DEVICE)
VALUES[f"{DIALECT}._settings.Version"] = External(_DEVICE)
_QUIET = ("cuda", "amp", "backends", "distributed", "random", "multiprocessing", "accelerator", "mps", "profiler")


@stub(*[f"{DIALECT}.{namespace}.*" for namespace in _QUIET], takes_runs=True)
@replaces(f"{DIALECT}._types.require_cpu", f"{DIALECT}._settings.without_effect", takes_runs=True)
@replaces(*[f"{DIALECT}._settings.{name}" for name in ("set_printoptions", "set_default_tensor_type")])
@replaces("DistributedDataParallel._join", "DistributedDataParallel._synchronize")
def _no_tensor(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return FOREIGN


@stub(*[f"{DIALECT}.{namespace}.{name}" for namespace in _QUIET for name in ("is_available", "is_initialized")])
@stub(f"{DIALECT}.onnx.is_in_onnx_export", f"{DIALECT}.compiler.is_compiling")
@replaces(f"{DIALECT}._settings.never", f"{DIALECT}._settings.is_anomaly_enabled")
def _either(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return SOME_BOOL


@stub(f"{DIALECT}.distributed.get_world_size", f"{DIALECT}.distributed.get_rank", f"{DIALECT}.cuda.device_count")
def _count(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return opaque()


@stub(f"{DIALECT}.profiler.record_function", f"{DIALECT}.compiler.disable")
@stub(*[f"{DIALECT}.{each}.{name}" for each in ("amp", "cuda") for name in ("autocast", "custom_fwd", "custom_bwd")])
def scope(frame: Frame, function: Value = MISSING, /, *arguments: Value, **options: Value) -> Value:
    """A context manager that is a decorator too, with or without arguments."""
    return function if isinstance(function, Function) else Native(unchanged)


@replaces(f"{DIALECT}._settings.compile")
def _compile(frame: Frame, model: Value = MISSING, **options: Value) -> Value:
    return unchanged(frame, model)


_SCALER = Class(
    "GradScaler",
    {
        **dict.fromkeys(
            ("__init__", "step", "update", "unscale_", "state_dict", "load_state_dict"), Native(_no_tensor)
        ),
        "scale": Native(lambda frame, scaler, outputs: outputs),
    },
)
VALUES.update({f"{DIALECT}.{namespace}.GradScaler": _SCALER for namespace in ("amp", "cuda")})
