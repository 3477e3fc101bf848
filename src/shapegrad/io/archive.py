"""One safetensors file: arrays by name, and text metadata."""

import errno
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from shapegrad.backends.dtypes import named
from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import as_dtype
from shapegrad.io.atomic import replacing
from shapegrad.io.diagnosis import diagnose
from shapegrad.io.errors import unreadable
from shapegrad.shapes.spec import MAX_RANK

_DTYPES = {
    "BOOL": "?",
    "BF16": "bfloat16",
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}
"""How the bytes of each safetensors dtype that we take are read."""

_COMPLEX128 = "shapegrad.complex128"
"""safetensors has no such dtype. This entry lists the tensors that are stored as float64 with a last axis of 2."""

_BLOCK = 2**18
"""How many float32 numbers are read at a time."""


class Archive(NamedTuple):
    arrays: dict[str, Array]
    metadata: dict[str, str]


def write_archive(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """Replace the file at `path`, all at once."""
    if "__metadata__" in arrays:
        raise ValueError("safetensors reserves the name __metadata__")
    # The library writes an array's memory as it lies, whatever the strides.
    stored = {name: dense(array) for name, array in arrays.items()}
    if wide := [name for name, array in stored.items() if array.dtype == np.complex128]:
        stored |= {name: stored[name][..., None].view(np.float64) for name in wide}
        metadata = {**metadata, _COMPLEX128: json.dumps(wide)}
    with replacing(path) as draft:
        try:
            # "pt" promises PyTorch's weight layouts; the transformers library looks for it.
            safetensors.numpy.save_file(stored, draft, {"format": "pt", **metadata})
        except safetensors.SafetensorError as error:
            raise _os_error(error) from None


def dense(array: Array) -> Array:
    """Return the values that `array` shows, in C order and this machine's byte order."""
    return np.asarray(array, as_dtype(array.dtype.newbyteorder("=")), order="C")


def _os_error(error: Exception) -> OSError:
    number = re.search(r"(?:os error|code:) (\d+)", str(error))
    return OSError(int(number[1]), os.strerror(int(number[1]))) if number else OSError(errno.EIO, str(error))


def read_archive(path: Path, *, widen: bool = False) -> Archive:
    """Return the file's arrays, each with memory of its own. With `widen`, bfloat16 becomes float32."""
    if path.exists() and not path.is_file():
        raise unreadable(path, "it is a folder" if path.is_dir() else "it is a device or a pipe, not a file")
    try:
        arrays, metadata = _read(path, widen)
        if _COMPLEX128 in metadata:
            arrays |= {name: _as_complex(arrays.get(name)) for name in _names(metadata[_COMPLEX128])}
        for name, array in arrays.items():
            if array.ndim > MAX_RANK:
                raise ValueError(f"{name} has {array.ndim} axes, and a tensor has at most {MAX_RANK}")
    except safetensors.SafetensorError as error:
        raise unreadable(path, diagnose(path, str(error))) from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise unreadable(path, error) from None
    except MemoryError:
        raise MemoryError(f"cannot load {path}: its tensors do not fit in memory") from None
    return Archive(arrays, metadata)


def _read(path: Path, widen: bool) -> Archive:
    """Have the library validate the file, and read it here: the library would hold each byte twice."""
    while True:
        with path.open("rb") as file:
            layouts, metadata = _read_header(path)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Or else a save has just replaced it.
                file.seek(8 + int.from_bytes(file.read(8), "little"))
                arrays = {name: _read_array(file, *layout, widen) for name, layout in layouts.items()}
                return Archive(arrays, metadata)


def _read_header(path: Path) -> tuple[dict[str, tuple[str, list[int]]], dict[str, str]]:
    """Return each tensor's dtype and shape, in the order in which they lie without gaps, and the metadata."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            layouts = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
            metadata = file.metadata() or {}
    except OSError as error:
        if _os_error(error).errno == errno.ENOMEM:  # The library maps the whole file.
            raise MemoryError from None
        raise
    for name, (kind, _) in layouts.items():
        if kind not in _DTYPES:
            raise ValueError(f"{name} has the dtype {kind}, which shapegrad does not have")
    return layouts, metadata


def _read_array(file: IO[bytes], kind: str, shape: list[int], widen: bool) -> Array:
    widens = widen and kind == "BF16"
    array = np.empty(shape, np.float32 if widens else named(_DTYPES[kind]))
    (fill_from_bfloat16 if widens else fill)(array, file)
    return dense(array)


def fill(array: Array, file: Any) -> None:
    """Read the next bytes of a file into a dense array. A zip's entry reads through a copy, hence the blocks."""
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, raw.size, 4 * _BLOCK):
        block = raw[start : start + 4 * _BLOCK]
        if file.readinto(block.data) != block.size:
            raise ValueError("it is truncated: a tensor's data ends early")
    if array.dtype.kind == "b":  # Kernels count on 0 and 1.
        np.minimum(raw, 1, out=raw)


def fill_from_bfloat16(array: Array, file: IO[bytes]) -> None:
    """Read into float32 numbers, of which those are the upper half."""
    bits = array.reshape(-1).view(np.uint32)
    for start in range(0, bits.size, _BLOCK):
        block = bits[start : start + _BLOCK]
        fill(halves := np.empty(block.size, "<u2"), file)
        block[...] = halves
        block <<= 16


def _names(text: str) -> list[str]:
    names = json.loads(text)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"its {_COMPLEX128} entry is not a list of names")
    return names


def _as_complex(pairs: Array | None) -> Array:
    if pairs is None or pairs.dtype != np.float64 or pairs.shape[-1:] != (2,):
        raise ValueError(f"its {_COMPLEX128} entry names a tensor that does not hold pairs of float64")
    return pairs.view(np.complex128)[..., 0]
