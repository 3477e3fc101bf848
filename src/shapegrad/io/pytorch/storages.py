"""PyTorch's storages, which are flat memory, and its tensors, which are views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from shapegrad.backends.dtypes import NAMES, named
from shapegrad.backends.reference import Array
from shapegrad.io.archive import fill, fill_from_bfloat16
from shapegrad.io.budget import Budget, require_counts
from shapegrad.shapes.spec import MAX_RANK

KINDS = {
    **{"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"},
    **{"BFloat16": "bfloat16", "Half": "float16", "Float": "float32", "Double": "float64"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}
"""The dtype of each class of storage, such as `FloatStorage`. Other dtypes lie in an `UntypedStorage` of bytes."""


def dtype_for(kind: str, *, widen: bool) -> np.dtype[Any]:
    return named("float32" if widen and kind == "bfloat16" else kind)


class Storage(NamedTuple):
    kind: str
    array: Array

    @classmethod
    def allocate(cls, kind: str, count: int, budget: Budget, *, widen: bool) -> Storage:
        require_counts([count], "a storage's size")
        dtype = dtype_for(kind, widen=widen)
        budget.spend(count * dtype.itemsize)
        return cls(kind, np.empty(count, dtype))

    def read(self, file: IO[bytes]) -> None:
        (fill if NAMES[self.array.dtype] == self.kind else fill_from_bfloat16)(self.array, file)

    def part(self, offset: int, count: int) -> Storage:
        require_counts([offset, count], "a part of a storage")
        if offset + count > len(self.array):
            raise ValueError("it is damaged: a part reaches beyond its storage")
        return Storage(self.kind, self.array[offset : offset + count])


def view(flat: Array, offset: int, shape: Sequence[int], strides: Sequence[int], budget: Budget) -> Array:
    """Return a tensor's view of its storage. If it shows an element twice, it is read-only."""
    if not len(shape) == len(strides) <= MAX_RANK:
        raise ValueError(f"a tensor needs a stride for each of at most {MAX_RANK} axes")
    require_counts([offset, *shape, *strides], "a tensor's size, stride or offset")
    if 0 in shape:
        return np.empty(shape, flat.dtype)
    span, overlaps = 1, False
    for stride, size in sorted(zip(strides, shape, strict=True)):
        overlaps |= size > 1 and stride < span
        span += stride * (size - 1)
    if offset + span > len(flat):
        raise ValueError("it is damaged: a tensor reaches beyond its storage")
    if overlaps:  # It costs nothing yet, but its first use would.
        budget.spend(math.prod(shape) * flat.itemsize)
    steps = [min(stride, len(flat)) * flat.itemsize for stride in strides]
    array: Array = np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps)
    array.flags.writeable = not overlaps
    return array
