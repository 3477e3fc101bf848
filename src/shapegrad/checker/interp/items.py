"""Subscripts, and what iterating over a value gives."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from shapegrad.checker.frontend.survey import is_a_shape
from shapegrad.checker.interp import arrays, attributes, branches, calls, classes, comparisons, failures, hints, losses
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Hint
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_STR,
    UNKNOWN,
    OpenOption,
    Option,
    Run,
    Tensor,
    Value,
    is_constant,
    is_guessed,
    is_size,
    present,
)
from shapegrad.checker.values.objects import Class, External, Instance
from shapegrad.shapes.errors import BoundsError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import is_vague, opaque
from shapegrad.shapes.symbolic.solver import Finding


def entries(frame: Frame, value: Value) -> Sequence[Value]:
    """Return what iterating over `value` yields."""
    value = present(value)
    if isinstance(value, (tuple, List)):
        return tuple(value)
    if isinstance(value, Table):
        return [Run((UNKNOWN,), opaque()) if key is OTHER_KEYS else key for key in value]
    if isinstance(value, Tensor):
        return arrays.rows(frame, value)
    if isinstance(value, str) and len(value) <= sequences.MAX_SPELLED:
        return tuple(value)
    if isinstance(value, Instance):
        if value.cls.record == "tuple":
            return classes.as_tuple(frame, value)
        method = attributes.find(frame, value, "__iter__")
        if method is not MISSING and not isinstance(iterator := calls.call(frame, method, [], {}), Instance):
            return entries(frame, iterator)
    return sequences.any_number_of(UNKNOWN)


def read(frame: Frame, owner: Value, key: Value) -> Value:
    owner, key = present(owner), branches.settled(frame, present(key))
    if isinstance(owner, Tensor):
        return arrays.call_method(frame, owner, "__getitem__", key)
    if isinstance(owner, (tuple, List)):
        return _read_sequence(frame, owner, key)
    if isinstance(owner, Table):
        found = look_up(frame, owner, key)
        if found is MISSING and type(key) is OpenOption:
            raise RaisedError
        return UNKNOWN if found is MISSING else found
    if isinstance(owner, Instance):
        if isinstance(key, str) and key in owner.attributes and classes.is_attribute_dict(frame, owner.cls):
            return attributes.read(frame, owner, key)
        if owner.cls.record == "tuple":
            return _read_sequence(frame, classes.as_tuple(frame, owner), key)
        return calls.call(frame, attributes.read(frame, owner, "__getitem__"), [key], {})
    if isinstance(owner, str):
        bounds = (key.start, key.stop, key.step) if isinstance(key, slice) else key
        try:
            return owner[key] if is_constant(bounds) else SOME_STR
        except (LookupError, TypeError, ValueError):
            return SOME_STR
    if is_guessed(owner) and type(key) is str:
        return attributes.read(frame, owner, key)
    if isinstance(owner, (External, Class)):
        return hints.subscript(frame, owner, key)
    if owner is UNKNOWN and (type(key) in (tuple, Tensor) and not frame.is_library):
        losses.lose_operand(frame)
    return owner if isinstance(owner, Hint) else UNKNOWN


def _read_sequence(frame: Frame, owner: Sequence[Value], key: Value) -> Value:
    facts = frame.path.facts
    if isinstance(key, slice):
        part = sequences.sliced(facts, owner, key)
        return List(part) if isinstance(owner, List) else tuple(part)
    if not is_size(key) and not isinstance(key, Tensor):
        return UNKNOWN  # It may be a slice.
    if len(owner) == 1 and type(owner[0]) is Run and type(key) is int:
        spare = sequences.length(owner) - max(key + 1, -key)
        if not is_vague(spare) and not facts.is_nonnegative(spare) and not frame.is_library:
            frame.path.learn(frame, facts.with_bound(spare))
    found = sequences.item(facts, owner, key)
    if found is not MISSING:
        return found
    node = frame.node
    if isinstance(node, ast.Subscript) and is_a_shape(node.value):
        failures.report(frame, Finding(BoundsError(f"axis {key} is out of range for {format_shape(owner)}")))
    elif "depth" in frame.path.consulted and not frame.is_library:
        raise RaisedError  # The list was taken to be too short.
    elif frame.is_library or not failures.refuse_example(frame, f"index {key} is out of range for {len(owner)} items"):
        losses.lose(frame, "{} is out of range")
    return UNKNOWN


def is_key(key: Value) -> bool:
    return is_constant(key) or isinstance(key, Class) or classes.is_enum_member(key)


def look_up(frame: Frame, table: Table, key: Value) -> Value:
    """Return a dict's item, or `MISSING`."""
    if type(key) in (Option, OpenOption):
        comparisons.offer(frame, key, [each for each in table if type(each) is str and each is not OTHER_KEYS])
        if type(key) is OpenOption and not frame.is_library and OTHER_KEYS not in table:
            return MISSING
    if not is_key(key):
        return frame.path.join.all(table.values())
    found = [table[each] for each in (key, OTHER_KEYS) if each in table]
    return frame.path.join.all(found) if found else MISSING


def write(frame: Frame, owner: Value, key: Value, value: Value) -> None:
    owner, path = present(owner), frame.path
    if isinstance(owner, Tensor):
        arrays.call_method(frame, owner, "__setitem__", key, value)
    elif isinstance(owner, Table):
        if not is_key(key):
            key, value = OTHER_KEYS, path.join.values(owner.get(OTHER_KEYS, value), value)
        path.heap.store(owner, key, value)
    elif isinstance(owner, List):
        path.heap.replace(owner, _with_item(frame, owner, key, value))
    elif isinstance(owner, Instance) and (setter := attributes.find(frame, owner, "__setitem__")) is not MISSING:
        calls.call(frame, setter, [key, value], {})
    elif isinstance(owner, Instance):  # Its items may be its attributes.
        calls.unfollowed(frame, [key, value])
        if not isinstance(key, str) or key in owner.attributes:
            attributes.write(frame, owner, key if isinstance(key, str) else OTHER_KEYS, UNKNOWN)


def _with_item(frame: Frame, owner: List, key: Value, value: Value) -> Sequence[Value]:
    changed, join = list(owner), frame.path.join
    if isinstance(key, int) and not sequences.has_runs(owner) and -len(owner) <= key < len(owner):
        changed[key] = value
        return changed
    if not is_size(key):
        return sequences.any_number_of(UNKNOWN)
    return [
        Run(tuple(join.values(item, value) for item in entry.items), entry.count, entry.counter)
        if type(entry) is Run
        else join.values(entry, value)
        for entry in owner
    ]


def delete(frame: Frame, owner: Value, key: Value) -> None:
    if isinstance(owner, Table) and is_key(key):
        frame.path.heap.replace(owner, {other: value for other, value in owner.items() if other != key})
    elif isinstance(owner, Table):
        frame.path.heap.replace(owner, {OTHER_KEYS: frame.path.join.all(owner.values())})
    elif isinstance(owner, List):
        if isinstance(key, int) and not sequences.has_runs(owner) and -len(owner) <= key < len(owner):
            rest = [entry for index, entry in enumerate(owner) if index != key % len(owner)]
        else:
            rest = sequences.any_number_of(sequences.any_item(frame.path.facts, owner))
        frame.path.heap.replace(owner, rest)
    elif isinstance(owner, Instance):
        calls.call(frame, attributes.read(frame, owner, "__delitem__"), [key], {})
