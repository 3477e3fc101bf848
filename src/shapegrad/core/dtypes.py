"""The dtypes that a tensor may have. They are NumPy dtypes, which jaxtyping reads."""

import builtins
from typing import TypeAlias

import numpy as np

from shapegrad.backends.dtypes import NAMES as NAMES
from shapegrad.backends.dtypes import kind_of as kind_of
from shapegrad.backends.dtypes import named
from shapegrad.shapes.dtypes import BITS, default_of
from shapegrad.shapes.errors import DTypeError

DType: TypeAlias = np.dtype[np.generic]
DTypeLike: TypeAlias = DType | type[np.generic] | type[complex] | type[float] | type[int] | str

bool = np.dtype(np.bool_)
int8 = np.dtype(np.int8)
int16 = np.dtype(np.int16)
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)
uint8 = np.dtype(np.uint8)
uint16 = np.dtype(np.uint16)
uint32 = np.dtype(np.uint32)
uint64 = np.dtype(np.uint64)
float16 = np.dtype(np.float16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
complex64 = np.dtype(np.complex64)
complex128 = np.dtype(np.complex128)

SCALARS: dict[type, str] = {kind: kind.__name__ for kind in (builtins.bool, int, float, complex)}
"""The kind of each type of Python scalar."""


def as_dtype(dtype: DTypeLike) -> DType:
    """Return one of our dtypes. Python's `float` means the default dtype, as its values do."""
    try:
        found = named(default_of(SCALARS[dtype]) if isinstance(dtype, type) and dtype in SCALARS else dtype)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    if dtype is None or found not in NAMES:
        raise DTypeError(f"a tensor cannot have dtype {dtype}", f"it may have {', '.join(BITS)}")
    return found
