"""Memory that the function under `vmap` makes for itself, as by `sg.zeros`.

In a loop each sample would make its own. Here all share one, until a batched value is written to it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from shapegrad.backends.reference import Array
from shapegrad.core.clock import mark_written
from shapegrad.core.memory import array_of
from shapegrad.core.primitive import Primitive
from shapegrad.core.samples import declare_sample, whole
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.ops.conversion import copy
from shapegrad.ops.manipulation import broadcast_to


class View(NamedTuple):
    """How a view was taken."""

    source: Array
    primitive: Primitive
    operands: tuple[Tensor, ...]
    arguments: dict[str, Any]


class Scratch:
    def __init__(self, level: object) -> None:
        self._level = level
        self._arrays: dict[int, tuple[weakref.ref[Array], View | None]] = {}
        """By `id`. A view comes after its source."""
        self._replaced: dict[int, Array] = {}
        """By the `id` of a batch's memory, the shared memory whose place it took."""

    def __contains__(self, array: Array) -> bool:
        entry = self._arrays.get(id(array))
        return entry is not None and entry[0]() is array

    def add(self, array: Array, view: View | None = None) -> None:
        self._arrays.pop(id(array), None)
        self._arrays[id(array)] = weakref.ref(array), view

    def root_of(self, array: Array) -> Array | None:
        """Return the array that `array` is a view of, if the function made that."""
        if array not in self:
            return None
        while (view := self._arrays[id(array)][1]) is not None:
            array = view.source
        return array

    def separate(self, array: Array, size: int, take: Callable[[View], Array]) -> None:
        """Give each sample its own copy of a root. `take` repeats a view of it on the whole batch."""
        root = wrap(array)
        batch = array_of(copy(broadcast_to(root, (size, *root.shape))))
        self._replaced[id(owner(whole(batch)))] = whole(array)
        declare_sample(array, batch, self._level)
        batched = {id(array)}
        for reference, view in list(self._arrays.values()):
            if view is not None and id(view.source) in batched and (each := reference()) is not None:
                declare_sample(each, take(view), self._level)
                batched.add(id(each))

    def note_write(self, batch: Array) -> None:
        """Ops that ran before the samples were separated may have saved the shared memory."""
        if self._replaced and (shared := self._replaced.get(id(owner(whole(batch))))) is not None:
            mark_written(shared)
