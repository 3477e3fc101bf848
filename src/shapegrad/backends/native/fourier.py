"""Lowerings of Fourier transforms of many lines at once. NumPy takes few lines, long ones, and large prime factors."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View, merge_axes
from shapegrad.backends.reference import Array
from shapegrad.formulas.numbers import is_symbolic

_PRECISIONS = {"float32": "float32", "complex64": "float32", "float64": "float64", "complex128": "float64"}
_FEWEST_LINES, _LONGEST = 4, 2**14
_RADICES = math.prod((2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31))


def _roots(n: int, dtype: str) -> Array:
    """Return the (n, 2) parts of `exp(-2j * pi * k / n)`. Taking out quarter turns makes those exact."""
    turns, rest = np.divmod(4 * np.arange(n), n)
    roots: Array = np.array([1, -1j, -1, 1j])[turns] * np.exp(-0.5j * math.pi * rest / n)
    return roots.view(np.float64).reshape(n, 2).astype(dtype)


def _transform(
    inverse: bool, program: Builder, results: Results, x: View, *, n: int, axis: int, norm: str
) -> View | None:
    precision = _PRECISIONS.get(results[0].dtype)
    if precision is None or _PRECISIONS.get(x.dtype) != precision:
        return None
    n = int(n)
    if n > _LONGEST or pow(_RADICES, _LONGEST.bit_length(), n) or x.size < max(_FEWEST_LINES * x.shape[axis], 1):
        return None
    result = program.allocate(*results[0])
    order = [*(other for other in range(x.ndim) if other != axis % x.ndim), axis]
    lines = merge_axes([result.permute(order), x.permute(order)], 0, x.ndim - 1)
    scale = n**-0.5 if norm == "ortho" else 1 / n if (norm == "backward") == inverse else 1
    program.emit("fourier", [*lines, program.constant(_roots(n, precision))], [inverse], [scale], precision)
    return result


def _has_new_roots(*, n: int, **_: object) -> bool:
    return is_symbolic(n)


lowering("fft", "rfft", by_size=_has_new_roots)(partial(_transform, False))
lowering("ifft", "irfft", by_size=_has_new_roots)(partial(_transform, True))
