"""`sg.compile`: a function that records itself when it must, and replays itself when it can."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from shapegrad.capture.cache import Cache
from shapegrad.capture.errors import CaptureWarning, Miss
from shapegrad.capture.replay import Capture
from shapegrad.core.mode import current_mode
from shapegrad.core.trees import is_module

if TYPE_CHECKING:
    from shapegrad.graph.python.heap import History

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

MAX_CAPTURES = 64
"""Per function."""
_FREE_RECORDINGS = 4
_QUIET_MISSES = 16
"""So many calls in a row may find no capture before there is a warning."""
_HOPELESS_MISSES = 32
"""After so many in a row, only one call in so many looks for a capture."""

_RECORDING = threading.Lock()
"""Python has one set of hooks, so one thread records at a time. The others run eagerly meanwhile."""
os.register_at_fork(after_in_child=_RECORDING._at_fork_reinit)  # type: ignore[attr-defined]


class _Captures(Cache[Capture]):
    """All that a compiled function has learnt."""

    def __init__(self) -> None:
        super().__init__(MAX_CAPTURES, _FREE_RECORDINGS)
        self.history: History | None = None
        self.misses = 0
        """In a row."""
        self.refusals: set[str] = set()
        self.latest_refusal: str | None = None
        self.has_warned = False
        self.falls_back = False
        """Whether reading a tensor's values makes even the first call eager, instead of raising."""


class Compiled(Generic[P, R]):
    """What `sg.compile` returns: call it as you would the function."""

    __module__ = "shapegrad"

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._captures = _Captures()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        mode = current_mode()
        if mode.interpreters:  # an outer capture, a checkpoint or anomaly detection must see each op
            return self._function(*args, **kwargs)
        captures, miss = self._captures, None
        kept = captures.entries
        for capture in () if captures.misses > _HOPELESS_MISSES and captures.misses % _HOPELESS_MISSES else kept:
            result = capture.replay(args, kwargs, mode)
            if type(result) is not Miss or result.is_final:
                capture.uses += 1
                captures.misses = 0
                if capture is not kept[0]:
                    captures.promote(capture)
                if type(result) is not Miss:
                    return result  # type: ignore[no-any-return]
                if result.cause:
                    self._note_refusal(result.cause)
                return self._function(*args, **kwargs)
            miss = miss or result
        return self._missed(miss, args, kwargs)  # type: ignore[no-any-return]

    def _missed(self, miss: Miss | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        captures = self._captures
        if not _RECORDING.acquire(blocking=False):  # That is no fault of this function's, so it counts as no miss.
            return self._function(*args, **kwargs)
        try:
            captures.misses += 1
            if (miss is not None or not captures.entries) and captures.allows_attempt():
                return self._record(args, kwargs)
        finally:
            _RECORDING.release()
        if miss is not None and captures.misses > _QUIET_MISSES:
            self._warn(f"runs eagerly where it has no capture, because {miss.cause}", stacklevel=4)
        return self._function(*args, **kwargs)

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from shapegrad.capture.recording import record
        from shapegrad.graph.python.heap import History

        captures = self._captures
        history = captures.history = captures.history or History()
        may_read = captures.falls_back or bool(captures.entries)
        result, capture, refusal = record(self._function, self._name(), args, kwargs, history, may_read=may_read)
        # What has been seen to vary is no longer worth holding on to.
        captures.add(capture, lambda each: not each.constants.isdisjoint(history.varying))
        captures.misses = min(captures.misses, _HOPELESS_MISSES - 1)
        if refusal is not None:
            self._note_refusal(refusal.reason, at_once=refusal.is_certain, stacklevel=6)
        return result

    def _note_refusal(self, reason: str, *, at_once: bool = False, stacklevel: int = 4) -> None:
        """Warn the second time: many a function does something at its first call only."""
        captures = self._captures
        captures.latest_refusal = reason
        if at_once or reason in captures.refusals:
            self._warn(f"runs eagerly, because {reason}", stacklevel)
        elif not captures.has_warned:
            captures.refusals.add(reason)

    def _warn(self, message: str, stacklevel: int) -> None:
        if not self._captures.has_warned:
            self._captures.has_warned = True
            warnings.warn(f"compile: {self._name()} {message}", CaptureWarning, stacklevel=stacklevel)

    def explain(self) -> str:
        """Return a table of the steps that the latest call ran or recorded, with their FLOPs, and the peak memory."""
        return self._explain()

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Call the function several times with these arguments, and return `explain()` with each step's time."""
        from shapegrad.capture.explanation import PROFILED_CALLS

        samples: list[Any] = []
        for _ in range(PROFILED_CALLS):
            with ExitStack() as stack:
                for executable in filter(None, (each.executable for each in self._captures.entries)):
                    stack.enter_context(executable.profiling(samples))
                self(*args, **kwargs)
        return self._explain(samples)

    def _explain(self, samples: Sequence[Any] = ()) -> str:
        from shapegrad.capture.explanation import explain

        captures = self._captures
        if captures.entries and (executable := captures.entries[0].executable) is not None:
            return explain(self._name(), executable, samples)
        if captures.latest_refusal is None:
            return f"{self._name()} has no capture yet: call it first"
        return f"{self._name()} runs eagerly, because {captures.latest_refusal}"

    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy has no captures. A decorated function is found by its name, as functions are."""
        name = self._name()
        is_global = getattr(self._function, "__globals__", {}).get(name) is self
        return name if is_global else (falling_back if self._captures.falls_back else compile, (self._function,))

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


class CompiledFunction(Compiled[P, R]):
    """A compiled function. As a class's attribute it is a method, whose first argument is the instance."""

    __module__ = "shapegrad"

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function)

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: CompiledFunction[Concatenate[S, Q], R], instance: S, owner: type | None = None, /
    ) -> Compiled[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self if instance is None or not hasattr(type(self._function), "__get__") else _Method(self, instance)


class _Method:
    """A compiled function that is bound to its first argument."""

    def __init__(self, function: Compiled[..., Any], instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self) -> str:
        return self.__func__.explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        return self.__func__.profile(self.__self__, *args, **kwargs)


class CompiledModule(Compiled[P, R]):
    """A compiled module. All but calling it goes to the module, so it can stand wherever that can."""

    __module__ = "shapegrad"
    _OWN = ("_function", "_captures")

    @property
    def _orig_mod(self) -> Any:
        """The module itself, by the name that PyTorch code knows."""
        return self._function

    def __getattr__(self, name: str) -> Any:
        if name in self._OWN:
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._OWN:
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            """Makes `isinstance` agree, and so a parent module finds the parameters."""
            return type(self._function)

        def __reduce_ex__(self, protocol):
            return self.__reduce__()

        def train(self, mode=True):
            self._function.train(mode)
            return self

        def eval(self):
            return self.train(False)


class _Module(Protocol[P, R_co]):
    training: bool

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


@overload
def compile(function: _Module[P, R], /) -> CompiledModule[P, R]: ...
@overload
def compile(function: Callable[P, R], /) -> CompiledFunction[P, R]: ...
def compile(function: Any, /) -> Any:
    """Return `function`, or a module, made to replay from C what it did the first time. It also is a decorator.

    It may be a whole training step, with `zero_grad`, `backward` and `step`. It gives what the function gives: all
    that it reads from Python is checked on each call, and all that it changes there is changed again. Sizes and
    numbers that vary become inputs. What cannot be replayed runs eagerly, with one `CaptureWarning`.
    """
    if isinstance(function, Compiled):
        return function
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not {type(function).__name__}")
    return (CompiledModule if is_module(function) else CompiledFunction)(function)


def falling_back(function: Any) -> Any:
    """Return `compile(function)`, made to run eagerly with a warning where that raises `CaptureError`."""
    compiled = compile(function)
    compiled._captures.falls_back = True
    return compiled
