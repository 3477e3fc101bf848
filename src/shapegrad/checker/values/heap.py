"""Mutable containers, and snapshots that let two branches start from the same state."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from shapegrad.shapes.symbolic.sizes import spend, tick

_ENTRIES_PER_TERM = 16
"""Copying a list counts as work, or one that is doubled again and again would fill the memory."""


class List(list[Any]):
    """A list of the checked program."""

    __slots__ = ("born",)

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.extend(entries)
        spend(len(self) // _ENTRIES_PER_TERM)
        self.born = tick()


class Table(dict[Any, Any]):
    """A dict of the checked program, an object's attributes, or a function's variables."""

    __slots__ = ("born",)

    def __init__(self, entries: Any = ()) -> None:
        if entries:
            self.update(entries)
        self.born = tick()


Container: TypeAlias = List | Table


class Snapshot:
    """The contents that containers had at one moment. A container is copied only when it is about to change."""

    __slots__ = ("saved", "taken")

    def __init__(self) -> None:
        self.taken = tick()
        self.saved: dict[int, tuple[Container, Any]] = {}


class Heap:
    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []

    def touch(self, container: Container) -> None:
        """Call this before changing a container."""
        for snapshot in self.snapshots:
            if container.born < snapshot.taken and id(container) not in snapshot.saved:
                snapshot.saved[id(container)] = container, container.copy()

    def store(self, table: Table, key: object, value: object) -> None:
        if self.snapshots:
            self.touch(table)
        table[key] = value

    def replace(self, container: Container, contents: Any) -> None:
        self.touch(container)
        if isinstance(container, List):
            container[:] = contents
            spend(len(container) // _ENTRIES_PER_TERM)
        else:
            container.clear()
            container.update(contents)

    def snapshot(self) -> Snapshot:
        self.snapshots.append(Snapshot())
        return self.snapshots[-1]

    def restore(self, snapshot: Snapshot) -> None:
        for container, contents in list(snapshot.saved.values()):
            self.replace(container, contents)

    def release(self, snapshot: Snapshot) -> None:
        if snapshot in self.snapshots:
            self.snapshots.remove(snapshot)
