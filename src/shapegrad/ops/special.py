"""The special functions of probability distributions, on each element."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.activation import apply_to_each
from shapegrad.ops.elementwise import clip, exp, log, log1p, square, times, where, without_zeros
from shapegrad.shapes.rules import elementwise as rules

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4, ..., the coefficients of Stirling's series."""
_ASYMPTOTIC = 20
"""From here on, those terms of the series reach double precision."""


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # A pole, or too large.
        return math.inf


def _erfinv(x: float) -> float:
    if not abs(x) < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    root = math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)
    # Near 0 the subtraction above loses digits, and one step of Newton's method restores them.
    return root - (math.erf(root) - x) * math.sqrt(math.pi) / 2 * math.exp(root**2) if abs(x) < 0.5 else root


def _polygamma(x: Array, *, order: int) -> Any:
    """The derivative number `order + 1` of `lgamma`: by reflection to x > 0, recurrence to large x, and the series."""
    x, sign = x.astype(np.float64), (-1) ** (order + 1)
    positive = np.where(x < 0, 1 - x, x)
    large = positive + _ASYMPTOTIC
    total = sum(math.factorial(order) / (positive + step) ** (order + 1) for step in range(_ASYMPTOTIC))
    total += math.factorial(order - 1) / large**order if order else -np.log(large)
    total += math.factorial(order) / (2 * large ** (order + 1))
    for index, bernoulli in enumerate(_BERNOULLI, 1):
        power = 2 * index + order
        total += bernoulli * math.factorial(power - 1) / math.factorial(2 * index) / large**power
    # Each derivative of the cotangent is a polynomial in it.
    polynomial = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        polynomial = polynomial.deriv() * [-math.pi, 0, -math.pi]
    return np.where(x < 0, -total - polynomial(1 / np.tan(math.pi * (x % 1))), sign * total)


def _polygamma_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, _POLYGAMMA(ctx.forward_inputs[0], order=ctx.arguments.get("order", -1) + 1))


def _erfc_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, -2 / math.sqrt(math.pi) * exp(-square(ctx.forward_inputs[0])))


def _erfinv_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, math.sqrt(math.pi) / 2 * exp(square(ctx.forward_output)))


def _xlogy_gradient(ctx: GradContext) -> Tensor:
    x, y = ctx.forward_inputs
    y = where(x == 0, without_zeros(y), y)
    return times(ctx, x / y if ctx.backward_output_index else log(y))


_LGAMMA = Primitive(
    "lgamma", rules.real_floating, lambda x: apply_to_each(_lgamma, x), _polygamma_gradient, saves=Saves.INPUTS
)
_POLYGAMMA = Primitive("polygamma", rules.real_floating, _polygamma, _polygamma_gradient, saves=Saves.INPUTS)
_ERFC = Primitive(
    "erfc", rules.real_floating, lambda x: apply_to_each(math.erfc, x), _erfc_gradient, saves=Saves.INPUTS
)
_ERFINV = Primitive(
    "erfinv", rules.real_floating, lambda x: apply_to_each(_erfinv, x), _erfinv_gradient, saves=Saves.OUTPUT
)
_XLOGY = Primitive(
    "xlogy",
    rules.real_floating,
    lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
    _xlogy_gradient,
    saves=Saves.INPUTS,
)


def lgamma(x: Tensor, /) -> Tensor:
    """Return the logarithm of the magnitude of the gamma function."""
    return _LGAMMA(x)


def digamma(x: Tensor, /) -> Tensor:
    """Return the derivative of `lgamma`."""
    return _POLYGAMMA(x, order=0)


def erfc(x: Tensor, /) -> Tensor:
    """Return `1 - erf(x)`, accurately for large `x`."""
    return _ERFC(x)


def erfinv(x: Tensor, /) -> Tensor:
    """Return the inverse of `erf`."""
    return _ERFINV(x)


def xlogy(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 * log(x2)`, and 0 where `x1` is 0. Where both are, so are the gradients."""
    return _XLOGY(x1, x2)


def logit(x: Tensor, /, eps: float | None = None) -> Tensor:
    """Return the inverse of `sigmoid`, after limiting `x` to the range from `eps` to `1 - eps` if that is given."""
    if eps is not None:
        x = clip(x, eps, 1 - eps)
    return log(x) - log1p(-x)
