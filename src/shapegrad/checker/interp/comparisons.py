"""`==`, `<`, `is` and `in`. An outcome is a bool, a relation among sizes, or unknown."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.checker.interp import arrays, attributes, branches, calls, classes, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    DRAW,
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    SOME_BOOL,
    UNKNOWN,
    AllOf,
    Coin,
    DType,
    Maybe,
    OpenOption,
    Option,
    Ratio,
    Relation,
    Tensor,
    Unknown,
    Value,
    is_constant,
    is_guessed,
    is_sequence,
    is_size,
    is_unknown,
    parameter_of,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Class, External, Function, Instance, dtype_name
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Dim

_ORDERS: dict[type[ast.AST], tuple[str, str, Callable[[Any, Any], Any]]] = {
    ast.Eq: ("__eq__", "__eq__", operator.eq),
    ast.NotEq: ("__ne__", "__ne__", operator.ne),
    ast.Lt: ("__lt__", "__gt__", operator.lt),
    ast.LtE: ("__le__", "__ge__", operator.le),
    ast.Gt: ("__gt__", "__lt__", operator.gt),
    ast.GtE: ("__ge__", "__le__", operator.ge),
}
_NEGATIONS: dict[type[ast.AST], type[ast.AST]] = {ast.IsNot: ast.Is, ast.NotIn: ast.In, ast.NotEq: ast.Eq}


def compare(frame: Frame, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if type(left) is int and type(right) is int and kind in _ORDERS:
        return _ORDERS[kind][2](left, right)
    if right is None and kind in (ast.Is, ast.IsNot) and not isinstance(left, (Unknown, Maybe, External)):
        return (left is None) == (kind is ast.Is)
    if kind in _ORDERS:
        method, reflected, _ = _ORDERS[kind]
        if type(present(left)) is Tensor and right is not None:
            return arrays.call_method(frame, present(left), method, right)
        if type(present(right)) is Tensor and left is not None:
            return arrays.call_method(frame, present(right), reflected, left)
        if left is UNKNOWN and right is UNKNOWN and not frame.is_library:
            losses.lose_operand(frame)
        if is_unknown(left) or is_unknown(right):
            return UNKNOWN  # It may be an array.
        if left is DRAW and isinstance(right, Ratio) and frame is frame.path.root:
            return Coin(f"the coin on line {frame.outermost_line()}", default=True, selects=False)
    if kind in _NEGATIONS:
        return branches.negation(frame, compare(frame, _NEGATIONS[kind], left, right))
    if kind is ast.Is:
        return _identical(frame, left, right)
    if kind is ast.In:
        return _contains(frame, present(right), left)
    if kind is ast.Eq:
        return equal(frame, left, right)
    return _ordered(frame, kind, present(left), present(right))


def _identical(frame: Frame, left: Value, right: Value) -> Value:
    if any(side is UNKNOWN or side is FOREIGN or type(side) is Maybe for side in (left, right)):
        return SOME_BOOL
    if left is None or right is None or left is Ellipsis or right is Ellipsis:
        return SOME_BOOL if isinstance(left, External) or isinstance(right, External) else left is right
    if type(left) is Tensor and type(right) is Tensor:
        return left is right or (False if frame.is_library else SOME_BOOL)
    return equal(frame, left, right)


def equal(frame: Frame, left: Value, right: Value) -> Value:
    left, right = branches.settled(frame, left), branches.settled(frame, right)
    for option, other in ((left, right), (right, left)):
        if type(option) in (Option, OpenOption) and type(other) is str:
            offer(frame, option, (other,))
            if type(option) is OpenOption and not frame.is_library:
                frame.path.options_refused += 1
                return False
    if classes.is_enum_member(left) and classes.is_enum_member(right):
        return left is right
    if is_constant(left) and is_constant(right):
        return left == right
    if isinstance(left, (Unknown, Maybe)) or isinstance(right, (Unknown, Maybe)):
        mixed = (isinstance(left, str) and scalar_type(right)) or (isinstance(right, str) and scalar_type(left))
        return False if mixed else SOME_BOOL
    if is_size(left) and is_size(right):
        return equality(frame.path.facts, left, right)
    if is_sequence(left) and is_sequence(right):
        return isinstance(left, List) == isinstance(right, List) and _equal_sequences(frame, left, right)
    if isinstance(left, DType) or isinstance(right, DType):
        return _equal_dtypes(dtype_name(left), dtype_name(right))
    if isinstance(left, External) and isinstance(right, External):
        return left.name == right.name or (False if left.name.startswith("builtins.") else SOME_BOOL)
    if left is right:
        return True
    if is_guessed(left) or is_guessed(right):
        return SOME_BOOL
    for ours, theirs in ((left, right), (right, left)):
        distinct = ours is None or isinstance(ours, (str, Class, Function, tuple, List))
        if distinct and not isinstance(theirs, (External, Instance)):
            return False
    return SOME_BOOL


def offer(frame: Frame, option: Option | OpenOption, constants: Sequence[str]) -> None:
    """Give a path to each constant that the user's code compares a string with, and one to any other string."""
    name = parameter_of(option.name)

    def spell(value: str | None, holds: bool) -> str:
        known = tuple([each for each in frame.path.decisions[option.name].options if each is not None])
        if value is None:
            return f"{name} {'not in' if holds else 'in'} {known}"
        return f"{name} {'==' if holds else '!='} {value!r}"

    options = (option.default, *constants, None)
    decisions = frame.path.decisions
    is_tested = bool(constants) or (option.name in decisions and decisions[option.name].is_tested)
    frame.path.decide(
        option.name, options, spell, selects=option.selects, is_offered=bool(constants) and not frame.is_library
    )
    decisions[option.name].is_tested = is_tested


def equality(facts: Facts, left: Dim, right: Dim) -> Value:
    if facts.is_equal(left, right):
        return True
    return False if facts.is_different(left, right) else Relation(left, right, is_equality=True)


def at_least(facts: Facts, left: Dim, right: Dim) -> Value:
    if facts.is_nonnegative(left - right):
        return True
    return False if facts.is_nonnegative(right - left - 1) else Relation(left, right, is_equality=False)


def _equal_sequences(frame: Frame, left: Sequence[Value], right: Sequence[Value]) -> Value:
    if sequences.has_runs(left) or sequences.has_runs(right):
        return SOME_BOOL
    if len(left) != len(right):
        return False
    frame.path.spend()
    outcomes = [equal(frame, ours, theirs) for ours, theirs in zip(left, right, strict=True)]
    outcomes = [outcome for outcome in outcomes if outcome is not True]
    if any(outcome is False for outcome in outcomes):
        return False
    if not all(isinstance(outcome, Relation) for outcome in outcomes):
        return SOME_BOOL
    return AllOf(outcomes) if len(outcomes) > 1 else outcomes[0] if outcomes else True


def _equal_dtypes(left: str, right: str) -> Value:
    if left in dtypes.BITS and right in dtypes.BITS:
        return left == right
    kinds = {dtypes.kind(left), dtypes.kind(right)}
    return SOME_BOOL if len(kinds) == 1 or dtypes.UNKNOWN in kinds else False


def _ordered(frame: Frame, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if any(type(side) is float and math.isinf(side) for side in (left, right)):  # Against that, one size is as another.
        left, right = (0 if is_size(side) else side for side in (left, right))
    if is_constant(left) and is_constant(right):
        try:
            return _ORDERS[kind][2](left, right)
        except TypeError:
            return SOME_BOOL
    if not (is_size(left) and is_size(right)):
        return SOME_BOOL
    large, small = (left, right) if kind in (ast.Gt, ast.GtE) else (right, left)
    return at_least(frame.path.facts, large, small + (kind in (ast.Gt, ast.Lt)))


def _contains(frame: Frame, container: Value, item: Value) -> Value:
    if isinstance(container, Instance):
        method = attributes.find(frame, container, "__contains__")
        return SOME_BOOL if method is MISSING else calls.call(frame, method, [item], {})
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if not isinstance(container, (tuple, List, Table, frozenset)):
        return SOME_BOOL
    members = sorted(container, key=repr) if isinstance(container, frozenset) else list(container)
    outcomes = [SOME_BOOL if member is OTHER_KEYS else equal(frame, item, member) for member in members]
    if any(outcome is True for outcome in outcomes):
        return True
    open_outcomes = [outcome for outcome in outcomes if outcome is not False]
    if sequences.has_runs(members):
        return SOME_BOOL
    return False if not open_outcomes else open_outcomes[0] if len(open_outcomes) == 1 else SOME_BOOL
