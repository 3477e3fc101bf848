"""Calling the real functions of `shapegrad.shapes` on abstract values."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from shapegrad.checker.interp import arrays, branches, failures, losses, stubs
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    SOME_FLOAT,
    UNKNOWN,
    DType,
    Maybe,
    Ratio,
    Value,
    is_constant,
    is_sequence,
    scalar_type,
)
from shapegrad.checker.values.objects import Stub
from shapegrad.shapes.errors import RuleError
from shapegrad.shapes.rules.indexing import Slice
from shapegrad.shapes.symbolic.sizes import Poly, UndecidedError, spend
from shapegrad.shapes.symbolic.solver import Finding


class Host(Stub):
    """A real object of `shapegrad.shapes`, which works on symbolic sizes as it is."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def attribute(self, frame: Frame, name: str) -> Value:
        try:
            if hasattr(self.target, name):
                return from_host(getattr(self.target, name))
        except UndecidedError:  # A property has read an argument that is not known.
            return UNKNOWN
        return _module(f"{self.target.__name__}.{name}") if hasattr(self.target, "__path__") else MISSING

    def call(self, frame: Frame, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        facts = frame.path.facts
        constants = [normal if isinstance(normal := facts.normal(each), int) else each for each in arguments]
        try:
            named = {name: to_host(frame, value) for name, value in keywords.items()}
            return from_host(self.target(*to_host(frame, tuple(constants)), **named))
        except RuleError as error:
            if all(map(is_constant, constants)):
                failures.report(frame, Finding(error))
                raise RaisedError from None
        except arrays.UNDECIDED as error:
            if type(error) is ValueError and all(map(is_constant, (*constants, *keywords.values()))):
                failures.refuse_example(frame, str(error))
        losses.lose(frame, "an argument of {} is unknown", is_new=False)
        return UNKNOWN


def _module(name: str) -> Value:
    try:
        return UNKNOWN if name.startswith("shapegrad.shapes.symbolic") else Host(importlib.import_module(name))
    except ImportError:
        return UNKNOWN


stubs.PACKAGES["shapegrad.shapes"] = _module


def from_host(value: object) -> Value:
    """Return a real object of `shapegrad.shapes` as an abstract value."""
    if type(value) is tuple:
        return tuple(map(from_host, value))
    if isinstance(value, list):
        return List(map(from_host, value))
    if isinstance(value, dict):
        return Table({key: from_host(each) for key, each in value.items()})
    return value if is_constant(value) or isinstance(value, Poly) else Host(value)


def _give_up(*_: object) -> NoReturn:
    raise UndecidedError("an argument is unknown")


class _Undecided:
    """An argument that is not known. A rule may pass it on or take it for a size, and gives up on any other use."""

    __bool__ = __index__ = __iter__ = __len__ = __hash__ = __lt__ = __le__ = __gt__ = __ge__ = _give_up

    def __eq__(self, other: object) -> bool:
        return False if isinstance(other, int) else _give_up()

    def __repr__(self) -> str:
        return "?"


def is_undecided(value: object) -> bool:
    return type(value) is _Undecided


class _SomeFloat(float):
    """Passes for a probability or an epsilon, but no size can be computed from it."""

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _give_up
    __floordiv__ = __rfloordiv__ = __floor__ = __ceil__ = __int__ = is_integer = as_integer_ratio = _give_up

    def __repr__(self) -> str:
        return "a float"


class _SomeNumber(_SomeFloat):
    """A float that may as well be an integer."""

    __index__ = _give_up


def to_host(frame: Frame, value: Value) -> Any:
    """Return `value` as a rule takes it, or raise `UndecidedError`."""
    if isinstance(value, (int, Poly, Slice)) or value is None:
        return value
    if is_sequence(value):
        spend(len(value))
        entries = sequences.spelled_out(frame.path.facts, value)
        return _give_up() if sequences.has_runs(entries) else tuple([to_host(frame, entry) for entry in entries])
    if isinstance(value, Host):
        return value.target
    if isinstance(value, DType):
        return value.name
    value = branches.settled(frame, value)
    if is_constant(value):
        return value
    if isinstance(value, Ratio) and value.is_whole():  # `arange(float(n))` is as long as `arange(n)`.
        return value.numerator
    if isinstance(value, Maybe) and scalar_type(value.value) == "float":
        value = value.value
    if scalar_type(value) != "float":
        return _Undecided()
    return _SomeNumber(0.5) if value is SOME_FLOAT else _SomeFloat(0.5)
