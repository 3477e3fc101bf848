"""NumPy's dtypes, by the names that rules use.

bfloat16 comes from ml_dtypes. Importing that can take longer than importing all of shapegrad, so it waits for the first
use of the dtype.
"""

import importlib
from typing import Any

import numpy as np

from shapegrad.shapes.dtypes import BITS


def named(name: Any) -> np.dtype[Any]:
    """Return `np.dtype(name)`, whether or not NumPy has met bfloat16 yet."""
    if isinstance(name, str) and name == "bfloat16" and name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def kind_of(dtype: np.dtype[Any]) -> str:
    """Return `dtype.kind`, but "f" for bfloat16, which NumPy takes for raw bytes."""
    kind = dtype.kind
    return "f" if kind == "V" and dtype.type.__name__ == "bfloat16" else kind


class _Names(dict[np.dtype[Any], str]):
    """Iteration gives only NumPy's own."""

    def __contains__(self, dtype: object) -> bool:
        return super().__contains__(dtype) or (
            isinstance(dtype, np.dtype) and dtype.kind != kind_of(dtype) and dtype.isnative
        )

    def __missing__(self, dtype: np.dtype[Any]) -> str:
        if dtype not in self:
            raise KeyError(dtype)
        return "bfloat16"


NAMES = _Names({np.dtype(name): name for name in BITS if name != "bfloat16"})
"""The name of each dtype that a tensor may have. `dtype.name` would cost microseconds."""
