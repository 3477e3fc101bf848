"""Writes the zip format of `torch.save`, using only what PyTorch loads with `weights_only=True`."""

from __future__ import annotations

import collections
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import NAMES
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor
from shapegrad.io.pytorch.storages import KINDS

_CLASSES = {dtype: f"torch.{name}Storage" for name, dtype in KINDS.items()}
_ALIGNMENT = 64
"""Of each storage in the file, so that PyTorch can map it."""


class Call(NamedTuple):
    """A value that is made by calling the function of this name. Without `arguments`, the name itself."""

    name: str
    arguments: tuple[Any, ...] | None = None
    state: object = None
    """If it is a dict of attributes, the name is a class's, whose constructor is not run."""


def write_torch(value: object, file: IO[bytes], describe: Callable[[Any], Call | None]) -> None:
    """Write `value`. `describe` is asked first about each tensor, and about all that is not plain data."""
    pickler = _Pickler(describe)
    pickler.save(value, "the value")
    storages, pickled = pickler.finish()
    with zipfile.ZipFile(file, "w") as archive:
        records = {"data.pkl": pickled, "byteorder": b"little", "version": b"3\n"}
        for name, contents in (*records.items(), *((f"data/{key}", each) for key, each in enumerate(storages))):
            data = (
                contents if isinstance(contents, bytes) else np.ascontiguousarray(contents).reshape(-1).view("u1").data
            )
            entry, is_large = zipfile.ZipInfo(f"archive/{name}"), len(data) > zipfile.ZIP64_LIMIT // 2
            header = zipfile.sizeFileHeader + len(entry.filename) + 4 + 20 * is_large  # type: ignore[attr-defined]
            padding = -(archive.start_dir + header) % _ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=is_large) as stream:
                stream.write(data)


class _Pickler:
    """Python's own would import each name that it writes."""

    def __init__(self, describe: Callable[[Any], Call | None]) -> None:
        self._describe = describe
        self._chunks: list[bytes | Array] = [pickle.PROTO + b"\2"]
        """An array stands for the first arguments of its tensor, which depend on who else shares its memory."""
        self._memo: dict[int, tuple[int, object]] = {}

    def save(self, value: Any, place: str) -> None:
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if id(value) in self._memo:
            self._chunks.append(pickle.LONG_BINGET + struct.pack("<I", self._memo[id(value)][0]))
        elif value is None or isinstance(value, bool | int | float | str):
            self._chunks.append(_literal(value))
        elif type(value) is Call:
            self._call(value, value, place)
        elif (call := self._describe(value) or _as_call(value)) is not None:
            self._call(call, value, place)
            self._items(value.items() if type(value) is collections.OrderedDict else (), place)
        elif isinstance(value, Tensor):
            self._tensor(value)
        elif isinstance(value, tuple):
            self._all(pickle.MARK, value, pickle.TUPLE, place)
        elif isinstance(value, list | Mapping):
            self._chunks.append(pickle.EMPTY_LIST if isinstance(value, list) else pickle.EMPTY_DICT)
            self._remember(value)
            if isinstance(value, list):
                self._all(pickle.MARK, value, pickle.APPENDS, place)
            else:
                self._items(value.items(), place)
        else:
            hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
            raise TypeError(
                f"{place} is a {type(value).__name__}, and only tensors and plain containers are saved{hint}"
            )

    def _remember(self, value: object) -> None:
        self._chunks.append(pickle.LONG_BINPUT + struct.pack("<I", len(self._memo)))
        self._memo[id(value)] = len(self._memo), value  # It must stay alive for its `id` to stay its own.

    def _all(self, before: bytes, values: Iterable[object], after: bytes, place: str) -> None:
        self._chunks.append(before)
        for index, value in enumerate(values):
            self.save(value, f"{place}[{index}]")
        self._chunks.append(after)

    def _items(self, items: Iterable[tuple[object, object]], place: str) -> None:
        for key, value in items:
            self.save(key, f"a key of {place}")
            self.save(value, f"{place}[{key!r}]")
            self._chunks.append(pickle.SETITEM)

    def _call(self, call: Call, value: object, place: str) -> None:
        self._chunks.append(_name(call.name))
        if call.arguments is not None:
            action = pickle.NEWOBJ if isinstance(call.state, dict) else pickle.REDUCE
            self._all(pickle.MARK, call.arguments, pickle.TUPLE + action, place)
        self._remember(value)  # Its state may lead back to it.
        if call.state is not None:
            self.save(call.state, place)
            self._chunks.append(pickle.BUILD)

    def _tensor(self, tensor: Tensor) -> None:
        array, is_typed = tensor._read("save()"), NAMES[tensor.dtype] in _CLASSES
        self._chunks += _name(f"torch._utils._rebuild_tensor_v{2 if is_typed else 3}"), pickle.MARK, array
        rest = [tensor.requires_grad, collections.OrderedDict(), *([] if is_typed else [tensor.dtype])]
        self._all(b"", rest, pickle.TUPLE + pickle.REDUCE, "")
        self._remember(tensor)

    def finish(self) -> tuple[list[Array], bytes]:
        """Return the storages and the pickle."""
        groups: dict[object, list[int]] = collections.defaultdict(list)
        for at, array in enumerate(self._chunks):
            if isinstance(array, np.ndarray):
                can_share = (
                    array.size
                    and array.flags.aligned
                    and all(step >= 0 and not step % array.itemsize for step in array.strides)
                )
                groups[(id(owner(array)), array.dtype, _address(array) % array.itemsize) if can_share else at].append(
                    at
                )
        chunks: list[Any] = list(self._chunks)
        storages = []
        for key, places in enumerate(groups.values()):
            storage, layouts = _lay_out([chunks[at] for at in places])
            storages.append(storage)
            for at, layout in zip(places, layouts, strict=True):
                chunks[at] = _reference(storage, key) + b"".join(map(_literal, layout))
        return storages, b"".join([*chunks, pickle.STOP])


def _as_call(value: object) -> Call | None:
    if type(value) is collections.OrderedDict:
        return Call("collections.OrderedDict", ())
    if isinstance(value, collections.Counter):
        return Call("collections.Counter", (dict(value),))
    if isinstance(value, set):
        return Call("__builtin__.set", (list(value),))
    if isinstance(value, complex):
        return Call("__builtin__.complex", (value.real, value.imag))
    if isinstance(value, bytes):
        return Call("_codecs.encode", (value.decode("latin1"), "latin1"))
    if isinstance(value, bytearray):
        return Call("__builtin__.bytearray", (bytes(value),))
    return Call(f"torch.{NAMES[value]}") if isinstance(value, np.dtype) and value in NAMES else None


def _lay_out(arrays: list[Array]) -> tuple[Array, list[tuple[int, tuple[int, ...], tuple[int, ...]]]]:
    """Return one storage for arrays that share their memory, and each one's offset, shape and strides."""
    first, size = min(arrays, key=_address), arrays[0].itemsize
    if all(
        (_address(each), each.shape, each.strides) == (_address(first), first.shape, first.strides) for each in arrays
    ):
        strides = tuple(int(np.prod(first.shape[axis + 1 :])) for axis in range(first.ndim))
        return first, [(0, first.shape, strides)] * len(arrays)  # Only what it shows, and not all that it is part of.
    count = (max(np.lib.array_utils.byte_bounds(each)[1] for each in arrays) - _address(first)) // size
    layouts = [
        ((_address(each) - _address(first)) // size, each.shape, tuple(step // size for step in each.strides))
        for each in arrays
    ]
    return np.lib.stride_tricks.as_strided(first, (count,), (size,)), layouts


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _reference(storage: Array, key: int) -> bytes:
    kind = _CLASSES.get(NAMES[storage.dtype])
    parts = _literal("storage"), _name(kind or "torch.storage.UntypedStorage"), _literal(str(key)), _literal("cpu")
    count = _literal(storage.size if kind else storage.nbytes)
    return b"".join([pickle.MARK, *parts, count, pickle.TUPLE, pickle.BINPERSID])


def _name(dotted: str) -> bytes:
    module, _, name = dotted.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _literal(value: Any) -> bytes:
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(map(_literal, value)) + pickle.TUPLE
    if isinstance(value, str):
        text = value.encode("utf-8", "surrogatepass")
        return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    if value is not None and not isinstance(value, bool):  # A subclass, such as an enum, would be pickled as one.
        value = int(value) if isinstance(value, int) else float(value)
    return pickle.dumps(value, 2)[2:-1]
