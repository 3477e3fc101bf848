"""The three ways in which PyTorch has laid out a pickle and its storages: a zip since 1.6, a row of pickles, a tar."""

from __future__ import annotations

import struct
import tarfile
import zipfile
from functools import partial
from typing import IO, Any

from shapegrad.io.budget import Budget
from shapegrad.io.pytorch.allowed import Allowed, Meanings, Name
from shapegrad.io.pytorch.machine import unpickle
from shapegrad.io.pytorch.storages import Storage
from shapegrad.io.zipped import open_entry
from shapegrad.shapes.spec import MAX_RANK

_BIG_ENDIAN = "it was saved on a big-endian machine"


class _Storages:
    """Those that a pickle refers to, by key. Tensors that name one key share their memory."""

    def __init__(self, budget: Budget, meanings: Meanings) -> None:
        self._allocate = partial(Storage.allocate, budget=budget, widen=meanings.widen)
        self.by_key: dict[str, Storage] = {}

    def allocate(self, key: object, kind: object, count: int) -> Storage:
        if not isinstance(kind, Name) or not kind.kind:
            raise ValueError("it is damaged: it refers to something that is no storage")
        if (storage := self.by_key.get(_key(key))) is None:
            storage = self.by_key[_key(key)] = self._allocate(kind.kind, count)
        if len(storage.array) != count or (count and storage.kind != kind.kind):
            raise ValueError("it is damaged: it gives one storage two dtypes or sizes")
        # Empty tensors of all dtypes may name one storage.
        return storage if count else self._allocate(kind.kind, 0)

    def refer(self, reference: Any) -> Storage:
        """The device that it names is passed over."""
        if reference[0] == "module":
            raise ValueError("it holds a whole model, which is code; save its state_dict() instead")
        _, kind, key, _, count, *rest = reference
        storage = self.allocate(key, kind, count)
        return storage.part(*rest[0][1:]) if rest and rest[0] is not None else storage


def read_zip(archive: zipfile.ZipFile, folder: str, meanings: Meanings, budget: Budget) -> Any:
    names = set(archive.namelist())
    if f"{folder}constants.pkl" in names:
        raise ValueError("it is a TorchScript archive, which is code; in PyTorch, save the module's state_dict()")
    if f"{folder}byteorder" in names:
        with open_entry(archive, f"{folder}byteorder") as file:
            if file.read(8) != b"little":
                raise ValueError(_BIG_ENDIAN)
    storages = _Storages(budget, meanings)
    allowed = Allowed(meanings, budget, storages.refer)
    with open_entry(archive, f"{folder}data.pkl") as file:
        value = unpickle(file, allowed, budget)
        file.read(1)  # The checksum is compared at the end.
    for key, storage in storages.by_key.items():
        with open_entry(archive, f"{folder}data/{key}") as file:
            storage.read(file)
            if file.read(1):
                raise ValueError(f"it is damaged: its storage {key!r:.20} is too long")
    return allowed.finish(value)


def read_pickles(file: IO[bytes], meanings: Meanings, budget: Budget) -> Any:
    storages = _Storages(budget, meanings)
    allowed = Allowed(meanings, budget, storages.refer)
    _magic, _version, system, value, order = (unpickle(file, allowed, budget) for _ in range(5))
    if not system["little_endian"]:
        raise ValueError(_BIG_ENDIAN)
    if (
        type(order) is not list
        or not all(type(key) is str for key in order)
        or sorted(order) != sorted(storages.by_key)
    ):
        raise ValueError("it is damaged: its storages are not those of its tensors")
    for key in order:
        if _integers(file, 1) != (len(storages.by_key[key].array),):
            raise ValueError(f"it is damaged: its storage {key!r:.20} has another size than its tensors say")
        storages.by_key[key].read(file)
    return allowed.finish(value)


def read_tar(file: IO[bytes], meanings: Meanings, budget: Budget) -> Any:
    """Some of the most used weights, such as torchvision's first ResNets, are this old."""
    members = _members(file)
    storages, tensors = _Storages(budget, meanings), dict[str, object]()
    allowed = Allowed(meanings, budget, lambda key: tensors[_key(key[0] if type(key) is tuple else key)])
    file.seek(members["storages"])
    for _ in range(unpickle(file, allowed, budget)):
        key, _, kind = unpickle(file, allowed, budget)
        storages.allocate(key, kind, *_integers(file, 1)).read(file)
    for key, whole, offset, count in unpickle(file, allowed, budget):
        storages.by_key[_key(key)] = storages.by_key[_key(whole)].part(offset, count)
    file.seek(members["tensors"])
    rebuild = allowed.find("torch._utils", "_rebuild_tensor")
    for _ in range(unpickle(file, allowed, budget)):
        key, storage, _ = unpickle(file, allowed, budget)
        rank = min(_integers(file, 1)[0] % 2**32, MAX_RANK + 1)
        shape, strides, (offset,) = (_integers(file, count) for count in (rank, rank, 1))
        tensors[_key(key)] = allowed.call(rebuild, (storages.by_key[_key(storage)], offset, shape, strides))
    file.seek(members["pickle"])
    return allowed.finish(unpickle(file, allowed, budget))


def _members(file: IO[bytes]) -> dict[str, int]:
    """Return where each member of a tar starts. `tarfile` would read extended headers of any length."""
    starts = {}
    while (header := file.read(tarfile.BLOCKSIZE)).strip(b"\0"):
        member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
        starts[member.name] = file.tell()
        file.seek(file.tell() + max(member.size, 0) + -member.size % tarfile.BLOCKSIZE)
    if not {"storages", "tensors", "pickle"} <= starts.keys():
        raise ValueError("it is a tar archive, but not one that torch.save wrote; unpack it first")
    return starts


def _key(key: object) -> str:
    if type(key) not in (str, int):
        raise ValueError("it is damaged: it refers to a storage or a tensor by something that is no key")
    return str(key)


def _integers(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))
