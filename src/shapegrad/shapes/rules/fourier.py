"""Rules of discrete Fourier transforms along one axis. `n` is the length of the signal."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.rules.elementwise import REAL_KINDS
from shapegrad.shapes.rules.linalg import working_dtype
from shapegrad.shapes.rules.manipulation import replaced
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec

NORMS = ("backward", "ortho", "forward")


def fft(sizes: Solver, x: Spec, *, n: Size, axis: int, norm: str) -> Spec:
    if norm not in NORMS:
        raise ValueError(f"fft: norm must be one of {', '.join(NORMS)}, not {norm!r}")
    sizes.require_at_least(sizes.size(n, "n"), 1, "the signal must not be empty")
    return Spec(replaced(x.shape, normalize_axis(axis, x.ndim), n), dtypes.complex_of(working_dtype(sizes, x)))


def rfft(sizes: Solver, x: Spec, *, n: Size, axis: int, norm: str) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    full = fft(sizes, x, n=n, axis=axis, norm=norm)
    return Spec(replaced(full.shape, normalize_axis(axis, x.ndim), n // 2 + 1), full.dtype)


def irfft(sizes: Solver, x: Spec, *, n: Size, axis: int, norm: str) -> Spec:
    full = fft(sizes, x, n=n, axis=axis, norm=norm)
    sizes.require_at_least(x.shape[axis], 1, "the spectrum must not be empty")
    return Spec(full.shape, dtypes.real_of(full.dtype))
