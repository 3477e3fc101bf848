"""Between NumPy's arrays and the graph's views, whose offsets count from the first element of a buffer's array."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array, owner

_K = TypeVar("_K")


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def describe(array: Array, buffer: Buffer, origin: int) -> View:
    """Return `array` as a view of `buffer`, whose first element is at the address `origin`."""
    size = array.itemsize
    offset = (address(array) - origin) // size if array.size else 0
    return View(buffer, dtype_name(array), array.shape, tuple([step // size for step in array.strides]), offset)


_DTYPE_NAMES: dict[object, str] = {}


def dtype_name(array: Array) -> str:
    """NumPy works `dtype.name` out anew each time, which takes longer than a small op."""
    return _DTYPE_NAMES.get(array.dtype) or _DTYPE_NAMES.setdefault(array.dtype, array.dtype.name)


def is_whole(view: View) -> bool:
    """Tell whether `view` covers each byte of its buffer exactly once."""
    if view.offset or view.size * view.itemsize != view.buffer.nbytes:
        return False
    return view.is_dense() or view.is_dense(view.order)


def same_layout(left: View, right: View) -> bool:
    return (left.dtype, left.shape) == (right.dtype, right.shape) and (left.strides == right.strides or not left.size)


def is_compact(array: Array) -> bool:
    """Tell whether `array` fills the memory that it is on, in some order of axes."""
    return array.nbytes == owner(array).nbytes and _flat(array) is not None


def _flat(array: Array) -> Array | None:
    if not array.flags.c_contiguous:
        array = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    return array if array.flags.c_contiguous else None


def window(base: Array, view: View) -> Array:
    """Return the elements of `view`, given the array of its buffer. Both have one owner, if that is dense."""
    size, memory = view.itemsize, owner(base)
    strides = [stride * size for stride in view.strides]
    flat = _flat(memory)
    if not view.size:
        return np.empty(view.shape, view.dtype)
    if flat is not None:
        start = view.offset * size + (0 if memory is base else address(base) - address(memory))
        array: Array = np.ndarray(view.shape, view.dtype, flat, start, strides)
    else:
        array = np.asarray(_Foreign(base, view, tuple(strides)))
    if not base.flags.writeable or any(n > 1 and not step for n, step in zip(view.shape, strides, strict=True)):
        array.flags.writeable = False
    return array


class _Foreign:
    """Describes a window on strided memory that NumPy does not own."""

    def __init__(self, base: Array, view: View, strides: tuple[int, ...]) -> None:
        self.base = base
        self.__array_interface__ = {
            "version": 3,
            "shape": view.shape,
            "typestr": np.dtype(view.dtype).str,
            "strides": strides,
            "data": (address(base) + view.offset * view.itemsize, False),
        }


def laid_out(values: Array, view: View) -> Array:
    """Return a copy of `values` that is laid out as the dense `view` is."""
    array = window(np.empty(view.size, view.dtype), view)
    array[...] = values
    return array


def held_elsewhere(arrays: Mapping[_K, Array]) -> set[_K]:
    """Return the keys of the arrays that anything but this mapping refers to, views of them included."""
    counts = [sys.getrefcount(array) for each in (arrays, {None: np.empty(0)}) for array in each.values()]
    return {key for key, count in zip(arrays, counts, strict=False) if count > counts[-1]}
