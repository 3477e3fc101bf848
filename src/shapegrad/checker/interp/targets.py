"""Assignment in its several forms."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from shapegrad.checker.frontend.survey import is_a_shape
from shapegrad.checker.interp import (
    arrays,
    attributes,
    expressions,
    failures,
    hints,
    items,
    losses,
    matching,
    names,
    operators,
)
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import UNKNOWN, Tensor, Value
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.solver import Finding


def assignment(frame: Frame, statement: ast.Assign) -> None:
    value = expressions.evaluate(frame, statement.value)
    for target in statement.targets:
        assign(frame, target, value, statement.value)


def annotated_assignment(frame: Frame, statement: ast.AnnAssign) -> None:
    if statement.value is not None:
        value = annotated(frame, statement, expressions.evaluate(frame, statement.value))
        assign(frame, statement.target, value, statement.value)


def annotated(frame: Frame, statement: ast.AnnAssign, value: Value) -> Value:
    """Hold a value to its variable's annotation, and return what is then known of it."""
    if frame.is_library:
        return value
    hint = hints.read(frame, statement.annotation)
    frame.node = statement.value or statement
    return matching.declare(frame, hint, value, ast.unparse(statement.target))


def augmented_assignment(frame: Frame, statement: ast.AugAssign) -> None:
    target = statement.target
    old = expressions.evaluate(frame, target)
    operand = expressions.evaluate(frame, statement.value)
    frame.node = statement
    assign(frame, target, operators.in_place(frame, type(statement.op), old, operand), statement.value)


def delete(frame: Frame, statement: ast.Delete) -> None:
    for target in statement.targets:
        if isinstance(target, ast.Subscript):
            items.delete(frame, expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice))
        elif isinstance(target, (ast.Name, ast.Attribute)):
            assign(frame, target, UNKNOWN)


def assign(frame: Frame, target: ast.expr, value: Value, source: ast.expr | None = None) -> None:
    """Bind `target`. `source` is the expression that gave the value, if it stands beside the target."""
    if isinstance(target, ast.Name):
        names.write(frame, target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.write(frame, expressions.evaluate(frame, target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        owner, key = expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice)
        frame.node = target
        items.write(frame, owner, key, value)
        return
    elif isinstance(target, (ast.Tuple, ast.List)):
        for each, part in zip(target.elts, _unpack(frame, target.elts, value, source), strict=True):
            assign(frame, each.value if isinstance(each, ast.Starred) else each, part)
        return
    if frame.is_observed and frame.path.observations is not None:
        frame.path.observations.binding(frame, target, value)


def _unpack(frame: Frame, targets: Sequence[ast.expr], value: Value, source: ast.expr | None) -> list[Value]:
    if isinstance(value, Tensor) and source is not None and not any(isinstance(each, ast.Starred) for each in targets):
        frame.node = source
        arrays.require_rows(frame, value, len(targets))
    facts, are_pieces = frame.path.facts, type(value) is tuple and value is frame.path.last_result
    entries = sequences.spelled_out(facts, items.entries(frame, value))
    star = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if not sequences.has_runs(entries):
        spare = len(entries) - len(targets)
        if spare == 0 and star is None:
            return list(entries)
        if star is None or spare < -1:
            is_batch = type(value) is List and len(entries) > 1 and all(type(entry) is Tensor for entry in entries)
            source, are_pieces = (source or targets[0], True) if is_batch and targets else (source, are_pieces)
            _report_count(frame, len(targets) - (star is not None), entries, source, are_pieces=are_pieces)
            return [UNKNOWN] * len(targets)
    if star is None:
        if are_pieces and source is not None and len(entries) == 1:
            arrays.require_rows(frame, Tensor((sequences.length(entries),)), len(targets))
        return [sequences.item(facts, entries, index) for index in range(len(targets))]
    after = len(targets) - star - 1
    return [
        *[sequences.item(facts, entries, index) for index in range(star)],
        List(sequences.sliced(facts, entries, slice(star, -after or None))),
        *[sequences.item(facts, entries, index) for index in range(-after, 0)],
    ]


def _report_count(
    frame: Frame, wanted: int, entries: Sequence[Value], source: ast.expr | None, *, are_pieces: bool
) -> None:
    """mypy sees the length of most tuples, but not that of a shape, a tensor's pieces or a batch's parts."""
    if source is None or frame.is_library:
        return
    shown = source.value if isinstance(source, ast.Subscript) else source
    if is_a_shape(shown):
        cause = f"cannot unpack {format_shape(entries)} into {wanted} sizes"
    elif are_pieces or (entries and all(type(entry) is Tensor for entry in entries) and _is_generated(source)):
        cause = f"cannot unpack {len(entries)} {'piece' if len(entries) == 1 else 'pieces'} into {wanted} names"
    else:
        if not failures.refuse_example(frame, cause := f"{len(entries)} items are unpacked into {wanted} names"):
            losses.lose(frame, cause)
        return
    frame.node = source
    failures.report(frame, Finding(ShapeError(cause)))


def _is_generated(source: ast.expr) -> bool:
    return (
        isinstance(source, (ast.GeneratorExp, ast.ListComp))
        or getattr(getattr(source, "func", None), "id", "") == "map"
    )
