"""Arithmetic, logic, casts and special functions."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from shapegrad.capture.xla.lowerings.table import Array, Call, is_integer, lowering, plainly

_SERIES_TERMS = 30
_AS_IN_NUMPY = """
    add subtract multiply divide negative abs sign square sqrt exp exp2 expm1 log log1p log2 log10 maximum minimum
    logaddexp sin cos tan sinh cosh asin acos atan asinh acosh atanh atan2 hypot floor ceil trunc round remainder fmod
    copysign equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit conj imag logical_and
    logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift
    bitwise_right_shift
""".split()

plainly({name: getattr(jnp, name) for name in _AS_IN_NUMPY})
plainly({"clip_below": jnp.maximum, "clip_above": jnp.minimum, "root": jnp.sqrt, "rsqrt": lax.rsqrt})
plainly({"where": jnp.where, "nextafter": jnp.nextafter})
plainly(
    {
        "complex": lambda real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)),
        "view_as_real": lambda x: jnp.stack([x.real, x.imag], -1),
        "view_as_complex": lambda pairs: lax.complex(pairs[..., 0], pairs[..., 1]),
    }
)


@lowering("astype")
def _astype(call: Call, x: Array, *, dtype: str) -> Array:
    if dtype == "bool":
        return x != 0
    if not dtype.startswith("complex"):
        x = x.real
    # XLA saturates a float that does not fit a small integer, where NumPy wraps it round.
    return x.astype("int64") if "int" in dtype and dtype != "uint64" and not is_integer(x) else x


@lowering("pow")
def _pow(call: Call, x: Array, y: Array) -> Array:
    if not is_integer(x):
        return jnp.power(x, y)
    call.require(y >= 0, ValueError, "Integers to negative integer powers are not allowed.")

    def square_and_multiply(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        result, base, bits = state
        return jnp.where(bits & 1, result * base, result), base * base, bits >> 1

    start = jnp.ones(call.shape, x.dtype), x, y
    return lax.fori_loop(0, 8 * x.dtype.itemsize, square_and_multiply, start)[0]


@lowering("floor_divide")
def _floor_divide(call: Call, x: Array, y: Array) -> Array:
    return jnp.where(y == 0, 0 if is_integer(x) else x / y, x // y)


def _in_double_precision(function: Callable[..., Array]) -> Callable[..., Array]:
    """These lose most of float32's digits to cancellation."""
    return lambda *inputs, **arguments: function(*(x.astype("float64") for x in inputs), **arguments)


def _erfcx(x: Array) -> Array:
    far = jnp.maximum(x, 25.0)  # From here on erfc underflows, and the asymptotic series is exact.
    series = jnp.ones_like(far)
    for term in range(8, 0, -1):
        series = 1 - (2 * term - 1) / (2 * far * far) * series
    return jnp.where(x < 25, jnp.exp(x * x) * special.erfc(x), series / (far * math.sqrt(math.pi)))


def _log_ndtr(x: Array) -> Array:
    scaled = x * math.sqrt(0.5)
    return jnp.where(x < 0, jnp.log(_erfcx(-scaled) / 2) - scaled * scaled, jnp.log1p(-special.erfc(scaled) / 2))


def _bessel_i(x: Array, *, order: int, scaled: bool) -> Array:
    result, following = special.i0e(x), special.i1e(x)
    for step in range(1, order + 1):
        result, following = following, result - 2 * step / x * following
    if order > 1:  # Near 0 that recurrence cancels, and the power series is short.
        series = jnp.ones_like(x)
        for term in range(_SERIES_TERMS, 0, -1):
            series = 1 + x * x / (4 * term * (term + order)) * series
        result = jnp.where(abs(x) < 10, (x / 2) ** order / math.factorial(order) * series * jnp.exp(-abs(x)), result)
    return result if scaled else result * jnp.exp(abs(x))


def _log_gamma_slope(concentration: Array, logarithm: Array) -> Array:
    concentration, sample = jnp.broadcast_arrays(concentration, jnp.exp(logarithm))
    near_zero = (special.digamma(concentration + 1) - logarithm) / concentration
    return jnp.where(sample < 1e-20, near_zero, lax.random_gamma_grad(concentration, sample) / sample)


plainly({"erf": special.erf, "erfc": special.erfc, "xlogy": special.xlogy, "xlog1py": special.xlog1py})
plainly(
    {
        name: _in_double_precision(function)
        for name, function in {
            "lgamma": special.gammaln,
            "polygamma": lambda x, order: special.polygamma(order, x) if order else special.digamma(x),
            "betaln": special.betaln,
            "erfcx": _erfcx,
            "erfinv": special.erfinv,
            "ndtri": special.ndtri,
            "log_ndtr": _log_ndtr,
            "zeta": special.zeta,
            "bessel_i": _bessel_i,
            "gammainc": lambda a, x, upper: (special.gammaincc if upper else special.gammainc)(a, x),
            "log_gamma_slope": _log_gamma_slope,
        }.items()
    }
)
