"""`torch.jit`. Scripting and tracing return what they are given, which then runs as plain Python."""

import typing
from typing import Any, Final, TypeVar

from shapegrad.torch._calls import publish
from shapegrad.torch._settings import never
from shapegrad.torch.nn import Module

_T = TypeVar("_T")


class ScriptModule(Module): ...


def script(obj: _T, *args: object, **kwargs: object) -> _T:
    return obj


trace = script_method = script_if_tracing = export = unused = interface = freeze = script
_overload_method = _unwrap_optional = script
is_scripting = is_tracing = never


def ignore(drop: Any = False, **kwargs: object) -> Any:
    return drop if callable(drop) else script


def annotate(the_type: object, the_value: _T) -> _T:
    return the_value


__all__ = [
    "Final", "ScriptModule", "annotate", "export", "freeze", "ignore", "interface", "is_scripting", "is_tracing",
    "script", "script_if_tracing", "script_method", "trace", "unused",
]  # fmt: skip
_SUBMODULES = "annotations"
Dict, List, Optional, Tuple = typing.Dict, typing.List, typing.Optional, typing.Tuple  # noqa: UP006
publish(__name__)
