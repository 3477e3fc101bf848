"""What a variable, a dict or a list held at some time, in a form that C can check in nanoseconds."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from types import CellType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from shapegrad.capture import _loops
from shapegrad.core.tensor import Tensor

_T = TypeVar("_T")

Container: TypeAlias = object
"""A dict, list or cell, which C can check. Or a deque, or an object with slots, which are left to Python."""

ABSENT: Any = object()
"""The value of an attribute that an object does not have itself, or of a missing item."""
WHOLE: Any = object()
"""The key whose value is a tuple of all that a list or dict holds."""

_loops.bind(Tensor, ABSENT, WHOLE)


class Binding(NamedTuple):
    """`container[key]` was `value`. loops.c reads it."""

    container: Container
    key: object
    value: object
    name: str = ""
    """What the user calls it."""

    def renewed(self) -> Binding:
        return binding(self.container, self.key, self.name)

    def holds(self) -> bool:
        return same(self.value, self.renewed().value)


def binding(container: Container, key: Any, name: str = "") -> Binding:
    """Return what `container` holds now under `key`."""
    value: object
    if isinstance(container, CellType):
        try:
            value = container.cell_contents
        except ValueError:
            value = ABSENT
    elif isinstance(container, dict):
        value = tuple(chain.from_iterable(dict.items(container))) if key is WHOLE else dict.get(container, key, ABSENT)
    elif isinstance(container, list | deque):
        value = tuple(container) if key is WHOLE else container[key] if key < len(container) else ABSENT
    else:
        value = getattr(container, key, ABSENT)
    return Binding(container, key, value, name)


def same(before: object, now: object) -> bool:
    """Numbers, strings and tuples of them count by value, and all else by identity."""
    if before is now:
        return True
    if type(before) is not type(now):
        return False
    if isinstance(before, tuple) and isinstance(now, tuple):
        return len(before) == len(now) and all(map(same, before, now))
    return isinstance(before, int | float | str) and repr(before) == repr(now)


def remembering(read: Callable[[], _T], sources: Sequence[Container]) -> Callable[[], _T]:
    """Return `read`, made to run only when the contents of one of the `sources` have changed."""
    latest: tuple[tuple[Binding, ...], _T] | None = None

    def remembered() -> _T:
        nonlocal latest
        if latest is None or not _loops.all_hold(latest[0]):
            latest = tuple([binding(source, WHOLE) for source in sources]), read()
        return latest[1]

    return remembered if sources else read
