"""Rounding, remainders and other piecewise functions of each element."""

from typing import Literal

import numpy as np

from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.elementwise import clip, divide, sign, times, unbroadcast, where, zero_gradient
from shapegrad.ops.fusing import fused
from shapegrad.ops.inspection import finfo
from shapegrad.shapes.rules import elementwise as rules


def _remainder_gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        return unbroadcast(ctx, ctx.backward_input)
    x, y = ctx.forward_inputs
    return times(ctx, round((ctx.forward_output - x) / y))


def _copysign_gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        return times(ctx, sign(ctx.forward_inputs[0]) * sign(ctx.forward_output))
    return zero_gradient(ctx)


def _nextafter_gradient(ctx: GradContext) -> Tensor:
    return zero_gradient(ctx) if ctx.backward_output_index else unbroadcast(ctx, ctx.backward_input)


_FLOOR = Primitive("floor", rules.ordered, np.floor, zero_gradient, saves=Saves.SHAPES)
_CEIL = Primitive("ceil", rules.ordered, np.ceil, zero_gradient, saves=Saves.SHAPES)
_TRUNC = Primitive("trunc", rules.ordered, np.trunc, zero_gradient, saves=Saves.SHAPES)
_ROUND = Primitive("round", rules.numeric, np.round, zero_gradient, saves=Saves.SHAPES)
_FLOOR_DIVIDE = Primitive("floor_divide", rules.real_numeric, np.floor_divide, zero_gradient, saves=Saves.SHAPES)
_REMAINDER = Primitive("remainder", rules.real_numeric, np.remainder, _remainder_gradient)
_FMOD = Primitive("fmod", rules.real_numeric, np.fmod, _remainder_gradient)
_COPYSIGN = Primitive("copysign", rules.real_floating, np.copysign, _copysign_gradient)
_NEXTAFTER = Primitive(
    "nextafter", rules.real_floating, np.nextafter, _nextafter_gradient, saves=Saves.SHAPES, exact=True
)


def floor(x: Tensor, /) -> Tensor:
    """Return each element rounded down, in the same dtype."""
    return _FLOOR(x)


def ceil(x: Tensor, /) -> Tensor:
    """Return each element rounded up, in the same dtype."""
    return _CEIL(x)


def trunc(x: Tensor, /) -> Tensor:
    """Return each element rounded towards zero, in the same dtype."""
    return _TRUNC(x)


def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Return each element rounded to `decimals` places, with halves going to the even neighbour."""
    if decimals == 0:
        return _ROUND(x)
    if decimals > 0 and x.dtype.kind in "iu":
        return x.clone()
    wide = x.astype("complex128" if x.dtype.kind == "c" else "float64", copy=False)
    return _round_at(wide, 10.0**decimals).astype(x.dtype, copy=False)


@fused
def _round_at(x: Tensor, scale: float) -> Tensor:
    return _ROUND(x * scale) / scale


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 // x2`."""
    return _FLOOR_DIVIDE(x1, x2)


def div(x1: Operand, x2: Operand, /, *, rounding_mode: Literal["floor", "trunc"] | None = None) -> Tensor:
    """Return `x1 / x2`, or that rounded down or towards zero, which keeps integers exact."""
    if rounding_mode is None:
        return divide(x1, x2)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: rounding_mode must be 'floor', 'trunc' or None, not {rounding_mode!r}")
    if rounding_mode == "trunc" and any(isinstance(x, Tensor) and kind_of(x.dtype) == "f" for x in (x1, x2)):
        return _truncated_quotient(x1, x2)
    floored = _FLOOR_DIVIDE(x1, x2)
    if rounding_mode == "floor":
        return floored
    if kind_of(floored.dtype) == "f":
        return _truncated_quotient(x1, x2)
    return floored + ((floored < 0) & (_REMAINDER(x1, x2) != 0))


@fused
def _truncated_quotient(x1: Operand, x2: Operand) -> Tensor:
    return trunc(divide(x1, x2))


def frac(x: Tensor, /) -> Tensor:
    """Return `x - trunc(x)`."""
    return _frac(x)


@fused
def _frac(x: Tensor) -> Tensor:
    return x - trunc(x)


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 % x2`, which has the sign of `x2`."""
    return _REMAINDER(x1, x2)


def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the remainder of `x1 / x2` that has the sign of `x1`."""
    return _FMOD(x1, x2)


def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the magnitudes of `x1` with the signs of `x2`."""
    return _COPYSIGN(x1, x2)


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the float next to each element of `x1`, in the direction of `x2`."""
    return _NEXTAFTER(x1, x2)


def nan_to_num(x: Tensor, /, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Return `x` with NaNs and infinities replaced, the latter by default with the largest finite values."""
    if x.dtype.kind == "c":
        return nan_to_num(x.real, nan, posinf, neginf) + 1j * nan_to_num(x.imag, nan, posinf, neginf)
    if kind_of(x.dtype) != "f":
        return x.clone()
    largest = finfo(x).max
    if posinf is None and neginf is None:
        return _bounded(x, nan, largest)
    return _replaced(x, nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)


@fused
def _bounded(x: Tensor, nan: float, largest: float) -> Tensor:
    x = clip(x, -largest, largest)
    return where(x != x, nan, x)


@fused
def _replaced(x: Tensor, nan: float, posinf: float, neginf: float) -> Tensor:
    return where(x != x, nan, where(x == -np.inf, neginf, where(x == np.inf, posinf, x)))
