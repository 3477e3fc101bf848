"""The nested arguments and results of the transforms, as autograd/structures.py walks them."""

from __future__ import annotations

from collections.abc import Callable

from shapegrad.checker.interp import attributes, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import UNKNOWN, Maybe, Run, Tensor, Value, is_sequence, is_unknown, scalar_type
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import spend

_MAX_NESTING = 6

Change = Callable[[Value, Value], Value]


def map_values(frame: Frame, change: Change, tree: Value, guide: Value = None, depth: int = 0) -> Value:
    """Return a copy of `tree` with `change(value, its part of guide)` for each value."""

    def below(part: Value, its_guide: Value) -> Value:
        return map_values(frame, change, part, its_guide, depth + 1)

    spend(1)
    if depth > _MAX_NESTING:
        losses.lose(frame, "an argument of {} is nested too deep")
        return UNKNOWN
    if tree is None or isinstance(tree, str):
        return tree
    if isinstance(tree, Maybe):
        return Maybe(below(tree.value, guide))
    if isinstance(tree, Run):
        return Run(tuple([below(each, guide) for each in tree.items]), tree.count, tree.counter)
    if is_sequence(tree):
        return type(tree)([below(*pair) for pair in zip(tree, _by_position(frame, tree, guide), strict=True)])
    if isinstance(tree, Table):
        return Table({key: below(each, _by_key(frame, guide, key)) for key, each in tree.items()})
    if not _is_record(tree):
        return change(tree, guide)
    fields, copy = attributes.read_all(frame, tree), Instance(tree.cls, tree.origin)
    guides = _by_position(frame, [*fields], guide) if is_sequence(guide) else [_by_key(frame, guide, k) for k in fields]
    for (name, each), its_guide in zip(fields.items(), guides, strict=True):
        is_setting = tree.cls.record == "dataclass" and not _may_hold_values(each)
        copy.attributes[name] = each if is_setting else below(each, its_guide)
    return copy


def _is_record(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.record is not None and not value.cls.is_network


def _is_container(value: Value) -> bool:
    return isinstance(value, tuple | List | Table) or _is_record(value)


def _may_hold_values(field: Value) -> bool:
    is_inexact = scalar_type(field) in ("float", "complex")
    return isinstance(field, Tensor | Maybe) or _is_container(field) or is_inexact or is_unknown(field)


def _by_position(frame: Frame, items: Value, guide: Value) -> list[Value]:
    if not _is_container(guide):
        return [guide] * len(items)
    given = list(attributes.read_all(frame, guide).values()) if _is_record(guide) else guide
    if is_sequence(given) and len(given) == len(items) and not sequences.has_runs([*items, *given]):
        return list(given)
    return [UNKNOWN] * len(items)


def _by_key(frame: Frame, guide: Value, key: Value) -> Value:
    if isinstance(guide, Table):
        return guide.get(key, UNKNOWN)
    if _is_record(guide):
        return attributes.read(frame, guide, key)
    return UNKNOWN if is_sequence(guide) else guide
