"""Comparisons, tests and bitwise ops on each element. Operands broadcast, and may be Python scalars."""

import math

import numpy as np

from shapegrad.core.primitive import Operand, Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules import elementwise as rules

_EQUAL = Primitive("equal", rules.predicate, np.equal)
_NOT_EQUAL = Primitive("not_equal", rules.predicate, np.not_equal)
_LESS = Primitive("less", rules.ordering, np.less)
_LESS_EQUAL = Primitive("less_equal", rules.ordering, np.less_equal)
_GREATER = Primitive("greater", rules.ordering, np.greater)
_GREATER_EQUAL = Primitive("greater_equal", rules.ordering, np.greater_equal)
_ISNAN = Primitive("isnan", rules.predicate, np.isnan)
_ISINF = Primitive("isinf", rules.predicate, np.isinf)
_ISFINITE = Primitive("isfinite", rules.predicate, np.isfinite)
_SIGNBIT = Primitive("signbit", rules.ordering, np.signbit)
_LOGICAL_AND = Primitive("logical_and", rules.logical, np.logical_and)
_LOGICAL_OR = Primitive("logical_or", rules.logical, np.logical_or)
_LOGICAL_XOR = Primitive("logical_xor", rules.logical, np.logical_xor)
_LOGICAL_NOT = Primitive("logical_not", rules.logical, np.logical_not)
_BITWISE_AND = Primitive("bitwise_and", rules.bitwise, np.bitwise_and)
_BITWISE_OR = Primitive("bitwise_or", rules.bitwise, np.bitwise_or)
_BITWISE_XOR = Primitive("bitwise_xor", rules.bitwise, np.bitwise_xor)
_BITWISE_INVERT = Primitive("bitwise_invert", rules.bitwise, np.bitwise_invert)
_BITWISE_LEFT_SHIFT = Primitive("bitwise_left_shift", rules.shift, np.bitwise_left_shift)
_BITWISE_RIGHT_SHIFT = Primitive("bitwise_right_shift", rules.shift, np.bitwise_right_shift)


def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 == x2`."""
    return _EQUAL(x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 != x2`."""
    return _NOT_EQUAL(x1, x2)


def less(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 < x2`."""
    return _LESS(x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 <= x2`."""
    return _LESS_EQUAL(x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 > x2`."""
    return _GREATER(x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 >= x2`."""
    return _GREATER_EQUAL(x1, x2)


def isnan(x: Tensor, /) -> Tensor:
    """Return whether each element is NaN."""
    return _ISNAN(x)


def isinf(x: Tensor, /) -> Tensor:
    """Return whether each element is infinite."""
    return _ISINF(x)


def isposinf(x: Tensor, /) -> Tensor:
    """Return whether each element is +inf."""
    return _EQUAL(x, math.inf)


def isneginf(x: Tensor, /) -> Tensor:
    """Return whether each element is -inf."""
    return _EQUAL(x, -math.inf)


def isfinite(x: Tensor, /) -> Tensor:
    """Return whether each element is neither infinite nor NaN."""
    return _ISFINITE(x)


def signbit(x: Tensor, /) -> Tensor:
    """Return whether each element has its sign bit set, as -0.0 has."""
    return _SIGNBIT(x)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether both of each pair are nonzero."""
    return _LOGICAL_AND(x1, x2)


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether either of each pair is nonzero."""
    return _LOGICAL_OR(x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether exactly one of each pair is nonzero."""
    return _LOGICAL_XOR(x1, x2)


def logical_not(x: Tensor, /) -> Tensor:
    """Return whether each element is zero."""
    return _LOGICAL_NOT(x)


def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 & x2`, for booleans and integers."""
    return _BITWISE_AND(x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 | x2`, for booleans and integers."""
    return _BITWISE_OR(x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ^ x2`, for booleans and integers."""
    return _BITWISE_XOR(x1, x2)


def bitwise_invert(x: Tensor, /) -> Tensor:
    """Return `~x`, for booleans and integers."""
    return _BITWISE_INVERT(x)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 << x2`, for integers."""
    return _BITWISE_LEFT_SHIFT(x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 >> x2`, for integers."""
    return _BITWISE_RIGHT_SHIFT(x1, x2)


def isclose(x1: Tensor, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Return whether each pair is equal, or finite and at most `atol + rtol * abs(x2)` apart."""
    other = x2 if isinstance(x2, Tensor) else x1.new_ones(()) * x2
    distance = abs((x1.double() if x1.dtype.kind in "iu" else x1 * 1.0) - other)
    close = (x1 == other) | (isfinite(distance) & (distance <= atol + rtol * abs(other)))
    return close | (isnan(x1) & isnan(other)) if equal_nan else close


def allclose(x1: Tensor, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether `isclose` holds for every pair."""
    return bool(isclose(x1, x2, rtol, atol, equal_nan).all())
