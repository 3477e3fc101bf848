"""Dtypes by name, and how they combine.

At run time a dtype is one of NumPy's names. The checker may know only a kind (`"float"`), or nothing (`UNKNOWN`).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

DType: TypeAlias = str

UNKNOWN = "unknown"
KINDS = ("bool", "int", "float", "complex")
"""Each kind can hold the ones before it. `"int"` covers the unsigned dtypes too."""

BITS = {
    "bool": 8,
    **{f"int{bits}": bits for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": bits for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    "bfloat16": 16,
    **{f"complex{bits}": bits for bits in (64, 128)},
}

NARROW = ("float16", "bfloat16")
"""The floats that only store values. An op computes with them as float32, and rounds its result."""


class _DefaultFloat:
    """What `sg.set_default_dtype` chose for this process."""

    name: DType = "float32"
    settings = 0
    """How often it was called."""


DEFAULT_FLOAT = _DefaultFloat()
_ASSUMED: ContextVar[DType] = ContextVar("shapegrad.assumed_float", default="")


@contextmanager
def assuming(default_float: DType) -> Iterator[None]:
    """Have the rules follow the default of a program that is being checked, and not that of this process."""
    token = _ASSUMED.set(default_float)
    try:
        yield
    finally:
        _ASSUMED.reset(token)


def default_of(kind: str) -> DType:
    """Return the dtype that a Python scalar of this kind becomes, or `UNKNOWN` if there is no such kind."""
    if kind == "float":
        return _ASSUMED.get() or DEFAULT_FLOAT.name
    if kind == "complex":
        return complex_of(default_of("float"))
    return "int64" if kind == "int" else kind if kind == "bool" else UNKNOWN


def kind(dtype: DType) -> str:
    """Return one of `KINDS`, or `UNKNOWN`."""
    return dtype.rstrip("0123456789").replace("uint", "int").replace("bfloat", "float")


def real_of(dtype: DType) -> DType:
    """Return the dtype of a value's real part."""
    return {"complex64": "float32", "complex128": "float64", "complex": "float"}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """Return the smallest complex dtype that keeps a value's precision."""
    if dtype in ("float64", "complex128"):
        return "complex128"
    return "complex64" if dtype in BITS else "complex"


def widened(dtype: DType) -> DType:
    """Return the dtype in which ops compute with values of `dtype`."""
    return "float32" if dtype in NARROW else dtype


def floating_of(dtype: DType) -> DType:
    """Return the dtype in which `exp` or a true division computes."""
    return default_of("float") if kind(dtype) in ("bool", "int") else dtype


def promote(left: DType, right: DType) -> DType:
    """Return the dtype of two tensors combined. A float keeps its width beside any integer."""
    if left == right:
        return left
    if UNKNOWN in (left, right):
        return UNKNOWN
    low, high = sorted((left, right), key=lambda dtype: (KINDS.index(kind(dtype)), BITS.get(dtype, 0)))
    if kind(low) == "bool" or (kind(low) == "int" and kind(high) != "int"):
        return high
    if low not in BITS or high not in BITS:
        return kind(high)
    if kind(high) == "complex":
        return "complex128" if low == "float64" else high
    if high in NARROW:  # Neither holds the other.
        return "float32"
    if low.startswith("u") == high.startswith("u"):
        return high
    unsigned, signed = (low, high) if low.startswith("u") else (high, low)
    bits = max(2 * BITS[unsigned], BITS[signed])
    return f"int{bits}" if bits <= 64 else "float64"


def promote_yielding(strong: DType, scalar: DType) -> DType:
    """Return PyTorch's dtype for a tensor combined with a 0-d one, which matters only if it is of a higher kind."""
    result = promote_weak(strong, scalar)
    return result if result in (strong, UNKNOWN) or kind(strong) == "float" else scalar


def promote_weak(strong: DType, weak: DType) -> DType:
    """Return the dtype of a tensor combined with a Python scalar, which matters only if it is of a higher kind."""
    if UNKNOWN in (strong, weak):
        return UNKNOWN
    if KINDS.index(kind(weak)) <= KINDS.index(kind(strong)):
        return strong
    return complex_of(floating_of(strong)) if kind(weak) == "complex" else default_of(kind(weak))
