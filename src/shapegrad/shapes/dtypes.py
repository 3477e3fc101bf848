"""Dtypes by name, and how they combine.

At run time a dtype is one of NumPy's names. The checker may know only a kind (`"float"`), or nothing (`UNKNOWN`).
"""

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
    **{f"complex{bits}": bits for bits in (64, 128)},
}
DEFAULTS = {"bool": "bool", "int": "int64", "float": "float32", "complex": "complex64"}
"""The dtype that a Python scalar of each kind becomes."""


def kind(dtype: DType) -> str:
    """Return one of `KINDS`, or `UNKNOWN`."""
    return dtype.rstrip("0123456789").replace("uint", "int")


def real_of(dtype: DType) -> DType:
    """Return the dtype of a value's real part."""
    return {"complex64": "float32", "complex128": "float64", "complex": "float"}.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """Return the smallest complex dtype that keeps a value's precision."""
    if dtype in ("float64", "complex128"):
        return "complex128"
    return "complex64" if dtype in BITS else "complex"


def floating_of(dtype: DType) -> DType:
    """Return the dtype in which `exp` or a true division computes."""
    return DEFAULTS["float"] if kind(dtype) in ("bool", "int") else dtype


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
    if low.startswith("u") == high.startswith("u"):
        return high
    unsigned, signed = (low, high) if low.startswith("u") else (high, low)
    bits = max(2 * BITS[unsigned], BITS[signed])
    return f"int{bits}" if bits <= 64 else "float64"


def promote_weak(strong: DType, weak: DType) -> DType:
    """Return the dtype of a tensor combined with a Python scalar, which matters only if it is of a higher kind."""
    if UNKNOWN in (strong, weak):
        return UNKNOWN
    if KINDS.index(kind(weak)) <= KINDS.index(kind(strong)):
        return strong
    return complex_of(strong) if kind(weak) == "complex" else DEFAULTS[kind(weak)]
