"""Holds the functions of special_math.h to the bounds that docs/kernels.md states, and to NumPy's special values."""

from functools import cache

import numpy as np
import pytest
from scipy import special

from tests.backends.lowered import native, reference

pytestmark = [pytest.mark.usefixtures("instruction_set"), pytest.mark.parametrize("dtype", ["float32", "float64"])]


def in_double(function):
    return lambda x: function(x.astype(np.float64))


def erfc(x):
    """SciPy's rounds the square."""
    tail = special.erfcx(np.abs(x).astype(np.float64)) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def erfcx(x):
    upper = special.erfcx(np.abs(x).astype(np.float64))
    return np.where(x < 0, 2 * np.exp(x * x) - upper, upper)


def log_ndtr(x):
    half = erfcx(np.abs(x) / np.sqrt(x.dtype.type(2))) / 2
    return np.where(x < 0, np.log(half) - x * x / 2, np.log1p(-half * np.exp(-x * x / 2)))


def lgamma(x):
    """SciPy's loses digits beside the zeros at 1 and 2."""
    t = x - np.clip(np.round(x), 1, 2)
    series = (1 - np.euler_gamma) * t + sum((-t) ** k * special.zetac(k) / k for k in range(2, 30))
    return np.where(abs(t) <= 0.5, series - np.where(x < 1.5, np.log1p(t), 0), special.gammaln(x.astype(np.float64)))


def trigamma(x):
    rest = special.polygamma(1, np.where(x < 0, 1 - x, x).astype(np.float64))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.round(x)))) ** 2 - rest, rest)


def digamma(x):
    rest = special.digamma(np.where(x < 0, 1 - x, x).astype(np.float64))
    return np.where(x < 0, rest - np.pi / np.tan(np.pi * (x - np.round(x))), rest)


ULPS = {
    "exp2": (np.exp2, 2),
    "tan": (np.tan, 4),
    "asin": (np.arcsin, 3),
    "acos": (np.arccos, 3),
    "atan": (np.arctan, 3),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 3),
    "asinh": (np.arcsinh, 3),
    "acosh": (np.arccosh, 3),
    "atanh": (np.arctanh, 3),
    "erfc": (erfc, 8),
    "erfcx": (erfcx, 8),
    "log_ndtr": (log_ndtr, 8),
    "erfinv": (in_double(special.erfinv), 8),
    "ndtri": (in_double(special.ndtri), 8),
}
GAMMAS = {
    "lgamma": (lgamma, {}),
    "digamma": (digamma, {"order": 0}),
    "trigamma": (trigamma, {"order": 1}),
}
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -7, 1e30, -1e30, np.inf, -np.inf, np.nan]


@cache
def inputs(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(limits.tiny), np.log(limits.max), 1500))
    near_one = 1 - np.exp(rng.uniform(np.log(limits.eps), 0, 500))
    sizes = np.concatenate([sizes, near_one, 2 - near_one, rng.uniform(0, 12, 2000), rng.uniform(0, 720, 1000)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@np.errstate(all="ignore")
def errors(actual, function, *operands, floor=0):
    """In units of the last place of the result, or of `floor`. Results near the ends of the range are left out."""
    limits, expected = np.finfo(actual.dtype), function(*[each.astype(np.longdouble) for each in operands])
    held = (np.abs(expected) < limits.max / 2) & (np.maximum(np.abs(expected), floor) > limits.tiny * 1e4)
    assert held.sum() > 1000
    return (np.abs(actual - expected) / np.spacing(np.maximum(np.abs(expected), floor).astype(actual.dtype)))[held]


def slack(dtype):
    """What the reference itself may err by: SciPy's always in float64, and NumPy's where long double is no wider."""
    return 0 if dtype == "float32" else 3


@pytest.mark.parametrize("name", ULPS)
def test_the_error_in_units_of_the_last_place(name, dtype):
    (function, bound), x = ULPS[name], inputs(dtype)
    is_exact = isinstance(function, np.ufunc) and np.finfo(np.longdouble).eps < 1e-17
    assert errors(native(name, x), function, x).max() <= bound + (0 if is_exact else slack(dtype))


@pytest.mark.parametrize(("name", "function", "bound"), [("atan2", np.arctan2, 3), ("hypot", np.hypot, 2)])
def test_the_error_of_functions_of_two_numbers(name, function, bound, dtype):
    x = inputs(dtype)
    y = np.concatenate([np.roll(x, 1), x * np.random.default_rng(1).uniform(-1, 1, len(x)).astype(dtype)])
    y[np.abs(y) < np.finfo(dtype).tiny] = 0
    x = np.tile(x, 2)
    assert errors(native(name, x, y), function, x, y).max() <= bound


@pytest.mark.parametrize("name", GAMMAS)
def test_the_error_of_the_gamma_functions(name, dtype):
    (function, arguments), x = GAMMAS[name], inputs(dtype)
    actual = native("polygamma" if arguments else name, x, **arguments)
    floor = 1 if name == "digamma" else 0
    assert errors(actual[x > 0], function, x[x > 0], floor=floor).max() <= 8 + slack(dtype)
    assert errors(actual[x < 0], function, x[x < 0], floor=8).max() <= 8 + slack(dtype)


def test_special_values_are_those_of_the_numpy_back_end(dtype):
    x = np.array(EDGES, dtype)
    calls = [(name, [x], {}) for name in (*ULPS, "lgamma")]
    calls += [(name, [x[:, None], x], {}) for name in ("atan2", "hypot", "xlogy", "xlog1py")]
    calls += [("polygamma", [x[x != -np.inf]], {"order": order}) for order in (0, 1)]
    for name, operands, arguments in calls:
        with np.errstate(over="ignore"):
            actual, expected = (
                native(name, *operands, **arguments),
                reference(name, *operands, **arguments).astype(dtype),
            )
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-35, err_msg=name)
        assert (np.signbit(actual) == np.signbit(expected))[(expected == 0) & (name != "lgamma")].all(), name


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_remainders_are_exact(name, dtype):
    x = np.concatenate([inputs(dtype)[::37], np.arange(-30, 30) / 10, EDGES]).astype(dtype)
    x = x[~(np.abs(x) < 1e-15) | (x == 0)]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x[:, None], x)
    actual, normal = native(name, x[:, None], x), ~(np.abs(expected) < np.finfo(dtype).tiny) | (expected == 0)
    np.testing.assert_array_equal(actual[normal], expected[normal])
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_powers_are_within_a_rounding_and_exact_where_they_can_be(dtype):
    rng, x = np.random.default_rng(2), np.abs(inputs(dtype))
    y = (rng.uniform(-100, 100, len(x)) / np.maximum(np.abs(np.log(x)), 1e-7)).astype(dtype)
    assert errors(native("pow", x, y), np.power, x, y).max() <= 0.6 + slack(dtype)
    bases, exponents = np.arange(1, 11, dtype=dtype)[:, None], np.arange(8, dtype=dtype)
    assert (native("pow", bases, exponents) == np.arange(1, 11)[:, None] ** np.arange(8)).all()
