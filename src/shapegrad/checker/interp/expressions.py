"""Evaluating expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any

from shapegrad.checker.interp import (
    arrays,
    attributes,
    branches,
    calls,
    comparisons,
    functions,
    items,
    loops,
    matching,
    names,
    operators,
    targets,
)
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    OTHER_KEYS,
    SOME_BOOL,
    SOME_STR,
    UNKNOWN,
    Value,
    bounded_text,
    is_constant,
    present,
)

YIELDED = "<yielded>"
"""The variable in which a generator collects its items: it is run to its end when it is called."""


def evaluate(frame: Frame, node: ast.expr) -> Value:
    if type(node) is ast.Name:
        value = frame.variables.get(node.id, frame)
        if value is frame:
            value = names.read(frame, node.id)
    elif type(node) is ast.Constant:
        return node.value
    else:
        value = _EVALUATORS.get(type(node), _unknown)(frame, node)
    if frame.is_observed and frame.path.observations is not None:
        frame.path.observations.expression(node, value)
    return value


def evaluate_all(frame: Frame, nodes: Iterable[ast.expr]) -> list[Value]:
    """Return the entries of a display or of a call's positional arguments."""
    entries: list[Value] = []
    variables = {} if frame.is_observed else frame.variables
    for node in nodes:
        if type(node) is ast.Name and node.id in variables:  # Most arguments are, and this spares a call.
            entries.append(variables[node.id])
        elif type(node) is ast.Starred:
            entries += items.entries(frame, evaluate(frame, node.value))
            frame.path.spend(len(entries) // 8)
        else:
            entries.append(evaluate(frame, node))
    return entries


def _unknown(frame: Frame, node: ast.expr) -> Value:
    return UNKNOWN


def _call(frame: Frame, node: ast.Call) -> Value:
    callee = evaluate(frame, node.func)
    arguments = evaluate_all(frame, node.args)
    keywords: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        if keyword.arg is not None:
            keywords[keyword.arg] = value
        else:
            keywords.update({key if isinstance(key, str) else OTHER_KEYS: each for key, each in _pairs(value).items()})
    frame.node = node
    return calls.call(frame, callee, arguments, keywords)


def _pairs(mapping: Value) -> dict[Value, Value]:
    mapping = present(mapping)
    return mapping if isinstance(mapping, Table) else {OTHER_KEYS: UNKNOWN}


def _attribute(frame: Frame, node: ast.Attribute) -> Value:
    owner = evaluate(frame, node.value)
    frame.node = node
    return attributes.read(frame, owner, node.attr)


def _subscript(frame: Frame, node: ast.Subscript) -> Value:
    owner, key = evaluate(frame, node.value), evaluate(frame, node.slice)
    frame.node = node
    return items.read(frame, owner, key)


def _slice(frame: Frame, node: ast.Slice) -> Value:
    def bound(source: ast.expr | None) -> Value:
        value: Value = None if source is None else evaluate(frame, source)
        return arrays.number_in(frame, value) if arrays.is_index(value) else value

    return slice(bound(node.lower), bound(node.upper), bound(node.step))


def _binary(frame: Frame, node: ast.BinOp) -> Value:
    left, right = evaluate(frame, node.left), evaluate(frame, node.right)
    frame.node = node
    return operators.binary(frame, type(node.op), left, right)


def _unary(frame: Frame, node: ast.UnaryOp) -> Value:
    operand = evaluate(frame, node.operand)
    frame.node = node
    return operators.unary(frame, type(node.op), operand)


def _compare(frame: Frame, node: ast.Compare) -> Value:
    left, certain = evaluate(frame, node.left), True
    for operator, comparator in zip(node.ops, node.comparators, strict=True):
        right = evaluate(frame, comparator)
        frame.node = node
        outcome = comparisons.compare(frame, type(operator), left, right)
        if len(node.ops) == 1:
            return outcome
        holds = branches.truth(frame, outcome)
        if holds is False:
            return False
        left, certain = right, certain and holds is True
    return certain or SOME_BOOL


def _boolean(frame: Frame, node: ast.BoolOp) -> Value:
    def from_operand(index: int) -> Value:
        value = evaluate(frame, node.values[index])
        if index == len(node.values) - 1:
            return value
        if isinstance(node.op, ast.Or):
            return branches.select(frame, value, lambda: _settled(value, True), lambda: from_operand(index + 1))
        return branches.select(frame, value, lambda: from_operand(index + 1), lambda: _settled(value, False))

    return from_operand(0)


def _settled(value: Value, truth: bool) -> Value:
    """Return what `value` is, now that its truth is known."""
    if branches.is_condition(value):
        return truth
    return present(value) if truth else value


def _conditional(frame: Frame, node: ast.IfExp) -> Value:
    test = branches.tossed(evaluate(frame, node.test))
    return branches.select(frame, test, lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))


def _dict(frame: Frame, node: ast.Dict) -> Value:
    table = Table()
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            table.update(_pairs(evaluate(frame, value)))
        else:
            items.write(frame, table, evaluate(frame, key), evaluate(frame, value))
    return table


def _set(frame: Frame, node: ast.Set) -> Value:
    members = tuple(evaluate_all(frame, node.elts))
    return frozenset(members) if is_constant(members) else UNKNOWN


def _formatted(frame: Frame, node: ast.JoinedStr) -> Value:
    parts = []
    for part in node.values:
        value = evaluate(frame, part.value if isinstance(part, ast.FormattedValue) else part)
        plain = not isinstance(part, ast.FormattedValue) or (part.format_spec is None and part.conversion == -1)
        # The library formats sizes only for its messages, where their names will do.
        parts.append(str(value) if (is_constant(value) and plain) or frame.is_library else None)
    return SOME_STR if None in parts else bounded_text("".join(filter(None, parts)))


def _named(frame: Frame, node: ast.NamedExpr) -> Value:
    value = evaluate(frame, node.value)
    targets.assign(frame, node.target, value)
    return value


def _yield(frame: Frame, node: ast.Yield | ast.YieldFrom) -> Value:
    value = None if node.value is None else evaluate(frame, node.value)
    if isinstance(node, ast.Yield):
        frame.node = node
        matching.match_yielded(frame, value)
    yielded = frame.variables.get(YIELDED)
    if isinstance(yielded, List):
        added = [value] if isinstance(node, ast.Yield) else items.entries(frame, value)
        frame.path.heap.replace(yielded, [*yielded, *added])
    return UNKNOWN


_EVALUATORS: dict[type[ast.expr], Callable[[Frame, Any], Value]] = {
    ast.Attribute: _attribute,
    ast.Await: lambda frame, node: evaluate(frame, node.value),
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Call: _call,
    ast.Compare: _compare,
    ast.Dict: _dict,
    ast.DictComp: lambda frame, node: loops.comprehend(frame, node),
    ast.GeneratorExp: lambda frame, node: loops.comprehend(frame, node),
    ast.IfExp: _conditional,
    ast.JoinedStr: _formatted,
    ast.Lambda: lambda frame, node: functions.define(frame, node, frame),
    ast.List: lambda frame, node: List(evaluate_all(frame, node.elts)),
    ast.ListComp: lambda frame, node: loops.comprehend(frame, node),
    ast.NamedExpr: _named,
    ast.Set: _set,
    ast.Slice: _slice,
    ast.Subscript: _subscript,
    ast.Tuple: lambda frame, node: tuple(evaluate_all(frame, node.elts)),
    ast.UnaryOp: _unary,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
