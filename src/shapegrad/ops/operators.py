"""Python's operators on tensors, where they differ from an op: `2 - x`, `x == None`, `in` and iteration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shapegrad.core.primitive import Operand
from shapegrad.core.spelling import VALUES_ONLY, is_unpacking_pair
from shapegrad.core.tensor import Tensor
from shapegrad.ops import elementwise, logic, reduction, rounding
from shapegrad.ops.matmul import matmul

_COMPARABLE: tuple[type[Any], ...] = (Tensor, int, float, complex, np.ndarray, np.number, np.bool_, list, tuple)


def iterate(x: Tensor, /) -> Iterator[Tensor]:
    """Yield a view for each index of the first axis."""
    if x.shape[:1] != (2,) and is_unpacking_pair():
        error = ValueError if x.ndim else TypeError
        raise error(f"cannot unpack a tensor of shape {x.shape} into 2 names; {VALUES_ONLY}")
    if x.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    return (x[index] for index in range(x.shape[0]))


def contains(x: Tensor, value: Operand, /) -> bool:
    return bool(reduction.any(logic.equal(x, value)))


def equals(x: Tensor, other: Any, /) -> Tensor:
    """`==`, which leaves None, strings and the like to Python."""
    return logic.equal(x, other) if isinstance(other, _COMPARABLE) else NotImplemented


def differs(x: Tensor, other: Any, /) -> Tensor:
    return logic.not_equal(x, other) if isinstance(other, _COMPARABLE) else NotImplemented


def reflected_add(x: Tensor, other: Operand, /) -> Tensor:
    return elementwise.add(other, x)


def reflected_subtract(x: Tensor, other: Operand, /) -> Tensor:
    return elementwise.subtract(other, x)


def reflected_multiply(x: Tensor, other: Operand, /) -> Tensor:
    return elementwise.multiply(other, x)


def reflected_divide(x: Tensor, other: Operand, /) -> Tensor:
    return elementwise.divide(other, x)


def reflected_pow(x: Tensor, other: Operand, /) -> Tensor:
    return elementwise.pow(other, x)


def reflected_floor_divide(x: Tensor, other: Operand, /) -> Tensor:
    return rounding.floor_divide(other, x)


def reflected_remainder(x: Tensor, other: Operand, /) -> Tensor:
    return rounding.remainder(other, x)


def reflected_left_shift(x: Tensor, other: Operand, /) -> Tensor:
    return logic.bitwise_left_shift(other, x)


def reflected_right_shift(x: Tensor, other: Operand, /) -> Tensor:
    return logic.bitwise_right_shift(other, x)


def reflected_matmul(x: Tensor, other: Tensor, /) -> Tensor:
    return matmul(other, x)


def divide_with_remainder(x: Tensor, other: Operand, /) -> tuple[Tensor, Tensor]:
    return rounding.floor_divide(x, other), rounding.remainder(x, other)
