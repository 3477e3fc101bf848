"""Truth, and what happens when it is open.

A condition that the caller is free to choose is settled for this path, and the other outcome gets a path of its own.
Any other open condition runs both branches from the same state, and joins what they leave.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad.checker.interp import arrays, attributes, calls, comparisons
from shapegrad.checker.interp.path import Exit, Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Snapshot, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_BOOL,
    AllOf,
    Coin,
    DType,
    Flag,
    Relation,
    Tensor,
    Value,
    is_constant,
    is_guessed,
    parameter_of,
)
from shapegrad.checker.values.objects import Class, Function, Instance, Native, Partial
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.rounding import has_rounding
from shapegrad.shapes.symbolic.sizes import Dim, Poly, is_vague, of_atom, substitute, symbols_of
from shapegrad.shapes.symbolic.spelling import spell_comparison

Branch: TypeAlias = Callable[[], Exit | None]

UNSETTLED = "<unsettled>"
"""Starts the name of a flag in an op's contract, which must hold for both of its values."""


def is_condition(value: Value) -> bool:
    return isinstance(value, (Flag, Relation, AllOf)) or value is SOME_BOOL


def settled(frame: Frame, value: Value) -> Value:
    """Return a condition as a bool, if this path can settle it, and any other value as it is."""
    if not isinstance(value, (Flag, Relation, AllOf)):
        return value
    holds = truth(frame, value)
    return SOME_BOOL if holds is None else holds


def as_condition(frame: Frame, value: Value) -> Value:
    """Return `bool(value)`, without settling anything."""
    if value is True or value is False or is_condition(value):
        return value
    if is_constant(value) or isinstance(value, frozenset):
        return bool(value)
    if isinstance(value, Tensor) and not frame.is_library:
        arrays.require_scalar(frame, value, "bool", "reduce it first, as with any() or all(), or test `is not None`")
    if isinstance(value, Table):
        return any(key is not OTHER_KEYS for key in value) or (SOME_BOOL if value else False)
    if isinstance(value, (tuple, List)):
        value = sequences.length(value)
    if is_guessed(value):  # It may be a flag, unless leaving it out means None.
        return all(name.is_optional for name in symbols_of(value)) or SOME_BOOL
    if isinstance(value, (int, Poly)):
        return negation(frame, comparisons.equality(frame.path.facts, value, 0))
    if isinstance(value, Instance):
        for name in ("__bool__", "__len__"):
            if (method := attributes.find(frame, value, name)) is not MISSING:
                return as_condition(frame, calls.call(frame, method, [], {}))
        return SOME_BOOL if value.cls.is_open else True
    return isinstance(value, (Function, Class, Native, Partial, DType, slice)) or SOME_BOOL


def negation(frame: Frame, value: Value) -> Value:
    value = as_condition(frame, value)
    if isinstance(value, Relation):
        return Relation(value.left, value.right, is_equality=value.is_equality, negated=not value.negated)
    if isinstance(value, AllOf):
        return AllOf(value.relations, negated=not value.negated)
    value = settled(frame, value)
    return SOME_BOOL if value is SOME_BOOL else not value


def truth(frame: Frame, value: Value) -> bool | None:
    """Return whether `value` is true on this path, or None if both must be reckoned with."""
    if value is True or value is False:
        return value
    value = as_condition(frame, value)
    if type(value) is Flag:
        return _flag_holds(frame, value)
    if isinstance(value, Relation):
        holds = _relation_holds(frame, value)
    elif isinstance(value, AllOf):
        holds = True
        for relation in value.relations:
            each = _relation_holds(frame, relation)
            if each is False:
                return value.negated
            holds = each and holds
    else:
        return value if isinstance(value, bool) else None
    return None if holds is None else holds != value.negated


def _flag_holds(frame: Frame, flag: Flag) -> bool | None:
    """A flag that only our own code tests keeps its default, which the verdict then lists as a requirement."""
    if flag.name.startswith(UNSETTLED):
        return None
    name, options = parameter_of(flag.name), (flag.default, not flag.default)

    def spell(option: bool, holds: bool) -> str:
        return name if option == holds else f"not {name}"

    return bool(frame.path.decide(flag.name, options, spell, selects=flag.selects, is_offered=not frame.is_library))


def _relation_holds(frame: Frame, relation: Relation) -> bool | None:
    """Settle a relation, its negation aside."""
    path, left, right = frame.path, relation.left, relation.right
    known = (comparisons.equality if relation.is_equality else comparisons.at_least)(path.facts, left, right)
    if isinstance(known, bool):
        return known
    gap = path.facts.normal(left - right)
    if is_vague(gap):
        return None
    is_remainder = relation.is_equality and right == 0 and has_rounding(gap)
    if frame.is_library:
        # Different names are different sizes, a division is required to be exact, and a size not to be negative.
        path.guesses += 1
        if is_remainder:
            path.learn(frame, path.facts.with_equal(left, right))
        elif not relation.is_equality and left == 0:
            path.learn(frame, path.facts.with_bound(right - 1))
        return is_remainder if relation.is_equality or left == 0 else None
    if path.merging:
        return None
    selects = all(name.kind == "field" for name in symbols_of(gap))
    options: tuple[bool, ...] = (is_remainder, not is_remainder)
    if selects and frame.unrolling and relation.is_equality and int in (type(left), type(right)) and not is_remainder:
        # An argument that picks a turn, as in `i == skip`, need not be free to pick any.
        options = (substitute(gap, {name: name.default for name in symbols_of(gap) if name.default is not None}) == 0,)
    return _fork(frame, Relation(left, right, is_equality=relation.is_equality), options, selects=selects)


def _fork(frame: Frame, relation: Relation, options: Sequence[bool], *, selects: bool) -> bool:
    """Take one side of a relation among sizes on this path."""
    path, left, right = frame.path, relation.left, relation.right
    signs = ("!=", "==") if relation.is_equality else ("<", ">=")

    def spell(option: bool, holds: bool) -> str:
        return spell_comparison(left, signs[option == holds], right)

    holds = bool(path.decide(f"{path.facts.normal(left - right)} {signs[1]} 0", options, spell, selects=selects))
    path.learn(frame, supposing(path.facts, relation, holds), "branch")
    path.forks.append(left - right)
    if path.facts.is_contradictory():
        raise RaisedError
    return holds


def is_one(frame: Frame, size: Dim) -> bool:
    """Settle whether a named size is 1, where an op's rank depends on it. Only a batch of one gets a path."""
    path = frame.path
    path.guesses += 1
    is_batch = any(len(shape) > 1 and path.facts.is_equal(shape[0], size) for shape in path.shapes[:1])
    if not is_batch or path.merging or not path.is_annotated:
        return False
    return _fork(frame, Relation(size, 1, is_equality=True), (False, True), selects=False)


def supposing(facts: Facts, condition: Value, outcome: bool) -> Facts:
    """Return `facts`, and that a condition has this outcome."""
    if isinstance(condition, AllOf) and outcome != condition.negated:
        for relation in condition.relations:
            facts = facts.with_equal(relation.left, relation.right)
    if not isinstance(condition, Relation):
        return facts
    left, right, holds = condition.left, condition.right, outcome != condition.negated
    if condition.is_equality:
        return facts.with_equal(left, right) if holds else facts.with_different(left, right)
    gap = left - right if holds else right - left - 1
    if any(name.most is not None and facts.is_equal(gap, of_atom(name) - name.most) for name in symbols_of(gap)):
        return facts.with_equal(gap, 0)  # A batch that is not short is full.
    # An axis that is not longer than 1 is 1, and broadcasts.
    return facts.with_equal(gap, 0) if facts.is_nonnegative(-gap) and not is_vague(gap) else facts.with_bound(gap)


def tossed(test: Value) -> Value:
    """Return the test of an `if` that has an `else`, where a path can take the same side of a coin each time."""
    return Flag(test.name, default=True, selects=False) if type(test) is Coin else test


def select(frame: Frame, test: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """Return the value of `if_true() if test else if_false()`."""
    holds = truth(frame, test)
    if holds is not None:
        return if_true() if holds else if_false()
    values: list[Value] = []
    _both(frame, test, lambda: values.append(if_true()), lambda: values.append(if_false()))
    return frame.path.join.all(values)


def either(frame: Frame, alternatives: Sequence[Callable[[], Value]]) -> Value:
    """Return the join of what each alternative gives, any of which may not be meant for the values at hand."""
    path = frame.path
    values: list[Value] = []

    def attempt(run: Callable[[], Value]) -> Branch:
        return lambda: values.append(run())

    path.suppressing += 1
    try:
        any_of(frame, [(path.facts, attempt(run)) for run in alternatives])
    finally:
        path.suppressing -= 1
    return path.join.all(values)


def branch(frame: Frame, test: Value, if_true: Branch, if_false: Branch) -> Exit | None:
    holds = truth(frame, test)
    if holds is not None:
        return if_true() if holds else if_false()
    return _both(frame, test, if_true, if_false)


def _both(frame: Frame, test: Value, if_true: Branch, if_false: Branch) -> Exit | None:
    facts = frame.path.facts
    return any_of(frame, [(supposing(facts, test, True), if_true), (supposing(facts, test, False), if_false)])


def any_of(frame: Frame, alternatives: Sequence[tuple[Facts, Branch]]) -> Exit | None:
    """Run each alternative from the present state, and go on from the join of those that come to their end."""
    path, heap = frame.path, frame.path.heap
    # Only in the root's own code, on its own arguments, is a branch sure to be meant for the values at hand.
    doubt = int(frame is not path.root or frame.unrolling > 0)
    path.spend(1 + len(heap.snapshots) // 4)  # Each change to the heap visits every snapshot.
    path.joins += not frame.is_library
    before, facts = heap.snapshot(), path.facts
    ends: list[tuple[Exit | None, Snapshot, Facts]] = []
    path.merging += 1
    path.suppressing += doubt
    try:
        for path.facts, run in alternatives:
            try:
                exit = run()
                ends.append((exit, heap.snapshot(), path.facts))
            except RaisedError:
                pass
            heap.restore(before)
    finally:
        heap.release(before)
        path.merging -= 1
        path.suppressing -= doubt
    if not ends:
        raise RaisedError

    ends.sort(key=lambda end: _PRECEDENCE.index(end[0] and end[0].kind))
    (exit, state, surviving), *others = ends
    heap.restore(state)
    heap.release(state)
    path.facts = facts
    if not others:  # The other alternatives raise, so what led here is required.
        path.learn(frame, surviving)
    elif exit is None and others[0][0] is not None:
        path.facts = surviving
    for other, state, _ in others:
        if other is None:
            merge(frame, state)
        else:
            frame.exits.append(other._replace(state=state))
    return exit


_PRECEDENCE = (None, ast.Continue, ast.Break, ast.Return)


def merge(frame: Frame, state: Snapshot) -> None:
    """Make the present state cover an earlier one too."""
    heap, join = frame.path.heap, frame.path.join
    heap.release(state)
    for container, contents in state.saved.values():
        joined = join.entries(container, contents) if isinstance(container, List) else join.tables(container, contents)
        if joined is not container:
            heap.replace(container, joined)


def arrive(frame: Frame, kind: type[ast.stmt], since: int) -> list[Value]:
    """Merge in the exits of a kind that were perhaps taken after the first `since`, and return their values."""
    arriving = [exit for exit in frame.exits[since:] if exit.kind is kind]
    frame.exits[since:] = [exit for exit in frame.exits[since:] if exit.kind is not kind]
    for exit in arriving:
        assert exit.state is not None
        merge(frame, exit.state)
    return [exit.value for exit in arriving]
