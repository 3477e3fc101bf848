"""The references are Python's own functions on single numbers."""

import cmath
import math
import operator
from statistics import NormalDist

import numpy as np

import shapegrad as sg
from shapegrad.nn import functional as F
from shapegrad.ops.activation import _TANH_CURVATURE
from tests.ops.records import ALL, FLOAT, INEXACT, INTEGER, NUMERIC, ORDERED, REAL, Record, case, error, mask, t

BITS = (*INTEGER, "bool")
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5], np.float32)


def each(function, dtype=None):
    """Return `function` on arrays. The result has their dtype, or at least that of a float, or `dtype`."""

    def reference(*arrays, **settings):
        promoted = np.result_type(*arrays)
        wanted = np.promote_types(promoted, float) if dtype == "floating" else dtype or promoted
        values = np.frompyfunc(lambda *numbers: function(*numbers, **settings), len(arrays), 1)(*arrays)
        # Through int64, so that unsigned integers wrap round.
        return np.array(values).astype(np.int64 if np.dtype(wanted).kind == "u" else wanted).astype(wanted)

    return reference


def from_math(name):
    return lambda x: getattr(cmath if isinstance(x, complex) else math, name)(x)


def unary(name, function, dtypes=NUMERIC, dtype="floating", low=-2.0, high=2.0, op=None, more=(), **options):
    cases = [case(t(2, 3, low=low, high=high)), *more]
    errors = [] if "complex64" in dtypes else [error(sg.DTypeError, "not complex64", t(2, dtype="complex64"))]
    large = [case(t(3, 67, low=low, high=high))]
    return Record(name, op or getattr(sg, name), each(function, dtype), cases, errors, dtypes, large=large, **options)


def binary(name, function, dtypes=NUMERIC, dtype=None, low=-2.0, high=2.0, **options):
    def x(*shape):
        return t(*shape, low=low, high=high)

    scalar = True if "bool" in dtypes else 3
    cases = [case(x(2, 3), x(2, 3)), case(x(2, 1, 3), x(4, 1)), case(x(3), scalar), case(scalar, x(3))]
    errors = [error(sg.ShapeError, "3 against 4 on axis -1", x(2, 3), x(4)), error(TypeError, "not str", x(2), "1")]
    large = [case(x(3, 67), x(3, 67)), case(x(5, 35), x(35)), case(x(5, 1), x(5, 35))] if "float32" in dtypes else []
    return Record(name, getattr(sg, name), each(function, dtype), cases, errors, dtypes, large=large, **options)


def logistic(x):
    return (1 + math.tanh(x / 2)) / 2


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + math.erf(x / math.sqrt(2)))


ACTIVATIONS = {
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "leaky_relu": lambda x, negative_slope=1e-3: x if x > 0 else negative_slope * x,
    "elu": lambda x, alpha=1.0: x if x > 0 else alpha * math.expm1(x),
    "gelu": gelu,
    "silu": lambda x: x * logistic(x),
    "sigmoid": logistic,
    "tanh": from_math("tanh"),
}


def activation(name, *more, dtypes=REAL, dtype="floating"):
    return unary(name, ACTIVATIONS[name], dtypes, dtype, low=-8, high=8, op=getattr(F, name), more=more, order=3)


def rounded(x, decimals=0):
    return complex(round(x.real, decimals), round(x.imag, decimals)) if isinstance(x, complex) else round(x, decimals)


def digamma(x, step=1e-3):
    near, far = (math.lgamma(x + each) - math.lgamma(x - each) for each in (step, 2 * step))
    return (8 * near - far) / (12 * step)


def magnitude(function):
    return lambda x: each(function)(x).real


RECORDS = [
    binary("add", operator.add),
    binary("subtract", operator.sub),
    binary("multiply", operator.mul),
    binary("divide", operator.truediv, dtype="floating", low=0.5, order=3),
    binary("pow", operator.pow, low=0.5, order=3),
    Record(
        "pow by a number",
        sg.pow,
        each(operator.pow),
        [case(t(2, 3, low=0.5), power) for power in (2, 3, 0, 1, -1, -2, 0.5, -0.5, 2.0, 1.7)],
        dtypes=INEXACT,
    ),
    binary("maximum", max, ORDERED),
    binary("minimum", min, ORDERED),
    binary("floor_divide", operator.floordiv, REAL, low=0.5, high=7),
    binary("remainder", operator.mod, REAL, low=-7, high=7),
    binary("copysign", math.copysign, REAL, "floating"),
    binary("nextafter", math.nextafter, FLOAT),
    binary("atan2", math.atan2, REAL, "floating"),
    binary("hypot", math.hypot, REAL, "floating"),
    binary("logaddexp", lambda x, y: math.log(math.exp(x) + math.exp(y)), REAL, "floating", order=3),
    binary("equal", operator.eq, ALL, bool),
    binary("not_equal", operator.ne, ALL, bool),
    binary("less", operator.lt, ORDERED, bool),
    binary("less_equal", operator.le, ORDERED, bool),
    binary("greater", operator.gt, ORDERED, bool),
    binary("greater_equal", operator.ge, ORDERED, bool),
    binary("logical_and", lambda x, y: bool(x and y), ("bool", "float32"), bool),
    binary("logical_or", lambda x, y: bool(x or y), ("bool", "float32"), bool),
    binary("logical_xor", lambda x, y: bool(x) != bool(y), ("bool", "float32"), bool),
    binary("bitwise_and", operator.and_, BITS, high=9),
    binary("bitwise_or", operator.or_, BITS, high=9),
    binary("bitwise_xor", operator.xor, BITS, high=9),
    binary("bitwise_left_shift", operator.lshift, INTEGER, low=0, high=4),
    binary("bitwise_right_shift", operator.rshift, INTEGER, low=0, high=4),
    Record("bitwise_invert", sg.bitwise_invert, each(operator.invert), [case(t(2, 3))], dtypes=INTEGER),
    Record("logical_not", sg.logical_not, each(operator.not_, bool), [case(t(2, 3))], dtypes=ALL),
    *(
        Record(name, getattr(sg, name), each(test, bool), [case(t(2, 3)), case(SPECIAL)], dtypes=REAL)
        for name, test in {
            "isnan": math.isnan,
            "isinf": math.isinf,
            "isfinite": math.isfinite,
            "signbit": lambda x: math.copysign(1, x) < 0,
        }.items()
    ),
    Record(
        "isclose",
        sg.isclose,
        np.isclose,
        [case(t(4, 3), t(3), atol=1), case(SPECIAL, SPECIAL), case(SPECIAL, SPECIAL, equal_nan=True), case(t(4), 1, 1)],
        dtypes=NUMERIC,
    ),
    unary("negative", operator.neg, dtype=None),
    unary("positive", operator.pos, dtype=None),
    unary("square", lambda x: x * x, dtype=None),
    unary("sign", lambda x: x / abs(x), dtype=None, order=3),
    unary("conj", lambda x: x.conjugate(), dtype=None),
    unary("reciprocal", lambda x: 1 / x, low=0.5),
    unary("sqrt", from_math("sqrt"), low=0.5),
    unary("rsqrt", lambda x: x**-0.5, low=0.5),
    unary("expm1", lambda x: from_math("exp")(x) - 1),
    unary("log1p", lambda x: from_math("log")(1 + x), low=0),
    unary("log2", lambda x: from_math("log")(x) / math.log(2), low=0.5),
    *(unary(name, from_math(name), low=0.5) for name in ("log", "log10")),
    *(unary(name, from_math(name)) for name in ("exp", "sin", "cos", "sinh", "cosh", "atan", "asinh")),
    *(unary(name, from_math(name), INEXACT, low=-0.9, high=0.9) for name in ("tan", "asin", "acos", "atanh")),
    unary("acosh", from_math("acosh"), low=1.1),
    unary("erf", math.erf, REAL),
    unary("erfc", math.erfc, REAL),
    unary("erfinv", lambda x: NormalDist(0, 0.5**0.5).inv_cdf((1 + x) / 2), FLOAT, low=-1, high=1),
    unary("lgamma", math.lgamma, FLOAT, low=0.2, high=30, more=[case(t(3, low=-1.9, high=-1.1))], order=4),
    unary("digamma", digamma, FLOAT, low=0.2, high=30, more=[case(t(3, low=-1.9, high=-1.1))], tolerance=100),
    unary("logit", lambda x: from_math("log")(x / (1 - x)), INEXACT, low=0.05, high=0.95),
    binary("xlogy", lambda x, y: x * math.log(y), REAL, "floating", low=0.1),
    binary("fmod", math.fmod, REAL, low=-7, high=7),
    Record(
        "view_as_complex",
        sg.view_as_complex,
        lambda x: x @ [1, 1j],
        [case(t(3, 2))],
        [error(sg.ShapeError, "must have size 2", t(3))],
        FLOAT[:2],
    ),
    Record("view_as_real", sg.view_as_real, lambda x: np.stack([x.real, x.imag], -1), [case(t(3))], dtypes=INEXACT),
    *(unary(name, getattr(math, name), REAL, None) for name in ("floor", "ceil", "trunc")),
    unary("round", rounded, INEXACT, None, more=[case(t(4, high=300), decimals=1), case(t(4, high=300), decimals=-1)]),
    Record("abs", sg.abs, magnitude(abs), [case(t(2, 3))], dtypes=NUMERIC, order=3),
    Record("real", sg.real, magnitude(lambda x: x.real), [case(t(2, 3))], dtypes=NUMERIC),
    Record("imag", sg.imag, magnitude(lambda x: x.imag), [case(t(2, 3))], dtypes=NUMERIC),
    Record("angle", sg.angle, magnitude(cmath.phase), [case(t(2, 3))], dtypes=INEXACT),
    Record("polar", sg.polar, each(cmath.rect, complex), [case(t(2, 3), t(3))], dtypes=FLOAT[:2]),
    activation("relu", dtype=None),
    activation("relu6", dtype=None),
    activation("leaky_relu", case(t(5), negative_slope=-0.3)),
    activation("elu", case(t(5), alpha=0.4)),
    activation("gelu", case(t(5), approximate="tanh")),
    activation("silu"),
    activation("sigmoid"),
    activation("tanh", dtypes=NUMERIC),
    Record(
        "tanh twice differentiated",
        _TANH_CURVATURE,
        lambda a, b, y: -2 * a * b * y,
        [case(t(2, 3), t(2, 3), t(2, 3))],
        large=[case(t(3, 67), t(3, 67), t(3, 67))],
    ),
    Record(
        "where",
        sg.where,
        np.where,
        [case(mask(2, 3), t(2, 3), t(2, 3)), case(mask(4, 1), t(3), t(2, 1, 1)), case(mask(3), t(3), True)],
        [error(sg.DTypeError, "the condition must be bool", t(2), t(2), t(2))],
        ALL,
        large=[case(mask(3, 67), t(3, 67), t(67))],
    ),
    Record(
        "clip",
        sg.clip,
        lambda x, min=None, max=None: x if min is max is None else np.clip(x, min, max),
        [case(t(4, 3), t(3, high=0), t(4, 1, low=0)), case(t(5), max=1), case(t(5), 0), case(t(5)), case(t(5), 1, 0)],
        dtypes=REAL,
    ),
    Record("lerp", sg.lerp, lambda a, b, w: (1 - w) * a + w * b, [case(t(2, 3), t(3), t(2, 1))], dtypes=INEXACT),
    Record(
        "nan_to_num",
        sg.nan_to_num,
        lambda x, *values: np.nan_to_num(x, True, *values),
        [case(t(2, 3)), case(SPECIAL, 1.0, 2.0, 3.0)],
        dtypes=NUMERIC,
    ),
    Record("clone", sg.clone, np.copy, [case(t(2, 3, 4))], dtypes=ALL, large=[case(t(35, 67))]),
    Record(
        "astype",
        lambda x, dtype: sg.astype(x, dtype).astype(x.dtype),
        lambda x, dtype: x.astype(dtype).astype(x.dtype),
        [case(t(2, 3, low=0), dtype) for dtype in ("float64", "complex128", "int32", "bool")],
        [error(sg.DTypeError, "'float8' is not a dtype", t(2), "float8")],
        ALL,
    ),
    unary("exp2", lambda x: 2**x),
    unary("deg2rad", lambda x: x * math.pi / 180),
    unary("rad2deg", lambda x: x * 180 / math.pi),
    unary("frac", lambda x: math.modf(x)[0], FLOAT),
    Record("sinc", sg.sinc, np.sinc, [case(t(2, 3)), case(t(9, low=-0.1, high=0.1))], dtypes=NUMERIC),
    Record("isposinf", sg.isposinf, np.isposinf, [case(t(2, 3)), case(SPECIAL)], dtypes=REAL),
    Record("isneginf", sg.isneginf, np.isneginf, [case(t(2, 3)), case(SPECIAL)], dtypes=REAL),
    Record("complex", sg.complex, each(complex, complex), [case(t(3), t(2, 3)), case(t(2), t())], dtypes=FLOAT[:2]),
    Record("sub", sg.sub, lambda x, y, alpha: x - alpha * y, [case(t(2, 3), t(3), alpha=2)]),
    Record("addcmul", sg.addcmul, lambda x, a, b, value: x + value * a * b, [case(t(2, 3), t(3), t(3), value=2)]),
    Record("addcdiv", sg.addcdiv, lambda x, a, b: x + a / b, [case(t(2, 3), t(3), t(3, low=1))]),
    Record(
        "div",
        sg.div,
        lambda x, y, rounding_mode: each(lambda a, b: getattr(math, rounding_mode)(a / b))(x, y),
        [case(t(4, 3, low=-9, high=9), t(3, low=-3, high=3), rounding_mode=mode) for mode in ("floor", "trunc")],
        [error(ValueError, "rounding_mode must be", t(2), 2, rounding_mode="up")],
        REAL,
    ),
    Record(
        "masked_fill",
        sg.masked_fill,
        lambda x, mask, value: np.where(mask, np.asarray(value, x.dtype), x),
        [case(t(2, 3), mask(3), 0), case(t(3), mask(2, 3), 1.5), case(t(3), mask(3), t())],
        [error(sg.DTypeError, "mask must be bool", t(2), t(2), 0), error(sg.DTypeError, "complex", t(2), mask(2), 1j)],
        ALL,
        large=[case(t(3, 67), mask(67), -math.inf)],
    ),
]
