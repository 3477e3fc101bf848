"""Arithmetic."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from shapegrad.checker.interp import arrays, attributes, branches, calls, hints, items, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OURS,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_NUMBER,
    SOME_STR,
    TORCH,
    UNKNOWN,
    Ratio,
    Tensor,
    Value,
    bounded_text,
    is_constant,
    is_sequence,
    is_size,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import Dim, Poly, UndecidedError, opaque

_BINARY: dict[type[ast.AST], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("truediv", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("mod", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.MatMult: ("matmul", operator.matmul),
    ast.LShift: ("lshift", operator.lshift),
    ast.RShift: ("rshift", operator.rshift),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
}
_UNARY: dict[type[ast.AST], tuple[str, Callable[[Any], Any]]] = {
    ast.USub: ("neg", operator.neg),
    ast.UAdd: ("pos", operator.pos),
    ast.Invert: ("invert", operator.invert),
}
_MAX_BITS = 256
_MAX_DENOMINATOR = 1024


def binary(frame: Frame, kind: type[ast.AST], left: Value, right: Value) -> Value:
    left, right, name = present(left), present(right), _BINARY[kind][0]
    if (left is None or right is None) and kind is not ast.BitOr:
        calls.raise_on_none(frame)
    if type(left) is Tensor and not (
        type(right) is Tensor and right.library in (OURS, TORCH) and left.library not in (OURS, TORCH)
    ):
        result = arrays.call_method(frame, left, f"__{name}__", right)
        if kind in (ast.Add, ast.Sub) and is_size(right) and arrays.is_index(left) and arrays.is_index(result):
            frame.path.numbers[result] = _BINARY[kind][1](arrays.number_in(frame, left), right)
        return result
    if type(right) is Tensor and not isinstance(left, Instance):
        return arrays.call_method(frame, right, f"__r{name}__", left)
    if scalar_type(left) and scalar_type(right):
        if kind in (ast.Pow, ast.LShift, ast.RShift):
            right = frame.path.facts.normal(right)
        return _arithmetic(kind, branches.settled(frame, left), branches.settled(frame, right))
    for owner, method, other in ((left, f"__{name}__", right), (right, f"__r{name}__", left)):
        if isinstance(owner, Instance) and (found := attributes.find(frame, owner, method)) is not MISSING:
            return calls.call(frame, found, [other], {})
    if isinstance(left, str) or left is SOME_STR:
        return (
            bounded_text(left + right)
            if kind is ast.Add and isinstance(left, str) and isinstance(right, str)
            else SOME_STR
        )
    if is_sequence(left) or is_sequence(right):
        return _on_sequences(frame, kind, left, right)
    if kind is ast.BitOr:
        return Table({**left, **right}) if type(left) is type(right) is Table else hints.union(frame, (left, right))
    if left is UNKNOWN and right is UNKNOWN and not frame.is_library:
        losses.lose_operand(frame)
    return FOREIGN if FOREIGN in (left, right) and UNKNOWN not in (left, right) else UNKNOWN


def in_place(frame: Frame, kind: type[ast.AST], left: Value, right: Value) -> Value:
    left, method = present(left), f"__i{_BINARY[kind][0]}__"
    if type(left) is Tensor:
        arrays.call_method(frame, left, method, right)
        arrays.forget_values(frame, left)
        return left
    if isinstance(left, Instance) and (found := attributes.find(frame, left, method)) is not MISSING:
        return calls.call(frame, found, [right], {})
    if isinstance(left, List) and kind is ast.Add:
        frame.path.heap.replace(left, [*left, *items.entries(frame, right)])
        return left
    return binary(frame, kind, left, right)


def unary(frame: Frame, kind: type[ast.AST], operand: Value) -> Value:
    if kind is ast.Not:
        return branches.negation(frame, operand)
    operand, (name, function) = branches.settled(frame, present(operand)), _UNARY[kind]
    if type(operand) is Tensor:
        return arrays.call_method(frame, operand, f"__{name}__")
    if isinstance(operand, int) or (isinstance(operand, (float, complex)) and kind is not ast.Invert):
        return function(operand)
    return _arithmetic(ast.Mult, operand, -1) if scalar_type(operand) and kind is ast.USub else UNKNOWN


def _on_sequences(frame: Frame, kind: type[ast.AST], left: Value, right: Value) -> Value:
    sequence, other = (left, right) if is_sequence(left) else (right, left)
    if kind is ast.Add and is_sequence(other):
        entries = [*left, *right]
    elif kind is ast.Mult and is_size(count := branches.settled(frame, other)):
        entries = sequences.repeated(sequence, frame.path.facts.normal(count))
    else:
        return UNKNOWN
    frame.path.spend(len(entries) // 8)
    return List(entries) if isinstance(sequence, List) else tuple(entries)


def _arithmetic(kind: type[ast.AST], left: Value, right: Value) -> Value:
    try:
        if is_constant(left) and is_constant(right):
            return _on_constants(kind, left, right)
        if is_size(left) and is_size(right) and kind is not ast.Div:
            return _on_sizes(kind, left, right)
        return _on_ratios(kind, as_ratio(left), as_ratio(right))
    except (ArithmeticError, TypeError, ValueError, UndecidedError):
        types = {scalar_type(left), scalar_type(right)}
        if types <= {"int", "bool"} and kind not in (ast.Div, ast.Pow):
            bitwise = types == {"bool"} and kind in (ast.BitAnd, ast.BitOr, ast.BitXor)
            return SOME_BOOL if bitwise else opaque(least=None)
        return SOME_FLOAT if ("float" in types or kind is ast.Div) and "complex" not in types else SOME_NUMBER


def _on_constants(kind: type[ast.AST], left: Value, right: Value) -> Value:
    if kind in (ast.Pow, ast.LShift) and isinstance(right, int) and right > _MAX_BITS:
        raise OverflowError
    result = _BINARY[kind][1](left, right)
    if isinstance(result, int) and result.bit_length() > _MAX_BITS:
        raise OverflowError
    return result


def _on_sizes(kind: type[ast.AST], left: Dim, right: Dim) -> Value:
    if kind in (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod):
        return _BINARY[kind][1](left, right)
    if kind is ast.Pow and isinstance(right, int):
        if not 0 <= right <= 8:
            return SOME_FLOAT if right < 0 else opaque(least=None)
        return 1 if right == 0 else left * _on_sizes(kind, left, right - 1)
    if kind in (ast.LShift, ast.RShift) and isinstance(right, int) and 0 <= right <= 64:
        return left * 2**right if kind is ast.LShift else left // 2**right
    return opaque(least=1 if kind is ast.Pow and isinstance(left, int) and left > 0 else None)


def as_ratio(value: Value) -> Ratio:
    if isinstance(value, Ratio):
        return value
    if isinstance(value, (int, Poly)):
        return Ratio(value, 1)
    if isinstance(value, float) and value.as_integer_ratio()[1] <= _MAX_DENOMINATOR:
        return Ratio(*value.as_integer_ratio())
    raise UndecidedError("a float is not exact")


def _on_ratios(kind: type[ast.AST], left: Ratio, right: Ratio) -> Ratio:
    if kind is ast.Mult:
        return Ratio(left.numerator * right.numerator, left.denominator * right.denominator)
    if kind is ast.Div and right.numerator != 0:
        return Ratio(left.numerator * right.denominator, left.denominator * right.numerator)
    if kind in (ast.Add, ast.Sub):
        total = _BINARY[kind][1](left.numerator * right.denominator, right.numerator * left.denominator)
        return Ratio(total, left.denominator * right.denominator)
    raise UndecidedError("a float is not exact")
