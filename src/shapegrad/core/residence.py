"""A storage's copies on devices: which are the newest, and when values move.

A copy is of one array, which may be any view of the storage's memory. Whichever copies exist are valid, since a write
drops all those that it outdates. One that is *newer* than the host's memory makes the storage stale.
"""

from __future__ import annotations

import math
import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import DType
from shapegrad.core.storage import Storage, span, stale, storage_of, storages, view_at

LOCK = threading.RLock()
"""Held to change any copy, and from when a program takes its buffers until its new ones are stored."""


class Part(NamedTuple):
    """A strided view of a buffer, in elements. They are counted with the buffer's axes in `order`, outermost first."""

    order: tuple[int, ...]
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]


class Device(Protocol):
    name: str

    def upload(self, array: Array) -> Any: ...
    def download(self, buffer: Any) -> Array: ...
    def extract(self, buffer: Any, part: Part) -> Any: ...


class Ledger(Protocol):
    """Hears of the traffic in values that were meant to stay on a device."""

    def note(self, verb: str, shape: tuple[int, ...]) -> None: ...


@dataclass
class Transfers:
    uploads: int = 0
    downloads: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0


transfers = Transfers()
"""All that this process has moved."""


class Place(NamedTuple):
    """Where an array lies, in bytes. A copy cannot hold the array, which must be free to go."""

    start: int
    stop: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def overlaps(self, other: Place) -> bool:
        return self.start < other.stop and other.start < self.stop

    def as_part_of(self, whole: Place) -> Part | None:
        itemsize, offset = self.dtype.itemsize, self.address - whole.start
        is_dense = whole.address == whole.start and whole.stop - whole.start == math.prod(whole.shape) * itemsize
        order = tuple(sorted(range(len(whole.shape)), key=lambda axis: -whole.strides[axis]))
        is_within = whole.start <= self.start and self.stop <= whole.stop
        if (
            not (is_dense and is_within)
            or self.dtype != whole.dtype
            or any(n % itemsize for n in (offset, *self.strides))
        ):
            return None
        return Part(order, self.shape, offset // itemsize, tuple(stride // itemsize for stride in self.strides))


class Copy:
    __slots__ = ("buffer", "device", "is_newer", "is_only", "ledger", "place", "storage")

    def __init__(self, siblings: Copies, device: Device, place: Place, buffer: Any) -> None:
        # The storage lets go of its copies when its memory is freed. A direct link would wait for the collector.
        self.storage, self.device, self.place = siblings.storage, device, place
        self.buffer = buffer
        """None once it has been dropped."""
        self.is_newer = False
        self.is_only = False
        """Whether its values are nowhere else, so that another write to it outdates nothing."""
        self.ledger: Ledger | None = None
        """None for an argument or a result, whose copy is kept only while it is of use."""
        siblings.entries[device.name, place] = self

    def take_lead(self) -> None:
        """The device has written to it."""
        self.is_newer = self.is_only = True
        stale[self.storage.key] = self.storage
        for other in tuple(self.storage.copies.entries.values()):
            if other is not self and other.place.overlaps(self.place):
                other.drop()

    def drop(self) -> None:
        if self.buffer is not None and (siblings := self.storage.copies) is not None:
            del siblings.entries[self.device.name, self.place]
        self.buffer = None


class Copies:
    """Those of one storage. storage.h calls `fetch` and `drop`."""

    __slots__ = ("entries", "storage")

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.entries: dict[tuple[str, Place], Copy] = {}

    def settle(self) -> list[Copy]:
        """Bring the newer ones to the host, and return them. The caller holds the lock."""
        newer = [copy for copy in self.entries.values() if copy.is_newer]
        for copy in newer:
            array = view_at(self.storage, *copy.place[2:])
            np.copyto(array, copy.device.download(copy.buffer), casting="no")
            copy.is_newer = copy.is_only = False
            transfers.downloads += 1
            transfers.downloaded_bytes += array.nbytes
        stale.pop(self.storage.key, None)
        return newer

    def fetch(self) -> None:
        """The host is about to read."""
        with LOCK:
            fetched = self.settle()
            for copy in fetched:
                if copy.ledger is None:
                    copy.drop()
        report(fetched, "reads")

    def drop(self) -> None:
        """The host is about to write, or may do so from now on."""
        with LOCK:
            self.settle()
            dropped = [*self.entries.values()]
            for copy in dropped:
                copy.drop()
            if self.storage.copies is self:
                self.storage.copies = None
        report(dropped, "writes to")


def report(copies: list[Copy], verb: str) -> None:
    """This may raise, where warnings are errors, so it comes when all is in order."""
    for copy in copies:
        if copy.ledger is not None:
            copy.ledger.note(verb, copy.place.shape)


def _locate(array: Array) -> tuple[Copies, Place]:
    storage = storage_of(array)
    if storage.copies is None:
        storage.copies = Copies(storage)
    return storage.copies, Place(*span(array), array.shape, array.strides, array.dtype)


def copy_on(device: Device, array: Array, *, will_write: bool) -> Copy:
    """Return the copy of `array` on `device`, which is made if there is none. The caller holds the lock.

    Where the storage is volatile, the caller drops it after one use.
    """
    copies, place = _locate(array)
    copy = copies.entries.get((device.name, place))
    if copy is not None and (copy.is_newer or not will_write):
        return copy
    for newer in [each for each in copies.entries.values() if each.is_newer and each.place.overlaps(place)][:1]:
        if not will_write and newer.device.name == device.name and (part := place.as_part_of(newer.place)):
            newer.is_only = False
            return Copy(copies, device, place, device.extract(newer.buffer, part))
        report(copies.settle(), "needs another copy of")
    if copy is not None:
        return copy
    copy = Copy(copies, device, place, device.upload(array))
    transfers.uploads += 1
    transfers.uploaded_bytes += array.nbytes
    return copy


def adopt(device: Device, array: Array, buffer: Any) -> Copy:
    """Make `buffer` the values of a new `array`, which is not filled until somebody reads it."""
    copies, place = _locate(array)
    copy = Copy(copies, device, place, buffer)
    copy.take_lead()
    return copy


_inherited: list[Any] = []


def _before_fork() -> None:
    """A device's runtime does not survive a fork, so the child needs all values on the host."""
    LOCK.acquire()
    for storage in list(stale.values()):
        if (_kept := storage.memory) is not None:
            storage.copies.settle()


def _in_child() -> None:
    """Even freeing a buffer would call that runtime."""
    LOCK._at_fork_reinit()  # type: ignore[attr-defined]
    for storage in list(storages.values()):
        _inherited.extend(copy.buffer for copy in (storage.copies.entries.values() if storage.copies else ()))


os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=_in_child)
