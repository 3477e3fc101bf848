"""`sg.compile`: a function that records itself when it must, and replays itself when it can."""

from __future__ import annotations

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from shapegrad.autograd.accumulation import ACCUMULATING
from shapegrad.capture.arguments import StandIns, identify
from shapegrad.capture.errors import CaptureWarning
from shapegrad.capture.recording import record
from shapegrad.capture.replay import Capture
from shapegrad.capture.state import Watched
from shapegrad.core.mode import current_mode
from shapegrad.core.tensor import Tensor

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

MAX_CAPTURES = 16
"""Per function. Each may hold an arena."""
_WORTHWHILE_USES = 10
"""A capture that is dropped after fewer replays has cost more than it saved."""

_next_use = itertools.count(1).__next__


class Compiled(Generic[P, R]):
    """What `sg.compile` returns: call it as you would the function."""

    __module__ = "shapegrad"

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._captures: dict[Hashable, tuple[Capture, ...]] = {}
        self._on_trial: set[Hashable] = set()
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        mode = current_mode()
        if mode.interpreters:  # an outer capture, a checkpoint or anomaly detection must see each op
            return self._function(*args, **kwargs)
        key, tensors = identify(args, kwargs, mode)
        change = "its arguments' shapes or Python values differ"
        for capture in self._captures.get(key, ()):
            if locks := capture.reads_grads and capture.effects is not None:
                ACCUMULATING.acquire()
            try:
                if (mismatch := capture.mismatch(tensors)) is None:
                    capture.uses += 1
                    capture.last_use = _next_use()
                    return self._function(*args, **kwargs) if capture.effects is None else capture.replay(tensors)
            finally:
                if locks:
                    ACCUMULATING.release()
            change = mismatch
        return self._record(key, StandIns(args, kwargs, tensors), change)  # type: ignore[no-any-return]

    def explain(self) -> str:
        """Return a table of the steps that the latest call ran or recorded, with their FLOPs, and the peak memory."""
        from shapegrad.capture.explanation import explain

        return explain(self._name(), self._latest())

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Call the function several times with these arguments, and return `explain()` with each step's time."""
        from shapegrad.capture.explanation import PROFILED_CALLS, explain, timed_replay

        samples = []
        for _ in range(PROFILED_CALLS):
            key, tensors = identify(args, kwargs, current_mode())
            capture = next((each for each in self._captures.get(key, ()) if each.mismatch(tensors) is None), None)
            if capture is None or capture.effects is None:
                self(*args, **kwargs)
            else:
                capture.last_use = _next_use()
                samples.append((capture, timed_replay(capture, tensors)))
        latest = self._latest()
        return explain(self._name(), latest, [times for capture, times in samples if capture is latest])

    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def _all(self) -> list[tuple[Hashable, Capture]]:
        return [(key, capture) for key, captures in list(self._captures.items()) for capture in captures]

    def _latest(self) -> Capture | None:
        return max((capture for _, capture in self._all()), key=lambda capture: capture.last_use, default=None)

    def _record(self, key: Hashable, stand_ins: StandIns, change: str) -> Any:
        earlier = self._captures.get(key, ())
        pins = {tensor for each in earlier for _, pin in each.pins if (tensor := pin()) is not None}
        other_pins: set[Tensor] | None = None if pins <= set(stand_ins.given) else pins
        rebound = {(id(owner), name): (owner, name) for each in earlier for owner, name in each.rebound}
        moving = dict.fromkeys(tensor for each in earlier for tensor in each.moved())
        result, capture, may_pass = record(self._function, stand_ins, other_pins, rebound.values(), moving)
        with self._lock:
            if may_pass and key not in self._on_trial and len(self._on_trial) < MAX_CAPTURES:
                self._on_trial.add(key)
                return result
            self._on_trial.discard(key)
            evicted = self._store(key, capture)
        if capture.refusal is not None:
            self._warn(capture.refusal, f"runs eagerly, because {capture.refusal}")
        elif evicted is not None and evicted.uses < _WORTHWHILE_USES:
            advice = "pass numbers that change as tensors, and pad to a few shapes"
            self._warn("", f"was captured more than {MAX_CAPTURES} times, most recently because {change}; {advice}")
        return result

    def _store(self, key: Hashable, capture: Capture) -> Capture | None:
        """Keep `capture`, and return the one that had to make room for it, if any."""
        capture.last_use = _next_use()
        self._captures[key] = (capture, *self._captures.get(key, ()))
        if len(stored := self._all()) <= MAX_CAPTURES:
            return None
        key, oldest = min(stored, key=lambda entry: entry[1].last_use)
        self._captures[key] = tuple(each for each in self._captures[key] if each is not oldest)
        if not self._captures[key]:
            del self._captures[key]
        return oldest

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(f"compile: {self._name()} {message}", CaptureWarning, stacklevel=4)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy has no captures. A decorated function is found by its name, as functions are."""
        name = self._name()
        is_global = getattr(self._function, "__globals__", {}).get(name) is self
        return name if is_global else (compile, (self._function,))

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


class CompiledFunction(Compiled[P, R]):
    """A compiled function. As a class's attribute it is a method, with captures of its own for each instance."""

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
    _OWN = ("_function", "_captures", "_on_trial", "_warned", "_lock")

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

    It may be a whole training step, with `zero_grad`, `backward` and `step`. New shapes or Python arguments capture
    again, and so does an assignment to an attribute of a module that it used. Other Python state, such as a
    global number, is read once.
    """
    if isinstance(function, Compiled):
        return function
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not {type(function).__name__}")
    return (CompiledModule if isinstance(function, Watched) else CompiledFunction)(function)
