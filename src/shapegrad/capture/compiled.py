"""`sg.compile`: a function that records itself when it must, and replays itself when it can."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, Self, TypeVar, overload

from shapegrad.capture.cache import Cache
from shapegrad.capture.errors import CaptureWarning, Miss
from shapegrad.capture.replay import Capture
from shapegrad.core.mode import current_mode
from shapegrad.core.trees import is_module
from shapegrad.graph.python.control import unobserved

if TYPE_CHECKING:
    from shapegrad.capture.device.backend import DeviceBackend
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
_PROFILED_CALLS = 12
_MOST_WARNINGS = 8
"""For a function with a device, which has one for each reason."""

_RECORDING = threading.Lock()
"""Python has one set of hooks, so one thread records at a time. The others run eagerly meanwhile."""
os.register_at_fork(after_in_child=_RECORDING._at_fork_reinit)  # type: ignore[attr-defined]


class Options(NamedTuple):
    device: str | DeviceBackend | None = None
    precision: str = "float32"
    falls_back: bool = False
    """Whether reading a tensor's values makes even the first call eager, instead of raising."""


_DEFAULTS = Options()


class _Captures(Cache[Capture]):
    """All that a compiled function was told, and has learnt."""

    def __init__(self, options: Options) -> None:
        super().__init__(MAX_CAPTURES, _FREE_RECORDINGS)
        self.options = options
        self.device = _open(options.device, options.precision)
        self.history: History | None = None
        self.misses = 0
        """In a row."""
        self.refusals: set[str] = set()
        self.latest_refusal: str | None = None
        self.warnings: set[str] = set()

    def may_warn(self) -> bool:
        return len(self.warnings) < (1 if self.device is None else _MOST_WARNINGS)


def _open(device: str | DeviceBackend | None, precision: str) -> DeviceBackend | None:
    if device is None or device == "cpu":
        if precision != "float32":
            raise ValueError(f"compile: without a device the only precision is 'float32', not {precision!r}")
        return None
    from shapegrad.capture.device.backend import DeviceBackend

    if isinstance(device, DeviceBackend):
        return device
    if not isinstance(device, str):
        raise TypeError(f"compile: device must be a string such as 'cuda', not {type(device).__name__}")
    from shapegrad.capture.xla import open_device

    return open_device(device, precision)


class Compiled(Generic[P, R]):
    """What `sg.compile` returns: call it as you would the function."""

    __module__ = "shapegrad"

    def __init__(self, function: Callable[P, R], options: Options = _DEFAULTS) -> None:
        self._function = function
        self._captures = _Captures(options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        mode = current_mode()
        if mode.interpreters:  # an outer capture, a checkpoint or anomaly detection must see each op
            if self._captures.device is not None:
                unobserved(self._note_interpreters, mode.interpreters)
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
                return self._refused(result.cause, args, kwargs)  # type: ignore[no-any-return]
            miss = miss or result
        return self._missed(miss, args, kwargs)  # type: ignore[no-any-return]

    def _refused(self, cause: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if cause:
            self._note_refusal(cause, stacklevel=5)
        result = self._function(*args, **kwargs)
        if not cause and self._captures.device is not None:
            self._warn("a check failed there, and it handles the error", stacklevel=4)
        return result

    def _note_interpreters(self, interpreters: Sequence[object]) -> None:
        from shapegrad.capture.recorder import Recorder

        device = self._captures.device
        if device and not any(type(each) is Recorder and each.backend.name == device.name for each in interpreters):
            self._warn("it is called under a transform, or in a function that is compiled for elsewhere", stacklevel=4)

    def _missed(self, miss: Miss | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        captures = self._captures
        if not _RECORDING.acquire(blocking=False):  # That is no fault of this function's, so it counts as no miss.
            if captures.device is not None:
                self._warn("it has no capture for this call, and another thread is recording", stacklevel=4)
            return self._function(*args, **kwargs)
        try:
            captures.misses += 1
            if (miss is not None or not captures.entries) and captures.allows_attempt():
                return self._record(args, kwargs)
        finally:
            _RECORDING.release()
        if miss is not None and (captures.misses > _QUIET_MISSES or captures.device is not None):
            self._warn(miss.cause, stacklevel=4, where=" where it has no capture")
        elif captures.device is not None and not captures.warnings:
            self._warn(captures.latest_refusal or "it has no capture", stacklevel=4)
        return self._function(*args, **kwargs)

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from shapegrad.capture.recording import record
        from shapegrad.graph.python.heap import History

        captures = self._captures
        history = captures.history = captures.history or History()
        may_read = captures.options.falls_back or bool(captures.entries)
        result, capture, refusal = record(
            self._function, self._name(), args, kwargs, history, captures.device, may_read=may_read
        )
        # What has been seen to vary is no longer worth holding on to.
        captures.add(capture, lambda each: not each.constants.isdisjoint(history.varying))
        captures.misses = min(captures.misses, _HOPELESS_MISSES - 1)
        if refusal is not None:
            self._note_refusal(refusal.reason, at_once=refusal.is_certain, stacklevel=6)
        return result

    def _note_refusal(self, reason: str, *, at_once: bool = False, stacklevel: int) -> None:
        """Warn the second time: many a function does something at its first call only."""
        captures = self._captures
        captures.latest_refusal = reason
        if at_once or reason in captures.refusals:
            self._warn(reason, stacklevel)
        elif captures.may_warn():
            captures.refusals.add(reason)

    def _warn(self, reason: str, stacklevel: int, where: str = "") -> None:
        captures = self._captures
        if captures.may_warn() and reason not in captures.warnings:
            captures.warnings.add(reason)
            instead = f" on the CPU, and not on {captures.device.name}" if captures.device else ""
            message = f"compile: {self._name()} runs eagerly{instead}{where}, because {reason}"
            warnings.warn(message, CaptureWarning, stacklevel=stacklevel)

    def explain(self) -> str:
        """Return a table of the steps that the latest call ran or recorded, with their FLOPs, and the peak memory."""
        return self._explain()

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Call the function several times with these arguments, and return `explain()` with each step's time."""
        samples: list[Any] = []
        for _ in range(_PROFILED_CALLS):
            with ExitStack() as stack:
                for executable in filter(None, (each.executable for each in self._captures.entries)):
                    stack.enter_context(executable.profiling(samples))
                self(*args, **kwargs)
        return self._explain(samples)

    def _explain(self, samples: Sequence[Any] = ()) -> str:
        captures = self._captures
        if captures.entries and (executable := captures.entries[0].executable) is not None:
            return executable.explain(self._name(), samples)
        if captures.latest_refusal is None:
            return f"{self._name()} has no capture yet: call it first"
        return f"{self._name()} runs eagerly, because {captures.latest_refusal}"

    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy has no captures. A decorated function is found by its name, as functions are."""
        name = self._name()
        is_global = getattr(self._function, "__globals__", {}).get(name) is self
        return name if is_global else (compile_with, (self._function, self._captures.options))

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


class CompiledFunction(Compiled[P, R]):
    """A compiled function. As a class's attribute it is a method, whose first argument is the instance."""

    __module__ = "shapegrad"

    def __init__(self, function: Callable[P, R], options: Options = _DEFAULTS) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, options)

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
def compile(
    function: _Module[P, R], /, *, device: str | None = None, precision: str = "float32"
) -> CompiledModule[P, R]: ...
@overload
def compile(
    function: Callable[P, R], /, *, device: str | None = None, precision: str = "float32"
) -> CompiledFunction[P, R]: ...
@overload
def compile(
    *, device: str | None = None, precision: str = "float32"
) -> Callable[[Callable[P, R]], CompiledFunction[P, R]]: ...
def compile(function: Any = ..., /, *, device: str | None = None, precision: str = "float32") -> Any:
    """Return `function`, or a module, made to replay from C what it did the first time. It also is a decorator.

    It may be a whole training step, with `zero_grad`, `backward` and `step`. It gives what the function gives: all
    that it reads from Python is checked on each call, and all that it changes there is changed again. Sizes and
    numbers that vary become inputs. What cannot be replayed runs eagerly, with one `CaptureWarning`.

    With a `device`, such as `"cuda"`, it replays there, and its tensors stay there until the host reads them.
    `precision` is that of float32 matrix products on the device.
    """
    if function is ...:
        return functools.partial(compile, device=device, precision=precision)
    return compile_with(function, Options(device, precision))


def compile_with(function: Any, options: Options) -> Any:
    if isinstance(function, Compiled):
        earlier = function._captures.options
        if options.device is None:
            options = earlier._replace(falls_back=earlier.falls_back or options.falls_back)
        return function if options == earlier else compile_with(function._function, options)
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not {type(function).__name__}")
    return (CompiledModule if is_module(function) else CompiledFunction)(function, options)
