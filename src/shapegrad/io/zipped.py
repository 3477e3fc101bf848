"""Zip archives, as `torch.save` and `np.savez` write them."""

import io
import math
import zipfile
from typing import IO, Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import NAMES
from shapegrad.io.archive import dense, fill
from shapegrad.io.budget import Budget, require_counts

_MAX_HEADER_BYTES = 2**14


def open_entry(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        entry = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it is damaged: it lacks the entry {name!r}") from None
    # The other methods unpack all that they are handed at once.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise ValueError(f"its entry {name!r} is encrypted, or compressed with another method than deflate")
    if getattr(entry, "CRC", None) == 0:  # PyTorch can be told to compute no checksums.
        del entry.CRC
    return archive.open(entry)


def read_npz(archive: zipfile.ZipFile, budget: Budget) -> dict[str, Array]:
    arrays = {}
    for name in archive.namelist():
        with open_entry(archive, name) as file:
            arrays[name.removesuffix(".npy")] = _read_npy(file, name.removesuffix(".npy"), budget)
    return arrays


def _read_npy(file: IO[bytes], name: str, budget: Budget) -> Array:
    head: Any = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # NumPy would read as much as the header claims to have.
    formats = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(head) == (1, 0) else formats.read_array_header_2_0
    shape, is_column_major, dtype = read_header(head)
    if dtype.newbyteorder("=") not in NAMES:
        kind = "Python objects, which only a pickle can make" if dtype.hasobject else f"{dtype}, which no tensor can"
        raise ValueError(f"its array {name!r} holds {kind}")
    require_counts(shape, f"a size of {name!r}")
    budget.spend(math.prod(shape) * dtype.itemsize)
    file.seek(head.tell())
    array = np.empty(shape[::-1] if is_column_major else shape, dtype)
    fill(array, file)
    if file.read(1):  # Reaching the end also has the checksum compared.
        raise ValueError(f"it is damaged: its array {name!r} is longer than its shape")
    return dense(array.T if is_column_major else array)
