"""Special functions that NumPy lacks, on arrays. All compute in float64."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4, ..., the coefficients of the Euler-Maclaurin formula."""
_ASYMPTOTIC = 25
"""From here on, the asymptotic series below reach double precision."""
_CONVERGED = 1e-15
_STEP = 1e-30
"""The complex step: the imaginary part of `f(a + step * 1j)` is `step * f'(a)`, with no difference to lose digits."""
_NEARLY_NORMAL = 1e6
"""The incomplete gamma function takes about `9 * sqrt(a)` terms. Beyond this `a`, a closed form is within 1e-8."""
_NEARLY_NORMAL_SLOPE = 2e3
"""The same for a sample's slope, which every backward pass needs, within 1e-6."""


def apply_to_each(function: Callable[[float], float], x: Array) -> Array:
    """Apply a function of Python's to each element."""
    return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _doubles(*arrays: Array) -> tuple[Array, ...]:
    return np.broadcast_arrays(*[each.astype(np.float64) for each in arrays])


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # A pole, or too large.
        return math.inf


def lgamma(x: Array) -> Array:
    return apply_to_each(_lgamma, x)


def betaln(a: Array, b: Array) -> Any:
    return lgamma(a) + lgamma(b) - lgamma(a.astype(np.float64) + b)


def erfc(x: Array) -> Array:
    return apply_to_each(math.erfc, x)


def _ndtri(p: float) -> float:
    if not 0 < p < 1:
        return math.copysign(math.inf, p - 0.5) if p in (0, 1) else math.nan
    return NormalDist().inv_cdf(p)


def ndtri(p: Array) -> Array:
    return apply_to_each(_ndtri, p)


def _erfinv(x: float) -> float:
    root = math.copysign(_ndtri((1 - abs(x)) / 2) / math.sqrt(2), x)
    # Near 0 the subtraction above loses digits, and one step of Newton's method restores them.
    return root - (math.erf(root) - x) * math.sqrt(math.pi) / 2 * math.exp(root**2) if abs(x) < 0.5 else root


def erfinv(x: Array) -> Array:
    return apply_to_each(_erfinv, x)


def erfcx(x: Array) -> Any:
    x, series = x.astype(np.float64), 1.0
    for odd in range(15, 0, -2):
        series = 1 - series * odd / (2 * x * x)
    return np.where(x < _ASYMPTOTIC, np.exp(x * x) * erfc(x), series / (x * math.sqrt(math.pi)))


def log_ndtr(x: Array) -> Any:
    scaled = x.astype(np.float64) * math.sqrt(0.5)
    return np.where(x < 0, np.log(erfcx(-scaled) / 2) - scaled**2, np.log1p(-erfc(scaled) / 2))


def _zeta_without_integral(s: Any, q: Array) -> tuple[Any, Array]:
    """Return the sum of `(q + k) ** -s` over all `k`, short of the integral from some large number on; and that."""
    large = q + _ASYMPTOTIC
    total = sum((q + step) ** -s for step in range(_ASYMPTOTIC)) + large**-s / 2
    term = s * large ** (-s - 1) / 2
    for index, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + bernoulli * term
        term = term * (s + 2 * index - 1) * (s + 2 * index) / ((2 * index + 1) * (2 * index + 2) * large**2)
    return total, large


def zeta(s: Array, q: Array) -> Any:
    s, q = _doubles(s, q)
    # From a negative q, the terms are those from its fraction on, and the mirror images of those before.
    start, is_whole = np.where(q < 0, q % 1, q), s % 1 == 0

    def from_positive(q: Array) -> Any:
        total, large = _zeta_without_integral(s, q)
        return total + large ** (1 - s) / (s - 1)

    before = np.where(q < 0, (-1.0) ** s * (from_positive(1 - start) - from_positive(1 - q)), 0)
    is_pole = (s == 1) | ((s > 1) & (start == 0))
    return np.where(is_pole, np.inf, np.where((s < 1) | ((q < 0) & ~is_whole), np.nan, from_positive(start) + before))


def polygamma(x: Array, *, order: int) -> Any:
    """The derivative number `order + 1` of `lgamma`. Negative numbers are reflected."""
    x, sign = x.astype(np.float64), (-1) ** (order + 1)
    total, large = _zeta_without_integral(order + 1.0, np.where(x < 0, 1 - x, x))
    total = float(math.factorial(order)) * (total + (large**-order / order if order else -np.log(large)))
    if not (x < 0).any():
        return sign * total
    # Each derivative of the cotangent is a polynomial in it.
    polynomial = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        polynomial = polynomial.deriv() * [-math.pi, 0, -math.pi]
    return np.where(x < 0, -total - polynomial(1 / np.tan(math.pi * (x % 1))), sign * total)


def _hankel(x: Array, order: int, unit: complex) -> Any:
    """The series in `unit / x` that Bessel functions share for large `x`."""
    series: Any = 1.0
    for k in range(_ASYMPTOTIC, 0, -1):
        series = 1 + series * unit * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k * x)
    return series


def bessel_i(x: Array, *, order: int, scaled: bool) -> Any:
    """The modified Bessel function of the first kind, times `exp(-abs(x))` if `scaled`."""
    size, series = np.abs(x.astype(np.float64)), 1.0
    for k in range(2 * _ASYMPTOTIC, 0, -1):
        series = 1 + series * size**2 / (4 * k * (k + order))
    near = series * (size / 2) ** order / math.factorial(order) * np.exp(-size)
    value = np.where(size < _ASYMPTOTIC, near, _hankel(size, order, -1) / np.sqrt(2 * math.pi * size))
    value = value if scaled else np.where(np.isinf(size), size, value * np.exp(size))
    return np.copysign(value, x) if order % 2 else value


def bessel_j(x: Array, *, order: int) -> Any:
    """The Bessel function of the first kind. Its integral is periodic, so the midpoint rule converges at once."""
    size, nodes = np.abs(x.astype(np.float64)), 2 * _ASYMPTOTIC
    angles = (np.arange(nodes) + 0.5) * math.pi / nodes
    part = np.sin if order % 2 else np.cos
    near = sum(part(order * angle) * part(size * np.sin(angle)) for angle in angles) / nodes
    wave = np.exp(1j * size) * np.exp(-0.5j * math.pi * (order + 0.5)) * _hankel(size, order, 1j)
    value = np.where(size < _ASYMPTOTIC, near, wave.real * np.sqrt(2 / (math.pi * size)))
    return value * np.sign(x) ** (order % 2)


def _lower_series(a: Array, x: Array) -> Array:
    term = total = 1 / a
    count = 0
    while (np.abs(term) > _CONVERGED * np.abs(total)).any():
        count += 1
        term = term * x / (a + count)
        total = total + term
    return total


def _upper_fraction(a: Array, x: Array) -> Any:
    """Legendre's continued fraction, summed as the differences of its convergents."""
    ratio = term = total = 1 / (x + 1 - a)
    count = 0
    while (np.abs(term.real) + np.abs(term.imag) / _STEP > _CONVERGED * np.abs(total)).any():
        count += 1
        numerator = count * (a - count) * ratio
        ratio = 1 / (x + 2 * count + 1 - a + numerator)
        term = -term * numerator * ratio
        total = total + term
    return total


def _tail(a: Array, log_x: Array, limit: float) -> tuple[Array, Array, Array]:
    """Return `t` and its derivative in `a`, where `t * x**a * exp(-x) / gamma(a)` is `gammainc(a, x)` or that less 1.

    Also return where it is the latter. Both are NaN where `a` is beyond `limit`, or anything is not finite.
    """
    x, stepped = np.exp(log_x), a + _STEP * 1j
    is_upper, is_regular = x > a + 1, (a > 0) & (a <= limit) & np.isfinite(x)
    tail = np.full(a.shape, complex(np.nan, np.nan))
    for chosen, sign, summed in (
        (is_regular & ~is_upper, 1, _lower_series),
        (is_regular & is_upper, -1, _upper_fraction),
    ):
        tail[chosen] = sign * summed(stepped[chosen], x[chosen])
    return tail.real, tail.imag / _STEP, is_upper


def _cube_root_score(a: Array, x: Array) -> Any:
    """Wilson and Hilferty's: for large `a`, this function of a gamma variable is a standard normal one."""
    return 3 * np.sqrt(a) * (np.cbrt(x / a) - 1 + 1 / (9 * a))


def gammainc(a: Array, x: Array, *, upper: bool) -> Any:
    """The regularised lower incomplete gamma function, or the upper one."""
    a, x = _doubles(a, x)
    tail, _, is_upper = _tail(a, np.log(x), _NEARLY_NORMAL)
    part = tail * np.exp(a * np.log(x) - x - lgamma(a))
    value = ~is_upper - part if upper else is_upper + part
    normal = erfc(_cube_root_score(a, x) * (1 if upper else -1) / math.sqrt(2)) / 2
    value = np.where((a > _NEARLY_NORMAL) & (x >= 0), normal, value)
    is_all, is_none = ((a == 0) & (x > 0)) | (np.isposinf(x) & (a >= 0)), np.isposinf(a) & (x >= 0)
    return np.where(is_all != is_none, is_all != upper, value)


def log_gamma_slope(a: Array, log_x: Array) -> Any:
    """The derivative in `a` of the logarithm of a gamma variable, at a fixed value of its distribution function."""
    a, log_x = _doubles(a, log_x)
    tail, derivative, _ = _tail(a, log_x, _NEARLY_NORMAL_SLOPE)
    excess = log_x - np.log(a)
    saddle = np.where(excess == 0, 1, excess / np.expm1(excess)) * (1 + 1 / (6 * a)) / a
    return np.where(a > _NEARLY_NORMAL_SLOPE, saddle, (polygamma(a, order=0) - log_x) * tail - derivative)
