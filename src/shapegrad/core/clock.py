"""One clock orders recorded ops and writes, so that backward can tell whether a saved value has changed."""

import itertools
import weakref
from collections import deque
from collections.abc import Callable, Iterable

from shapegrad.backends.reference import Array, owner

_time = itertools.count(1)
tick = _time.__next__

last_rebinding = [0]
"""When any tensor was last given other memory."""

_written: dict[int, int] = {}
"""When each array that owns memory was last written, by its `id`. All views of it share the entry."""

last_write = deque([0], maxlen=1)
"""When any array was last written. Between a forward and its backward, usually none is."""

# Reads the clock and stores it in one step, so that no other thread can put an earlier time there afterwards.
_note_write = map(last_write.append, _time).__next__


def mark_written(*arrays: Array) -> None:
    now = tick()
    for array in arrays:
        key = id(array if array.base is None else owner(array))
        if key not in _written:
            weakref.finalize(owner(array), _written.pop, key, None).atexit = False
        _written[key] = now
    _note_write()


def write_marker(arrays: Iterable[Array]) -> Callable[[], None]:
    """Mark `arrays` as written, and return a function that cheaply does so again. The caller keeps them alive."""
    keys = []
    for array in arrays:
        mark_written(array)
        keys.append(id(owner(array)))

    latest = 0

    def mark() -> None:
        nonlocal latest
        now = tick()
        if now != latest + 1:  # Otherwise nothing was recorded since the last mark, which therefore still serves.
            _written.update(dict.fromkeys(keys, now))
            _note_write()
            now += 1
        latest = now

    return mark


def written_since(array: Array, time: int) -> bool:
    return last_write[0] > time and _written.get(id(owner(array)), 0) > time
