"""Choosing the reader for a file of weights, by its contents."""

from functools import partial
from pathlib import Path
from typing import Any

from shapegrad.core.memory import host_values
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.archive import Archive, read_archive
from shapegrad.io.diagnosis import container_of, read_head
from shapegrad.io.errors import unreadable
from shapegrad.io.shards import is_index, read_sharded, weights_at
from shapegrad.io.ties import find_ties


def read_weights(path: Path, max_bytes: int | None, *, widen: bool) -> dict[str, Any]:
    path = weights_at(path)
    head = _head(path)
    if container_of(head):
        return _read_foreign(path, max_bytes, widen)
    read_shard = partial(_read_shard, max_bytes=max_bytes, widen=widen)
    arrays, metadata = read_sharded(path, read_shard) if is_index(path, head) else read_archive(path, widen=widen)
    tied = {name: arrays[kept] for name, kept in find_ties(arrays, metadata).items()}
    return {name: wrap(array) for name, array in sorted((tied | arrays).items())}


def _head(path: Path) -> bytes:
    return read_head(path) if path.is_file() else b""  # Reading a pipe could wait for ever.


def _read_shard(path: Path, max_bytes: int | None, widen: bool) -> Archive:
    if not container_of(_head(path)):
        return read_archive(path, widen=widen)
    if not isinstance(state := _read_foreign(path, max_bytes, widen), dict):
        raise unreadable(path, "a shard must hold a dict of tensors")
    return Archive({name: host_values(each) for name, each in state.items() if isinstance(each, Tensor)}, {})


def _read_foreign(path: Path, max_bytes: int | None, widen: bool) -> dict[str, Any]:
    from shapegrad.io.foreign import read_foreign
    from shapegrad.io.pytorch.allowed import Meanings

    with path.open("rb") as file:
        return read_foreign(file, path, Meanings(widen=widen), max_bytes)  # type: ignore[no-any-return]
