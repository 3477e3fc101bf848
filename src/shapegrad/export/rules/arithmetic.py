"""Elementwise ops, reductions and matrix products."""

import functools
import math
import string
from collections.abc import Callable
from typing import Any

from shapegrad.export.errors import Unsupported
from shapegrad.export.rules.table import RULES, rule
from shapegrad.export.writer import Value
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.rules import einsum
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE
from shapegrad.shapes.symbolic.sizes import Poly

_NAMESAKES = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh equal erf exp floor greater less log pow round sigmoid "
    "sign sin sinh sqrt tan tanh"
)
_OPERATORS = {name: name.capitalize() for name in _NAMESAKES.split()} | {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "root": "Sqrt",
    "maximum": "Max",
    "minimum": "Min",
    "clip_below": "Max",
    "clip_above": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_ON_WHOLE_NUMBERS = {"ceil", "floor", "round", "trunc"}


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).op("Tanh"))
    return 0.5 * x * (1 + (x / math.sqrt(2)).op("Erf"))


def _log1p(x: Value) -> Value:
    """The quotient makes up for what `1 + x` rounded away."""
    whole = 1 + x
    return (whole.equals(1) | whole.equals(math.inf)).choose(x, whole.op("Log") * (x / (whole - 1)))


def _expm1(x: Value) -> Value:
    half = (0.5 * x).op("Tanh")
    return (x.op("Abs") < 0.5).choose(2 * half / (1 - half), x.op("Exp") - 1)


def _is_negative(x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.dtype.startswith("float") else x < 0


def _remainder(x: Value, y: Value) -> Value:
    if not x.dtype.startswith("float"):
        return x.op("Mod", y)
    rest = x.op("Mod", y, fmod=1)
    return (rest * y < 0).choose(rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    quotient = (x - _remainder(x, y)) / y
    return y.equals(0).choose(x / y, quotient.op("Round")) if x.dtype.startswith("float") else quotient


def _atan2(y: Value, x: Value) -> Value:
    angle = y.equals(0).choose(y, (y / x).op("Atan"))
    return _is_negative(x).choose(_is_negative(y).choose(angle - math.pi, angle + math.pi), angle)


def _logaddexp(x: Value, y: Value) -> Value:
    return x.equals(y).choose(x + math.log(2), x.op("Max", y) + _log1p((-(x - y).op("Abs")).op("Exp")))


def _along(kind: str) -> Callable[..., Value]:
    return lambda x, axis: x.op(kind, axis=axis) if x.ndim else x.reshape([1]).op(kind).reshape(())


def _logical(kind: str) -> Callable[..., Value]:
    return lambda *inputs: inputs[0].writer.node(kind, *(each.cast("bool") for each in inputs))


def _bitwise(kind: str) -> Callable[..., Value]:
    return lambda x, *others: x.op(kind if x.dtype == "bool" else f"Bitwise{kind}", *others)


FORMULAS: dict[str, Callable[..., Value]] = {
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.op("Sqrt"),
    "log2": lambda x: x.op("Log") / math.log(2),
    "log10": lambda x: x.op("Log") / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "trunc": lambda x: (x < 0).choose(x.op("Ceil"), x.op("Floor")),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "fmod": lambda x, y: x.op("Mod", y, fmod=1),
    "xlogy": lambda x, y: x.equals(0).choose(x, x * y.op("Log")),
    "erfc": lambda x: 1 - x.op("Erf"),
    "hypot": lambda x, y: (x * x + y * y).op("Sqrt"),
    "atan2": _atan2,
    "copysign": lambda x, y: _is_negative(y).choose(-x.op("Abs"), x.op("Abs")),
    "signbit": _is_negative,
    "not_equal": lambda x, y: ~x.equals(y),
    "isnan": lambda x: x.cast("float64").op("IsNaN"),
    "isinf": lambda x: x.cast("float64").op("IsInf"),
    "isfinite": lambda x: x.cast("float64").op("Abs") < math.inf,
    "where": lambda condition, x, y: condition.cast("bool").choose(x, y),
    "relu": lambda x: x.op("Relu") if x.dtype.startswith("float") else x.op("Max", x.like(0)),
    "relu6": lambda x: x.op("Clip", x.like(0), x.like(6)),
    "leaky_relu": lambda x, negative_slope=NEGATIVE_SLOPE: x.op("LeakyRelu", alpha=float(negative_slope)),
    "elu": lambda x, alpha=1.0: x.op("Elu", alpha=float(alpha)),
    "gelu": _gelu,
    "silu": lambda x: x * x.op("Sigmoid"),
    "softmax": _along("Softmax"),
    "log_softmax": _along("LogSoftmax"),
    **{f"logical_{kind.lower()}": _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{kind.lower()}": _bitwise(kind) for kind in ("And", "Or", "Xor")},
    "bitwise_invert": _bitwise("Not"),
}


def _elementwise(name: str, result: Value, *inputs: Value, **arguments: Any) -> Value:
    if name in _ON_WHOLE_NUMBERS and not result.dtype.startswith("float"):
        return inputs[0]
    if name in FORMULAS:
        return FORMULAS[name](*inputs, **arguments)
    # ONNX has no arithmetic or order on truth values.
    return result.writer.node(
        _OPERATORS[name], *(each.cast("int32") if each.dtype == "bool" else each for each in inputs)
    )


RULES.update({name: functools.partial(_elementwise, name) for name in (*_OPERATORS, *FORMULAS)})


def activated(x: Value, activation: str | None) -> Value:
    return x if activation is None else _elementwise(activation, x, x)


def _reduce(kind: str, result: Value, x: Value, *, axis: Axes, keepdims: bool) -> Value:
    axes = normalize_axes(axis, x.ndim)
    x = x.cast(result.dtype)
    if not axes:
        return x
    if x.dtype == "bool":  # The maximum of nothing is the least integer, which a cast would take for true.
        return x.cast("int32").op(kind, axes, keepdims=int(keepdims)) > 0
    reduced, count = x.op(kind, axes, keepdims=int(keepdims)), math.prod(x.shape[each] for each in axes)
    if kind == "ReduceMean" and (isinstance(count, Poly) or not count):  # ONNX leaves the mean of nothing open.
        return (x.writer.scalar(count, "int64") > 0).choose(reduced, math.nan)
    return reduced


_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min", "prod": "Prod", "all": "Min", "any": "Max"}
RULES.update({name: functools.partial(_reduce, f"Reduce{kind}") for name, kind in _REDUCTIONS.items()})


def _position(kind: str, result: Value, x: Value, *, axis: int | None, keepdims: bool) -> Value:
    rank, x = x.ndim, x.cast("int32") if x.dtype == "bool" else x
    if axis is None:
        return x.reshape([-1]).op(kind, keepdims=0).reshape([1] * rank * keepdims)
    return x.op(kind, axis=axis, keepdims=int(keepdims))


RULES.update(argmax=functools.partial(_position, "ArgMax"), argmin=functools.partial(_position, "ArgMin"))


@rule("cumulative_sum")
def _cumulative_sum(result: Value, x: Value, *, axis: int) -> Value:
    return x.cast(result.dtype).op("CumSum", x.writer.scalar(axis, "int64"))


@rule("einsum")
def _einsum(result: Value, *inputs: Value, equation: str) -> Value:
    spelled = str(einsum.parse(equation, [x.ndim for x in inputs]))
    letters = list(dict.fromkeys(filter(str.isalpha, spelled)))
    if len(letters) > len(string.ascii_lowercase):
        raise Unsupported("with more than 26 letters")
    # ONNX has only lower-case letters, and stretches a size of 1 only under `...`.
    spelled = spelled.translate(dict(zip(map(ord, letters), string.ascii_lowercase, strict=False)))
    terms = spelled.partition("->")[0].split(",")
    axes = [zip(term, x.shape, x.example_shape, strict=True) for term, x in zip(terms, inputs, strict=True)]
    sizes = {letter: size for each in axes for letter, size, example in each if example != 1}
    shapes = [tuple(sizes.get(letter, 1) for letter in term) for term in terms]
    operands = [x if shape == x.shape else x.op("Expand", shape) for x, shape in zip(inputs, shapes, strict=True)]
    return result.writer.node("Einsum", *operands, equation=spelled)


@rule("matmul")
def _matmul(
    result: Value,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    activation: str | None,
) -> Value:
    if result.dtype == "bool":
        raise Unsupported("of truth values")

    def swapped(x: Value, swap: bool) -> Value:
        return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if swap and x.ndim > 1 else x

    product = swapped(a, transpose_a) @ swapped(b, transpose_b)
    return activated(product if bias is None else product + bias, activation)
