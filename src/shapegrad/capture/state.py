"""How the layers above tell a capture about Python state that must keep taking effect.

Outside a capture, each function here just calls its argument.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from shapegrad.capture.bindings import Container, remembering

_T = TypeVar("_T")


class Listener(Protocol):
    """A capture in progress."""

    def attribute_read(self, owner: Watched, name: str) -> None: ...
    def attribute_written(self, owner: Watched, name: str) -> None: ...
    def guard(self, read: Callable[[], object], value: object) -> None: ...
    def live(self, read: Callable[[], NDArray[Any]], array: NDArray[Any]) -> None: ...
    def repeat(self, action: Callable[[], object]) -> None: ...
    def initialised(self, container: dict[Any, Any]) -> None: ...


class _Current(threading.local):
    listener: Listener | None = None
    repeating: Listener | None = None
    """The listener, once it has been given an action to repeat."""


_current = _Current()
_listeners = 0
_listeners_lock = threading.Lock()

changes = [0]
"""Counts assignments to watched objects. While it stands still, a replay need not look at any attribute."""


class Watched:
    """An object whose attributes a compiled function depends on: assigning to one that it read captures again."""

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        changes[0] += 1
        if _current.listener is not None:
            _current.listener.attribute_written(self, name)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        changes[0] += 1
        if _current.listener is not None:
            _current.listener.attribute_written(self, name)


def _observed_getattribute(self: Watched, name: str) -> Any:
    if _current.listener is not None:
        _current.listener.attribute_read(self, name)
    return object.__getattribute__(self, name)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Report this thread's use of Python state to `listener`."""
    global _listeners
    # The hook would slow every attribute of every module, so it exists only while some thread captures.
    with _listeners_lock:
        _listeners += 1
        Watched.__getattribute__ = _observed_getattribute  # type: ignore[assignment, method-assign]
    previous, _current.listener = _current.listener, listener
    try:
        yield
    finally:
        _current.listener, _current.repeating = previous, None
        with _listeners_lock:
            _listeners -= 1
            if not _listeners:
                del Watched.__getattribute__


def _unheard(function: Callable[[], _T]) -> _T:
    listener, _current.listener = _current.listener, None
    try:
        return function()
    finally:
        _current.listener = listener


def is_capturing() -> bool:
    return _current.listener is not None


def guard(read: Callable[[], _T], *sources: Container) -> _T:
    """Return `read()`. A compiled function calls it before each replay, and captures again unless it is equal.

    Where it depends on nothing but the items of some `sources`, name them: it is then called only when they change.
    """
    if _current.listener is None:
        return read()
    read = remembering(read, sources)
    value = _unheard(read)
    _current.listener.guard(read, value)
    return value


def guard_changing(read: Callable[[], _T]) -> _T:
    """The same as `guard`, for what a repeated action may change. Guards run first, so after one nothing can hold."""
    if _current.listener is not None and _current.listener is _current.repeating:
        guard(object)
    return guard(read)


def live(read: Callable[[], NDArray[Any]], *sources: Container) -> NDArray[Any]:
    """Return the array `read()`. Each replay reads new values, of the same shape and dtype, as `guard` would."""
    if _current.listener is None:
        return read()
    array = np.array(_unheard(read))
    _current.listener.live(remembering(read, sources), array)
    return array


def initialised(container: dict[Any, Any]) -> None:
    """Say that what this call added to `container` is state made at first use, which the next call only finds there."""
    if _current.listener is not None:
        _current.listener.initialised(container)


def repeat(action: Callable[[], object]) -> None:
    """Call `action`, which changes Python state only. Each replay calls it again, in order with the `live` reads."""
    if _current.listener is None:
        action()
    else:
        _unheard(action)
        _current.listener.repeat(action)
        _current.repeating = _current.listener
