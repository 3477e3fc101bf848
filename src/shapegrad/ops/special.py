"""The special functions of probability distributions, on each element."""

import math
import operator
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from shapegrad.backends import special
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.elementwise import clip, exp, log, log1p, sign, square, times, where, without_zeros
from shapegrad.shapes.rules import elementwise as rules

_ROOT_PI = math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)


def _special(
    name: str, forward: Callable[..., object], gradient: Callable[[GradContext], Tensor], saves: Saves = Saves.INPUTS
) -> Primitive:
    return Primitive(name, rules.real_floating, forward, gradient, saves=saves)


def _polygamma_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, _POLYGAMMA(ctx.forward_inputs[0], order=ctx.arguments.get("order", -1) + 1))


def _betaln_gradient(ctx: GradContext) -> Tensor:
    a, b = ctx.forward_inputs
    return times(ctx, digamma(b if ctx.backward_output_index else a) - digamma(a + b))


def _erfc_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, -2 / _ROOT_PI * exp(-square(ctx.forward_inputs[0])))


def _erfcx_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, 2 * ctx.forward_inputs[0] * ctx.forward_output - 2 / _ROOT_PI)


def _erfinv_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, _ROOT_PI / 2 * exp(square(ctx.forward_output)))


def _ndtri_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, _ROOT_PI / _ROOT_HALF * exp(square(ctx.forward_output) / 2))


def _log_ndtr_gradient(ctx: GradContext) -> Tensor:
    """The density over the distribution function, in a form for each side that does not overflow there."""
    (x,) = ctx.forward_inputs
    below, above = where(x < 0, x, 0), where(x < 0, 0, x)
    ratio = where(x < 0, 2 / erfcx(-_ROOT_HALF * below), exp(-square(above) / 2) / ndtr(above))
    return times(ctx, _ROOT_HALF / _ROOT_PI * ratio)


def _xlogy_gradient(ctx: GradContext) -> Tensor:
    x, y = ctx.forward_inputs
    y = where(x == 0, without_zeros(y), y)
    return times(ctx, x / y if ctx.backward_output_index else log(y))


def _xlog1py_gradient(ctx: GradContext) -> Tensor:
    x, y = ctx.forward_inputs
    y = where((x == 0) & (y == -1), 0, y)
    return times(ctx, x / (1 + y) if ctx.backward_output_index else log1p(y))


def _zeta_gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        raise NotImplementedError("zeta has no gradient for its exponent; detach that")
    s, q = ctx.forward_inputs
    return times(ctx, -s * zeta(s + 1, q))


def _bessel_i_gradient(ctx: GradContext) -> Tensor:
    (x,), order, scaled = ctx.forward_inputs, ctx.arguments["order"], ctx.arguments["scaled"]
    slope = (_BESSEL_I(x, order=abs(order - 1), scaled=scaled) + _BESSEL_I(x, order=order + 1, scaled=scaled)) / 2
    return times(ctx, slope - sign(x) * _BESSEL_I(x, order=order, scaled=True) if scaled else slope)


def _bessel_j_gradient(ctx: GradContext) -> Tensor:
    (x,), order = ctx.forward_inputs, ctx.arguments["order"]
    above = _BESSEL_J(x, order=order + 1)
    return times(ctx, (_BESSEL_J(x, order=order - 1) - above) / 2 if order else -above)


def _gammainc_gradient(ctx: GradContext) -> Tensor:
    (a, x), direction = ctx.forward_inputs, -1 if ctx.arguments["upper"] else 1
    if ctx.backward_output_index == 1:
        return times(ctx, direction * exp(xlogy(a - 1, x) - x - lgamma(a)))
    slope = exp(xlogy(a, x) - x - lgamma(a)) * log_gamma_slope(a, log(without_zeros(x)))
    return times(ctx, -direction * slope)


def _no_second_derivative(ctx: GradContext) -> NoReturn:
    raise NotImplementedError(
        "gammainc and the samples of a gamma distribution have one derivative in its shape, not two"
    )


_LGAMMA = _special("lgamma", special.lgamma, _polygamma_gradient)
_POLYGAMMA = _special("polygamma", special.polygamma, _polygamma_gradient)
_BETALN = _special("betaln", special.betaln, _betaln_gradient)
_ERFC = _special("erfc", special.erfc, _erfc_gradient)
_ERFCX = _special("erfcx", special.erfcx, _erfcx_gradient, Saves.ALL)
_ERFINV = _special("erfinv", special.erfinv, _erfinv_gradient, Saves.OUTPUT)
_NDTRI = _special("ndtri", special.ndtri, _ndtri_gradient, Saves.OUTPUT)
_LOG_NDTR = _special("log_ndtr", special.log_ndtr, _log_ndtr_gradient)
_XLOGY = _special("xlogy", lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)), _xlogy_gradient)
_XLOG1PY = _special("xlog1py", lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y)), _xlog1py_gradient)
_ZETA = _special("zeta", special.zeta, _zeta_gradient)
_BESSEL_I = _special("bessel_i", special.bessel_i, _bessel_i_gradient)
_BESSEL_J = _special("bessel_j", special.bessel_j, _bessel_j_gradient)
_GAMMAINC = _special("gammainc", special.gammainc, _gammainc_gradient)
log_gamma_slope = _special("log_gamma_slope", special.log_gamma_slope, _no_second_derivative, Saves.SHAPES)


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


def polygamma(n: int, x: Tensor, /) -> Tensor:
    """Return the derivative number `n` of `digamma`."""
    if n < 0:
        raise ValueError(f"polygamma: the order must not be negative, not {n}")
    return _POLYGAMMA(x, order=operator.index(n))


def multigammaln(x: Tensor, /, p: int) -> Tensor:
    """Return the logarithm of the gamma function of dimension `p`, which is defined for `x` above `(p - 1) / 2`."""
    if p < 1:
        raise ValueError(f"multigammaln: p must be at least 1, not {p}")
    total = lgamma(x) + p * (p - 1) / 4 * math.log(math.pi)
    for index in range(1, p):
        total = total + lgamma(x - index / 2)
    return total


def betaln(a: Operand, b: Operand, /) -> Tensor:
    """Return the logarithm of the magnitude of the beta function."""
    return _BETALN(a, b)


def gammainc(a: Operand, x: Operand, /) -> Tensor:
    """Return the regularised lower incomplete gamma function: the distribution function of a gamma of shape `a`."""
    return _GAMMAINC(a, x, upper=False)


def gammaincc(a: Operand, x: Operand, /) -> Tensor:
    """Return `1 - gammainc(a, x)`, accurately for large `x`."""
    return _GAMMAINC(a, x, upper=True)


def zeta(s: Operand, q: Operand, /) -> Tensor:
    """Return Hurwitz's zeta function, the sum of `(q + k) ** -s` for `k` from 0. Only `q` has a gradient."""
    return _ZETA(s, q)


def erfcx(x: Tensor, /) -> Tensor:
    """Return `exp(x**2) * erfc(x)`, without overflow for large `x`."""
    return _ERFCX(x)


def ndtr(x: Tensor, /) -> Tensor:
    """Return the chance that a standard normal variable is below `x`."""
    return erfc(x * -_ROOT_HALF) / 2


def log_ndtr(x: Tensor, /) -> Tensor:
    """Return `log(ndtr(x))`, accurately in both tails."""
    return _LOG_NDTR(x)


def ndtri(p: Tensor, /) -> Tensor:
    """Return the inverse of `ndtr`."""
    return _NDTRI(p)


def xlog1py(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 * log1p(x2)`, and 0 where `x1` is 0."""
    return _XLOG1PY(x1, x2)


def entr(x: Tensor, /) -> Tensor:
    """Return `-x * log(x)`: 0 at 0, and `-inf` below."""
    return where(x < 0, -math.inf, -xlogy(x, x))


def i0(x: Tensor, /) -> Tensor:
    """Return the modified Bessel function of the first kind, of order 0."""
    return _BESSEL_I(x, order=0, scaled=False)


def i1(x: Tensor, /) -> Tensor:
    """Return the modified Bessel function of the first kind, of order 1."""
    return _BESSEL_I(x, order=1, scaled=False)


def i0e(x: Tensor, /) -> Tensor:
    """Return `exp(-abs(x)) * i0(x)`, without overflow."""
    return _BESSEL_I(x, order=0, scaled=True)


def i1e(x: Tensor, /) -> Tensor:
    """Return `exp(-abs(x)) * i1(x)`, without overflow."""
    return _BESSEL_I(x, order=1, scaled=True)


def bessel_j0(x: Tensor, /) -> Tensor:
    """Return the Bessel function of the first kind, of order 0."""
    return _BESSEL_J(x, order=0)


def bessel_j1(x: Tensor, /) -> Tensor:
    """Return the Bessel function of the first kind, of order 1."""
    return _BESSEL_J(x, order=1)
