"""`torch.save` and `torch.load`. Loading runs no code, whatever `weights_only` says."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import inspect
import os
import pickle
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np

from shapegrad.core import tensor as ours
from shapegrad.core.dtypes import NAMES
from shapegrad.core.memory import alias
from shapegrad.io import weights
from shapegrad.io.atomic import replacing
from shapegrad.io.errors import CheckpointError
from shapegrad.io.foreign import read_foreign
from shapegrad.io.pytorch.allowed import Meanings
from shapegrad.io.pytorch.writing import Call, write_torch
from shapegrad.nn import Module, parameter
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Size, Tensor, adopt_all
from shapegrad.torch._types import device, require_cpu
from shapegrad.torch.nn.parameter import Parameter

_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_PATHS = ("pathlib.PosixPath", "pathlib._local.PosixPath")
_PLAIN_NEW: tuple[object, ...] = (object.__new__, types.SimpleNamespace.__new__)
_OPS = ("shapegrad.ops.", "shapegrad.nn.functional.", "shapegrad.torch.nn.functional", "shapegrad.torch._elementwise")
_safe: list[Any] = []


class _Unreadable(CheckpointError, pickle.UnpicklingError, RuntimeError):
    """PyTorch raises the second for what is not allowed, and the third for damage."""


class _Meanings(Meanings):
    def __init__(self, weights_only: bool) -> None:
        super().__init__()
        self._weights_only = weights_only
        self.functions = {} if weights_only else dict.fromkeys(_PATHS, lambda *parts: Path(*map(str.__str__, parts)))

    def tensor(self, values: ours.Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
        return alias(values, Parameter if is_parameter else Tensor).requires_grad_(requires_grad)

    def size(self, sizes: tuple[int, ...]) -> Size:
        return Size(sizes)

    def device(self, name: str) -> object:
        try:
            return device(name)
        except RuntimeError as error:
            raise ValueError(error) from None

    def imported(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if any(found is each for each in _safe):
            return found
        if isinstance(found, type):
            return found if not self._weights_only and _is_record(found) else None
        # A layer holds our op where the program has allowed the dialect's function.
        return found if (_safe or not self._weights_only) and _is_op(found) else None

    def restore(self, record: Any, attributes: dict[str, Any]) -> None:
        if isinstance(record, Module) and "_parameters" in attributes:
            raise ValueError("it holds a whole model that PyTorch saved; save its state_dict() there instead")
        super().restore(record, attributes)


def _is_record(kind: type) -> bool:
    """Tell whether an instance is nothing but its attributes, as a configuration or a module is."""
    if kind.__qualname__ != kind.__name__ or kind.__new__ not in _PLAIN_NEW or hasattr(kind, "__del__"):
        return False
    is_plain = dataclasses.is_dataclass(kind) and not any(hasattr(kind, name) for name in ("__slots__", "__setstate__"))
    return is_plain or kind in _NAMESPACES or issubclass(kind, Module)


def _is_op(value: Any) -> bool:
    """Tell whether this is a function that only computes, such as the activation that a layer holds."""
    return inspect.isroutine(value) and "<" not in value.__qualname__ and str(value.__module__).startswith(_OPS)


def _describe(value: Any) -> Call | None:
    if isinstance(value, parameter.Parameter):
        return Call("torch._utils._rebuild_parameter", (value.detach(), value.requires_grad, collections.OrderedDict()))
    if isinstance(value, Size):
        return Call("torch.Size", (tuple(value),))
    if isinstance(value, device):
        return Call("torch.device", (value.type,) if value.index is None else (value.type, value.index))
    # PyTorch writes the rest as well, and reads them only without `weights_only`.
    if isinstance(value, Path):
        return Call(_PATHS[0], (str(value),))
    if isinstance(value, np.ndarray) and value.dtype in NAMES and value.dtype != "bfloat16":
        dtype = Call(
            "numpy.dtype", (value.dtype.str[1:], False, True), (3, value.dtype.str[0], None, None, None, -1, -1, 0)
        )
        state = 1, value.shape, dtype, False, value.tobytes()
        return Call("numpy._core.multiarray._reconstruct", (Call("numpy.ndarray"), (0,), b"b"), state)
    if _is_record(kind := type(value)) or kind in _safe:
        return Call(f"{kind.__module__}.{kind.__qualname__}", (), vars(value))
    is_named = _is_op(value) or (inspect.isroutine(value) and any(value is each for each in _safe))
    return Call(f"{value.__module__}.{value.__qualname__}") if is_named else None


def save(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    if not isinstance(f, str | os.PathLike):
        return write_torch(obj, f, _describe)
    with replacing(Path(f)) as draft, draft.open("wb") as file:
        return write_torch(obj, file, _describe)


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    for place in map_location.values() if isinstance(map_location, Mapping) else [map_location]:
        require_cpu(None if callable(place) else place)
    is_path = isinstance(f, str | os.PathLike)
    try:
        if is_path and str(f).endswith(".safetensors"):
            return adopt_all(weights.load(f, widen=False))  # type: ignore[arg-type]
        with open(f, "rb") if is_path else nullcontext(f) as file:  # type: ignore[arg-type]
            return read_foreign(file, f, _Meanings(weights_only is not False), None)  # type: ignore[arg-type]
    except CheckpointError as error:
        hint = (
            "\nWith weights_only=False, paths, namespaces, and dataclasses and modules that are imported are read too."
        )
        raise _Unreadable(f"{error}{hint * ('plain containers' in str(error) and weights_only is not False)}") from None


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """A class is made without its constructor, and given its saved attributes. A function is only handed on."""
    _safe.extend(
        each
        for each in safe_globals
        if inspect.isroutine(each) or (isinstance(each, type) and each.__new__ in _PLAIN_NEW)
    )


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    before = list(_safe)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _safe[:] = before


__all__ = ["add_safe_globals", "load", "safe_globals", "save"]
publish(__name__)
