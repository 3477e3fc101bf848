"""One clock orders recorded ops and writes, so that backward can tell whether a saved value has changed."""

import itertools
import weakref
from collections.abc import Callable, Iterable

from shapegrad.backends.reference import Array, owner

tick = itertools.count(1).__next__

leaf_changes = [0]
"""Counts the times that a leaf got other memory, or was frozen or thawed. A compiled function watches it."""

_written: dict[int, int] = {}
"""When each array that owns memory was last written, by its `id`. All views of it share the entry."""


def mark_written(array: Array) -> None:
    memory = owner(array)
    key = id(memory)
    if key not in _written:
        weakref.finalize(memory, _written.pop, key, None).atexit = False
    _written[key] = tick()


def write_marker(arrays: Iterable[Array]) -> Callable[[], None]:
    """Mark `arrays` as written, and return a function that cheaply does so again. The caller keeps them alive."""
    keys = []
    for array in arrays:
        mark_written(array)
        keys.append(id(owner(array)))
    return lambda: _written.update(dict.fromkeys(keys, tick()))


def written_since(array: Array, time: int) -> bool:
    return _written.get(id(owner(array)), 0) > time
