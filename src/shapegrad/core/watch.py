"""How `compile` learns which modules a function used, and whether they have changed since."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

_PLAIN = (bool, int, float, str, tuple)
_stamp = object()
"""Replaced at every assignment to any watched object, so that an untouched world costs one comparison."""
_lock = threading.Lock()
_open: list[tuple[int, Snapshot]] = []
"""The snapshots being taken, each with its thread."""


class Watched:
    """An object whose attributes a captured function may depend on, such as a module or an optimiser."""

    if not TYPE_CHECKING:  # Type checkers would take these as leave to assign any name.

        def __setattr__(self, name, value):
            global _stamp
            _note(self)
            object.__setattr__(self, name, value)
            _stamp = object()

        def __delattr__(self, name):
            global _stamp
            _note(self)
            object.__delattr__(self, name)
            _stamp = object()


class Snapshot:
    """The attributes of every watched object that a block used, as the block first found them."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[Watched, dict[str, object]]] = {}
        self._checked_at: object = None
        self._verdict = True

    def holds(self) -> bool:
        """Tell whether all of them are as they were. `eval()` and then `train()` makes this true again."""
        stamp = _stamp
        if self._checked_at is not stamp:
            self._verdict = next(self.changes(), None) is None
            self._checked_at = stamp
        return self._verdict

    def changes(self) -> Iterator[tuple[Watched, str]]:
        """Yield each object and attribute name that was assigned, added or deleted."""
        for watched, before in self._found.values():
            now = _attributes(watched)
            for name in {**before, **now}:
                if name not in before or name not in now or not _same(before[name], now[name]):
                    yield watched, name

    def _add(self, watched: Watched) -> None:
        if id(watched) not in self._found:
            self._found[id(watched)] = watched, dict(_attributes(watched))


@contextmanager
def watching() -> Iterator[Snapshot]:
    """Yield a snapshot that takes in each watched object that this thread touches inside the block."""
    entry = threading.get_ident(), Snapshot()
    with _lock:
        _open.append(entry)
        # Reads are intercepted only while somebody watches, so that they are plain and fast at all other times.
        Watched.__getattribute__ = _noted_read  # type: ignore[method-assign,assignment]
    try:
        yield entry[1]
    finally:
        with _lock:
            _open.remove(entry)
            if not _open:
                del Watched.__getattribute__


def _noted_read(watched: Watched, name: str) -> object:
    _note(watched)
    return object.__getattribute__(watched, name)


def _note(watched: Watched) -> None:
    for thread, snapshot in tuple(_open):
        if thread == threading.get_ident():
            snapshot._add(watched)


def _attributes(watched: Watched) -> dict[str, object]:
    attributes: dict[str, object] = object.__getattribute__(watched, "__dict__")
    return attributes


def _same(before: object, now: object) -> bool:
    if before is now:
        return True
    if type(before) is not type(now) or type(before) not in _PLAIN:
        return False
    if isinstance(before, tuple) and isinstance(now, tuple):
        return len(before) == len(now) and all(map(_same, before, now))
    return before == now
