"""Copies that behave as views: a write to one of a pair reaches the other.

A mirror stands in where strides cannot describe a view, as for a flattened channels-last image, or where a trace cannot
hold one, as for a row whose position is a tensor. Reading it costs no more than the copy.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shapegrad.backends.reference import Array
from shapegrad.core.clock import tick
from shapegrad.core.mode import no_grad
from shapegrad.core.samples import whole
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap


class Mirrored(NamedTuple):
    """Says that a primitive's result stands for a view of its first input. Where it is a copy, it owns its memory."""

    store: Callable[..., object]
    """`(source, values, *other inputs, **arguments)` writes the result's values back."""
    applies: Callable[[Array, Array], bool] = lambda source, result: True
    """`(source, result)`, where only some copies stand for a view."""


links: dict[int, dict[Link, None]] = {}
"""The links of each array that owns memory, by its `id`. Usually there are none."""

_changing_links = threading.RLock()


class Link:
    """Keeps a mirror equal to its part of the source. It lives as long as the mirror's memory."""

    __slots__ = ("_busy", "_keys", "_mirror", "_pull", "_push", "time")

    def __init__(
        self, source: Array, mirror: Array, push: Callable[[Tensor], object], pull: Callable[[Tensor], object]
    ) -> None:
        self.time = tick()
        self._keys = id(owner(source)), id(mirror)
        self._mirror: Callable[[], Array | None] = weakref.ref(mirror, lambda _: self.cut())
        self._push, self._pull = push, pull
        self._busy = False
        with _changing_links:
            for key in self._keys:
                links.setdefault(key, {})[self] = None

    def follow(self, written: Array) -> None:
        """Pass on a write to the memory `written`, which is one of the pair."""
        if self._busy or (mirror := self._mirror()) is None:
            return
        writable = mirror.flags.writeable
        self._busy = mirror.flags.writeable = True
        try:
            with no_grad():
                (self._push if written is mirror else self._pull)(wrap(mirror))
        finally:
            self._busy, mirror.flags.writeable = False, writable

    def leads_to(self, array: Array) -> bool:
        return self._mirror() is array

    def cut(self) -> None:
        self._mirror = lambda: None  # The weak reference's callback held this link, and so the source.
        with _changing_links:
            for key in self._keys:
                others = links.get(key, {})
                others.pop(self, None)
                if not others:
                    links.pop(key, None)


def _links_of(array: Array) -> list[Link]:
    return list(links.get(id(owner(array)), ()))


def propagate(written: Iterable[Array]) -> None:
    """Bring up to date whatever mirrors the arrays that were just written, or is mirrored by them."""
    for array in written:
        for link in _links_of(array):
            link.follow(owner(array))


def is_linked(array: Array, before: float = math.inf) -> bool:
    """Tell whether a write to `array` reaches other memory, through a link that was made `before` some time."""
    return bool(links) and any(link.time < before for link in _links_of(array))


def shares_writes(view: Array, source: Array) -> bool:
    """Tell whether `view`, which an op has just made of `source`, is on its memory or mirrors it."""
    view, source = whole(view), whole(source)
    return owner(view) is owner(source) or is_linked(view)


def release(arrays: Iterable[Array]) -> None:
    """Make plain copies of those `arrays` that are mirrors."""
    for array in arrays:
        for link in _links_of(array):
            if link.leads_to(array):
                link.cut()
