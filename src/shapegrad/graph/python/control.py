"""What the library's own code can say to an observer that follows it."""

from collections.abc import Callable

from shapegrad.graph.python import _frames

intercepted, unobserved = _frames.intercepted, _frames.unobserved


def is_observed() -> bool:
    return _frames.observer() is not None


def fill_in(container: object, add_missing: Callable[[], bool]) -> None:
    """Call `add_missing`, which says whether it added anything to `container`. It counts as done before the call."""
    unobserved(_fill_in, container, add_missing)


def _fill_in(container: object, add_missing: Callable[[], bool]) -> None:
    if add_missing() and (active := _frames.observer()) is not None:
        found = active.heap.known.get(id(container))
        if found is not None and (found.places or found.is_read):
            active.heap.client.postpone(f"it fills in `{found.name}` anew on each call")
