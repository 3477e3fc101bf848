"""Writes the numbers that depend on dynamic axes as nodes, which work them out as Python would."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from shapegrad.export.errors import CannotVary
from shapegrad.formulas.environment import Condition, Environment, terms_in
from shapegrad.shapes.symbolic.sizes import Atom, Dim, Poly, Symbol, as_atom, of_atom

if TYPE_CHECKING:
    from shapegrad.export.writer import Value, Writer

Size: TypeAlias = Dim


def fixed(value: Any) -> Any:
    """Return `value`, which must not vary."""
    for term in terms_in(value):
        raise CannotVary(term)
    return value


def _floor_divide(x: Value, y: Value) -> Value:
    return (x / y).op("Floor") if x.dtype == "float64" else (x - x.op("Mod", y)) / y


def _round(x: Value, digits: Value | None = None) -> Value:
    scale = x.like(1) if digits is None else x.like(10).op("Pow", digits)
    return (x * scale).op("Round") / scale


def _logarithm(x: Value, base: int) -> Value:
    """Exact at the powers of `base`, which a quotient of logarithms is not."""
    quotient = x.op("Log") / math.log(base)
    whole = quotient.op("Round")
    return ((quotient - whole).op("Abs") < 1e-12).choose(whole, quotient)


def _node(kind: str) -> Callable[..., Value]:
    return lambda *values: functools.reduce(lambda left, right: left.op(kind, right), values)


def _real(formula: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: formula(*(value.cast("float64") for value in values))


def _alike(names: str, formula: Callable[..., Value]) -> dict[str, Callable[..., Value]]:
    return dict.fromkeys(names.split(), formula)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **_alike("add sum fsum", _node("Add")),
    **_alike("sub subtract", _node("Sub")),
    **_alike("mul multiply prod", _node("Mul")),
    **_alike("truediv divide", _real(_node("Div"))),
    **_alike("floordiv floor_divide", _floor_divide),
    **_alike("mod remainder", lambda x, y: x - _floor_divide(x, y) * y),
    **_alike("pow power", _real(_node("Pow"))),
    **_alike("min minimum", _node("Min")),
    **_alike("max maximum", _node("Max")),
    **_alike("neg negative", operator.neg),
    **_alike("abs absolute fabs", lambda x: x.op("Abs")),
    **_alike("pos float int index trunc float32 float64 int32 int64", lambda x: x),
    **_alike("round rint", _real(_round)),
    **{name: _real(operator.methodcaller("op", name.title())) for name in "sqrt exp floor ceil sin cos tanh".split()},
    "log": _real(lambda x, *base: _node("Div")(*(each.op("Log") for each in (x, *base)))),
    "log2": _real(lambda x: _logarithm(x, 2)),
    "log10": _real(lambda x: _logarithm(x, 10)),
    "log1p": _real(lambda x: (1 + x).op("Log")),
    "isqrt": _real(lambda x: x.op("Sqrt").op("Floor")),
    "bit_length": _real(lambda x: _logarithm(x.op("Abs") + 1, 2).op("Ceil")),
    "is_integer": _real(lambda x: x.equals(x.op("Floor"))),
    "clip": lambda x, low, high: x.op("Max", low).op("Min", high),
    "lshift": _real(lambda x, y: x * y.like(2).op("Pow", y)),
    "rshift": _real(lambda x, y: _floor_divide(x, y.like(2).op("Pow", y))),
    "and_": _node("BitwiseAnd"),
    **_alike("lt less", operator.lt),
    **_alike("gt greater", operator.gt),
    **_alike("le less_equal", lambda x, y: ~(x > y)),
    **_alike("ge greater_equal", lambda x, y: ~(x < y)),
    **_alike("eq equal", lambda x, y: x.equals(y)),
    **_alike("ne not_equal", lambda x, y: ~x.equals(y)),
}
"""By their names in Python and NumPy. Each takes its operands at one dtype, with tuples spread out."""
_OF_SEQUENCES = ("min", "max", "sum", "fsum", "prod")


class Formulas:
    """Gives each polynomial of one environment as a scalar."""

    def __init__(self, writer: Writer, environment: Environment, axes: dict[Dim, tuple[Value, int]]) -> None:
        """`axes` tells which input has each symbol as a size."""
        self.environment = environment
        self._writer, self._axes = writer, axes
        self._values: dict[Poly, Value] = {}

    def value(self, number: Any) -> Value:
        if not isinstance(number, Poly):
            return self._writer.constant(np.asarray(number, "int64" if isinstance(number, int) else "float64"))
        if number not in self._values:
            self._values[number] = self._sum(number) if (atom := as_atom(number)) is None else self._atom(atom)
        return self._values[number]

    def _sum(self, term: Poly) -> Value:
        products = (
            [*[factor] * (factor != 1 or not monomial), *map(of_atom, monomial)]
            for monomial, factor in term.terms.items()
        )
        return _node("Add")(*(_node("Mul")(*map(self.value, factors)) for factors in products))

    def _atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Symbol):
            left, right = self.value(atom.left), self.value(atom.right)
            if atom.operator == "min":
                return left.op("Min", right)
            if not self.environment.is_certain(atom.right - 1) or isinstance(atom.right, Poly):
                right = right.equals(0).choose(1, right)  # Another path's conditions may rule the zero out.
            return _floor_divide(left, right)
        if of_atom(atom) in self._axes:
            value, axis = self._axes[of_atom(atom)]
            return value.op("Shape", start=axis, end=axis + 1).reshape(())
        _, function, arguments, kind, line = self.environment.definitions[atom]
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or "builtins"
        if name in _OF_SEQUENCES and isinstance(arguments[0], tuple | list) and (len(arguments) == 1 or name == "sum"):
            arguments = (*arguments[0], *arguments[1:])
        is_known = name in _FUNCTIONS and module.partition(".")[0] in ("builtins", "math", "_operator", "numpy")
        if not is_known or not all(isinstance(each, Poly | int | float | np.number) for each in arguments):
            raise CannotVary(of_atom(atom), f"ONNX has no formula for `{atom.name}`, at {line}")
        values = [self.value(each) for each in arguments]
        common = "int64" if all(value.dtype == "int64" for value in values) else "float64"
        result = _FUNCTIONS[name](*(value.cast(common) for value in values)).cast(np.dtype(kind).name)
        return result if result.dtype == "bool" else result.cast("int64" if np.dtype(kind).kind in "iu" else "float64")

    def holds(self, condition: Condition) -> Value:
        value = self.value(condition.term)
        if condition.relation == ">=":
            return value > -1
        if value.dtype == "bool":
            return value if condition.value else ~value
        is_equal = value.equals(condition.value)
        return ~is_equal if condition.relation == "!=" else is_equal
