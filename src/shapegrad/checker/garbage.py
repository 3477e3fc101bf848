"""Pausing Python's garbage collector, whose passes over syntax trees would add a third to the time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.freeze()  # Together, these make what was built old, without a pass over it.
            gc.unfreeze()
            gc.enable()
