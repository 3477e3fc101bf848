"""Runs an op's NumPy form on narrow floats: in float32, with one rounding at the end.

NumPy's own arithmetic on them is slow, and it adds up bfloat16 in bfloat16.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends import native
from shapegrad.backends.dtypes import NAMES
from shapegrad.backends.native.builder import Builder, Program
from shapegrad.backends.native.view import Buffer, Sizes, View
from shapegrad.backends.reference import Array, Kernel
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.spec import Spec

_FEW_ELEMENTS = 8 * 1024
"""NumPy converts so many in less time than it takes to build a program."""


def in_float32(forward: Kernel, dtypes: Sequence[str], writes: Sequence[int], *, is_native: bool) -> Kernel:
    """Return `forward` for narrow floats. `dtypes` are the results', and `writes` the inputs that change."""
    convert = _converted if is_native else np.asarray

    def run(*inputs: Array, **arguments: Any) -> Any:
        wide = [convert(array, "float32") if NAMES[array.dtype] in NARROW else array for array in inputs]
        found = forward(*wide, **arguments)
        for index in writes:
            if wide[index] is not inputs[index]:
                inputs[index][...] = convert(wide[index], NAMES[inputs[index].dtype])
        values = found if isinstance(found, tuple) else (found,)
        return tuple(
            convert(np.asarray(value), dtype) if dtype in NARROW else value
            for value, dtype in zip(values, dtypes, strict=False)
        )

    return run


def _converted(array: Array, dtype: str) -> Array:
    if array.size > _FEW_ELEMENTS and native.is_supported(array):
        strides = tuple([stride // array.itemsize for stride in array.strides])
        if program := _conversion(NAMES[array.dtype], dtype, array.shape, strides):
            return program(array)  # type: ignore[no-any-return]
    return np.asarray(array, dtype)


@functools.lru_cache(maxsize=256)
def _conversion(source: str, dtype: str, shape: Sizes, strides: Sizes) -> Program | None:
    view = View(Buffer("input", 0), source, shape, strides)
    return native.build(Builder(), "astype", [view], [Spec(shape, dtype)], {"dtype": dtype})
