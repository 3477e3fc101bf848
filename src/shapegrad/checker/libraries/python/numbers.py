"""Functions on numbers: the built-in ones, and `math`."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

from shapegrad.checker.interp import arrays, branches, items, operators
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, stub
from shapegrad.checker.values import sequences
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import (
    DRAW,
    MISSING,
    SOME_BOOL,
    SOME_FLOAT,
    Ratio,
    Run,
    Tensor,
    Value,
    is_constant,
    is_size,
    present,
    scalar_type,
)
from shapegrad.shapes.symbolic.sizes import Dim, Poly, opaque, symbol, symbols_of

_REAL_FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")

VALUES.update({f"math.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan", "tau")})
VALUES["builtins.Ellipsis"] = Ellipsis


def _exactly(function: Callable[..., Any], *arguments: Value) -> Value:
    """Return what Python gives for constants, or `MISSING`."""
    if is_constant(arguments):
        try:
            return function(*arguments)
        except (ArithmeticError, TypeError, ValueError):
            pass
    return MISSING


def _rounded(function: Callable[..., Any], frame: Frame, number: Value = 0, digits: Value = None) -> Value:
    number = branches.settled(frame, present(number))
    if digits is not None:
        return SOME_FLOAT if function is round else opaque(least=None)
    if isinstance(number, Tensor):
        arrays.require_scalar(frame, number, "int")
        return arrays.number_in(frame, number)
    if (exact := _exactly(function, number)) is not MISSING:
        return exact
    if isinstance(number, Poly):
        return number
    if not isinstance(number, Ratio):
        return opaque(least=None)
    total, part = number.numerator, number.denominator
    if number.has_fraction():
        return _scaled_size(number)
    if function is round:
        return (2 * total + part) // (2 * part)
    return (total + part - 1) // part if function is math.ceil else total // part


def _scaled_size(number: Ratio) -> Dim:
    """`int(width * ratio)` is one more size of the instance, and the same one wherever it is written."""
    names = symbols_of(number.numerator) | symbols_of(number.denominator)
    if len({(name.kind, name.owner) for name in names}) > 1 or any(name.kind != "field" for name in names):
        return opaque()
    text = f"{number.numerator}" if number.denominator == 1 else f"({number.numerator})/({number.denominator})"
    return symbol(f"int({text})", "field", min(names).owner)


stub("builtins.int", "operator.index", "math.trunc")(functools.partial(_rounded, int))
stub("builtins.round")(functools.partial(_rounded, round))
stub("math.floor")(functools.partial(_rounded, math.floor))
stub("math.ceil")(functools.partial(_rounded, math.ceil))


@stub("builtins.float")
def _float(frame: Frame, number: Value = 0.0) -> Value:
    if isinstance(number, Tensor):
        arrays.require_scalar(frame, number, "float")
    if (exact := _exactly(float, number)) is not MISSING:
        return exact
    return operators.as_ratio(number) if isinstance(number, (Poly, Ratio)) else SOME_FLOAT


def _real(name: str, frame: Frame, *arguments: Value) -> Value:
    if (exact := _exactly(getattr(math, name), *arguments)) is not MISSING:
        return exact
    for each in arguments:
        arrays.require_scalar(frame, each, name)
    return SOME_FLOAT


for _name in _REAL_FUNCTIONS:
    stub(f"math.{_name}")(functools.partial(_real, _name))
stub("random.random")(lambda frame: DRAW)
stub("math.*", "random.uniform", "random.gauss", "time.time")(lambda *arguments: SOME_FLOAT)
stub("math.isfinite", "math.isnan", "math.isinf", "math.isclose")(lambda *arguments, **options: SOME_BOOL)
stub("random.randint", "random.randrange")(lambda *arguments: opaque(least=None))


def _whole(function: Callable[..., int], frame: Frame, *arguments: Value) -> Value:
    small = all(isinstance(each, int) and each < 2**20 for each in arguments)
    exact = _exactly(function, *arguments) if small and function is not None else MISSING
    return opaque() if exact is MISSING else exact


for _name in ("isqrt", "gcd", "lcm"):
    stub(f"math.{_name}")(functools.partial(_whole, getattr(math, _name)))
stub("math.comb", "math.perm", "math.factorial")(lambda *arguments: opaque())


@stub("builtins.abs")
def _abs(frame: Frame, number: Value) -> Value:
    if isinstance(number, Tensor):
        return arrays.call_method(frame, number, "__abs__")
    if isinstance(number, Poly):
        return -frame.path.facts.minimum(number, -number)
    exact = _exactly(abs, number)
    return forgotten(number) if exact is MISSING else exact


stub("builtins.pow")(lambda frame, base, power: operators.binary(frame, ast.Pow, base, power))


@stub("builtins.divmod")
def _divmod(frame: Frame, total: Value, part: Value) -> Value:
    return operators.binary(frame, ast.FloorDiv, total, part), operators.binary(frame, ast.Mod, total, part)


def _extreme(function: Callable[..., Any], frame: Frame, *values: Value, **options: Value) -> Value:
    facts = frame.path.facts
    entries = tuple(items.entries(frame, values[0]) if len(values) == 1 else values)
    if options or not entries or sequences.has_runs(entries):
        item = sequences.any_item(facts, [*entries, *([options["default"]] if "default" in options else [])])
        return forgotten(item) if scalar_type(item) else item
    if (exact := _exactly(function, entries)) is not MISSING:
        return exact
    if not all(map(is_size, entries)):
        for each in entries if len(entries) > 1 else ():
            arrays.require_scalar(frame, each, function.__name__, "use `maximum` or `minimum` for each element")
        return frame.path.join.all(entries)
    if function is min:
        return functools.reduce(facts.minimum, entries)
    return functools.reduce(lambda left, right: left + right - facts.minimum(left, right), entries)


stub("builtins.min")(functools.partial(_extreme, min))
stub("builtins.max")(functools.partial(_extreme, max))


def _folded(frame: Frame, kind: type[ast.AST], values: Value, total: Value) -> Value:
    for entry in sequences.spelled_out(frame.path.facts, items.entries(frame, values)):
        before = total
        for item in sequences.items_at(entry, opaque()) if type(entry) is Run else (entry,):
            total = operators.binary(frame, kind, total, item)
        if type(entry) is Run and not isinstance(total, Tensor):
            is_even = kind is ast.Add and is_size(total) and entry.counter is None
            total = before + (total - before) * entry.count if is_even else forgotten(total)
    return total


@stub("builtins.sum")
def _sum(frame: Frame, values: Value, start: Value = 0) -> Value:
    return _folded(frame, ast.Add, values, start)


@stub("math.prod")
def _product(frame: Frame, values: Value, start: Value = 1) -> Value:
    return _folded(frame, ast.Mult, values, start)
