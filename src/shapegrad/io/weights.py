"""`sg.save` and `sg.load`. They import the safetensors library when first called, which keeps start-up short."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shapegrad.backends.reference import Array
from shapegrad.core.tensor import Tensor

PathLike: TypeAlias = str | os.PathLike[str]


def save(tensors: Mapping[str, Tensor | NDArray[np.generic]], path: PathLike) -> None:
    """Write tensors by name, such as a `state_dict()`, as a safetensors file. A view is saved as it is seen.

    The save is atomic: after a kill or a full disk, an earlier file at `path` is still whole.
    """
    from shapegrad.io.archive import write_archive

    if not isinstance(tensors, Mapping):
        hint = "pass its state_dict()" if hasattr(tensors, "state_dict") else 'write sg.save({"name": tensor}, path)'
        raise TypeError(f"save takes a dict from names to tensors first, not a {type(tensors).__name__}; {hint}")
    write_archive(Path(path), {name: _values(name, value) for name, value in tensors.items()}, {})


def load(path: PathLike, *, max_bytes: int | None = None, widen: bool = True) -> dict[str, Any]:
    """Return the tensors in a safetensors, PyTorch or `.npz` file, in an index's shards, or in a model's folder.

    A file of `torch.save` comes back as it was nested. No code runs: all but tensors and plain containers is refused
    with a `CheckpointError`, as is one that unpacks to more than `max_bytes`. bfloat16 is widened to float32, unless
    `widen` is false.
    """
    from shapegrad.io.reading import read_weights

    return read_weights(Path(path), max_bytes, widen=widen)


def _values(name: object, value: object) -> Array:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a string, not {name!r}")
    if isinstance(value, Tensor):
        return value._read("sg.save()")
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is a tensor of {type(value).__module__}; convert it with sg.from_dlpack")
    raise TypeError(f"{name} is a {type(value).__name__}, not a tensor; sg.save_checkpoint stores nested state")
