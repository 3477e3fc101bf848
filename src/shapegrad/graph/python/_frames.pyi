from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeAlias, TypeVar

from shapegrad.graph.python.observer import Observer

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ById: TypeAlias = dict[int, Any]

EMPTY: Any
"""Stands for an operand's slot that holds no object."""
IS_SUPPORTED: bool

def start(observer: Observer, known: _ById, scopes: _ById, shortcuts: _ById, plain_types: _ById, /) -> bool:
    """Report this thread's frames to `observer`. Return False if another is at work, or a debugger has the word."""

def stop() -> bool:
    """Return whether the observer saw everything."""

def map_variables(function: Callable[[Any], Any], frame: FrameType, /) -> None:
    """Put `function(value)` in the place of each variable's value, in the frame of a generator that is at rest."""

def observer() -> Observer | None: ...
def on_enter(*event: object) -> None: ...
def on_instruction(*event: object) -> None: ...
def unobserved(function: Callable[_P, _R], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
    """Call `function` unseen. It may only fill in state that is missing, since no replay will call it."""

def intercepted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, or what the observer puts in its place."""
