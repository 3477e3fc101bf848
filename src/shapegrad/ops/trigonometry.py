"""Circular and hyperbolic functions of each element, and their inverses. Angles are in radians."""

import math

import numpy as np

from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.elementwise import over, sqrt, square, times, where, without_zeros
from shapegrad.shapes.rules import elementwise as rules


def _sin_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return times(ctx, cos(x))


def _cos_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return times(ctx, -sin(x))


def _tan_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, square(cos(x)))


def _sinh_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return times(ctx, cosh(x))


def _cosh_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return times(ctx, sinh(x))


def _asin_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, sqrt((1 - x) * (1 + x)))


def _acos_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, -sqrt((1 - x) * (1 + x)))


def _atan_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, 1 + square(x))


def _asinh_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, sqrt(1 + square(x)) if x.dtype.kind == "c" else hypot(x, 1))


def _acosh_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, sqrt(x - 1) * sqrt(x + 1))


def _atanh_gradient(ctx: GradContext) -> Tensor:
    (x,) = ctx.forward_inputs
    return over(ctx, (1 - x) * (1 + x))


def _atan2_gradient(ctx: GradContext) -> Tensor:
    y, x = ctx.forward_inputs
    radius = without_zeros(hypot(y, x))
    return times(ctx, (-y if ctx.backward_output_index else x) / radius / radius)


def _hypot_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, ctx.forward_inputs[ctx.backward_output_index] / without_zeros(ctx.forward_output))


_SIN = Primitive("sin", rules.floating, np.sin, _sin_gradient, saves=Saves.INPUTS)
_COS = Primitive("cos", rules.floating, np.cos, _cos_gradient, saves=Saves.INPUTS)
_TAN = Primitive("tan", rules.floating, np.tan, _tan_gradient, saves=Saves.INPUTS)
_SINH = Primitive("sinh", rules.floating, np.sinh, _sinh_gradient, saves=Saves.INPUTS)
_COSH = Primitive("cosh", rules.floating, np.cosh, _cosh_gradient, saves=Saves.INPUTS)
_ASIN = Primitive("asin", rules.floating, np.asin, _asin_gradient, saves=Saves.INPUTS)
_ACOS = Primitive("acos", rules.floating, np.acos, _acos_gradient, saves=Saves.INPUTS)
_ATAN = Primitive("atan", rules.floating, np.atan, _atan_gradient, saves=Saves.INPUTS)
_ASINH = Primitive("asinh", rules.floating, np.asinh, _asinh_gradient, saves=Saves.INPUTS)
_ACOSH = Primitive("acosh", rules.floating, np.acosh, _acosh_gradient, saves=Saves.INPUTS)
_ATANH = Primitive("atanh", rules.floating, np.atanh, _atanh_gradient, saves=Saves.INPUTS)
_ATAN2 = Primitive("atan2", rules.real_floating, np.atan2, _atan2_gradient, saves=Saves.INPUTS)
_HYPOT = Primitive("hypot", rules.real_floating, np.hypot, _hypot_gradient)


def sin(x: Tensor, /) -> Tensor:
    """Return the sine of each element."""
    return _SIN(x)


def cos(x: Tensor, /) -> Tensor:
    """Return the cosine of each element."""
    return _COS(x)


def tan(x: Tensor, /) -> Tensor:
    """Return the tangent of each element."""
    return _TAN(x)


def sinh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic sine of each element."""
    return _SINH(x)


def cosh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic cosine of each element."""
    return _COSH(x)


def asin(x: Tensor, /) -> Tensor:
    """Return the inverse sine of each element."""
    return _ASIN(x)


def acos(x: Tensor, /) -> Tensor:
    """Return the inverse cosine of each element."""
    return _ACOS(x)


def atan(x: Tensor, /) -> Tensor:
    """Return the inverse tangent of each element."""
    return _ATAN(x)


def asinh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic sine of each element."""
    return _ASINH(x)


def acosh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic cosine of each element."""
    return _ACOSH(x)


def atanh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""
    return _ATANH(x)


def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the angle of each point `(x2, x1)`, from -pi to pi. The gradient at the origin is 0."""
    return _ATAN2(x1, x2)


def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `sqrt(x1**2 + x2**2)` without overflow. The gradient at the origin is 0."""
    return _HYPOT(x1, x2)


def angle(x: Tensor, /) -> Tensor:
    """Return the phase of each element, from -pi to pi, in a real dtype."""
    return _ATAN2(x.imag, x.real)


def polar(magnitude: Tensor, phase: Tensor, /) -> Tensor:
    """Return the complex numbers `magnitude * exp(1j * phase)`."""
    return magnitude * (1j * phase).exp()


def deg2rad(x: Tensor, /) -> Tensor:
    """Return angles in degrees as radians."""
    return x * (math.pi / 180)


def rad2deg(x: Tensor, /) -> Tensor:
    """Return angles in radians as degrees."""
    return x * (180 / math.pi)


def sinc(x: Tensor, /) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, and 1 at 0."""
    # Near 0 the quotient's derivatives cancel to noise, so its series takes over.
    phase = math.pi * x
    near = abs(phase) < 0.25
    far, squared = where(near, 1, phase), square(where(near, phase, 0))
    series = 1 - squared / 110
    for divisor in (72, 42, 20, 6):
        series = 1 - squared / divisor * series
    return where(near, series, sin(far) / far)
