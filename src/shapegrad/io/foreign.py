"""The files of PyTorch and NumPy, told by their contents and not by their names."""

import errno
import os
import struct
import tarfile
import tokenize
import zipfile
import zlib
from typing import IO, Any

from shapegrad.core.tensor import wrap
from shapegrad.io.budget import Budget
from shapegrad.io.diagnosis import container_of, foreign_kind
from shapegrad.io.errors import unreadable
from shapegrad.io.pytorch import containers
from shapegrad.io.pytorch.allowed import Meanings
from shapegrad.io.zipped import read_npz
from shapegrad.shapes.spec import MAX_RANK

_DAMAGE = (
    *(TypeError, LookupError, AttributeError, ArithmeticError, EOFError, RecursionError, NotImplementedError),
    *(SyntaxError, tokenize.TokenError, struct.error, zlib.error, zipfile.BadZipFile, tarfile.TarError),
)
"""What the standard library's parsers raise, and ours where a file has a value of the wrong type."""


def read_foreign(file: IO[bytes], name: object, meanings: Meanings, max_bytes: int | None) -> Any:
    """Return what a file holds from its current position on. Raises `CheckpointError` for any fault of its own."""
    start = file.tell()
    container = container_of(head := file.read(512))
    budget = Budget(file.seek(0, os.SEEK_END) - start, max_bytes)
    file.seek(start)
    try:
        if container == "zip":
            return _read_zip(file, meanings, budget)
        if container is None:
            raise ValueError(foreign_kind(head) or "it was not written by torch.save")
        return (containers.read_pickles if container == "pickles" else containers.read_tar)(file, meanings, budget)
    except ValueError as error:
        raise unreadable(name, error) from None
    except _DAMAGE as error:
        raise unreadable(name, f"it is truncated or damaged ({type(error).__name__}: {error})") from None
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):  # That comes of an offset that lies before the file's start.
            raise
        raise unreadable(name, f"it is damaged ({error})") from None
    except MemoryError:
        raise MemoryError(f"cannot load {name}: its tensors do not fit in memory") from None


def _read_zip(file: IO[bytes], meanings: Meanings, budget: Budget) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        if all(name.endswith(".npy") for name in names):
            arrays = read_npz(archive, budget)
            if any(array.ndim > MAX_RANK for array in arrays.values()):
                raise ValueError(f"a tensor has at most {MAX_RANK} axes")
            return {name: meanings.tensor(wrap(array), False, False) for name, array in arrays.items()}
        pickles = [name for name in names if name.count("/") == 1 and name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise ValueError("it is a zip archive, but not one that torch.save or np.savez wrote; unpack it first")
        return containers.read_zip(archive, pickles[0].removesuffix("data.pkl"), meanings, budget)
