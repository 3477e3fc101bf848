"""Sparing a path where both sides of an `if` leave the same shapes, as `if self.training: x = dropout(x)` does."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping

from shapegrad.checker.interp import branches, statements
from shapegrad.checker.interp.observations import Observations
from shapegrad.checker.interp.path import Frame, GivenUpError, Path, RaisedError
from shapegrad.checker.values.kinds import Flag, Relation, Tensor, Value
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import factors_of
from shapegrad.shapes.symbolic.sizes import is_vague

_KEPT = ("budget", "forking", "copies")
"""What an attempt that is undone still leaves on the path."""


def is_neutral(frame: Frame, statement: ast.If, test: Value) -> bool:
    """Run both sides of an `if` that would make two paths. Unless they agree, undo that and return False."""
    path = frame.path
    if statement in path.forking or not _would_fork(frame, test):
        return False
    earlier, heap = copy.copy(path), path.heap
    for name, value in vars(earlier).items():
        if type(value) in (list, dict, set) and name not in _KEPT:
            setattr(path, name, value.copy())
    path.observations = earlier.observations and Observations()
    first = _variables_after(frame, statement.body, branches.supposing(earlier.facts, test, True), earlier)
    second = first and _variables_after(
        frame, statement.orelse, branches.supposing(earlier.facts, test, False), earlier
    )
    if not (first and second and _agree(earlier.facts, first, second)):
        vars(path).update(vars(earlier), budget=path.budget)
        path.forking.add(statement)
        return False
    heap.replace(frame.variables, {**second, **first})
    if earlier.observations is not None and path.observations is not None:
        earlier.observations.add(path.observations)
    path.facts, path.observations = earlier.facts, earlier.observations
    return True


def _would_fork(frame: Frame, test: Value) -> bool:
    path, function = frame.path, frame.function
    if frame.is_library or function is None or function.name == "__init__" or path.merging or frame.exits:
        return False
    if type(test) is Flag:
        return test.name not in path.decisions and test.name not in path.choices
    return type(test) is Relation and not is_vague(test.left - test.right)


def _variables_after(frame: Frame, body: list[ast.stmt], facts: Facts, earlier: Path) -> dict[Value, Value] | None:
    """Return the variables after one side, or None if it does anything but assign to them, or needs anything."""
    path, before = frame.path, frame.path.heap.snapshot()
    path.facts = facts
    try:
        is_plain = statements.execute(frame, body) is None and not frame.exits
        is_plain = is_plain and before.saved.keys() <= {id(frame.variables)} and path.facts is facts
        return dict(frame.variables) if is_plain and _findings(path) == _findings(earlier) else None
    except (RaisedError, GivenUpError):
        return None
    finally:
        for exit in frame.exits:
            path.heap.release(exit.state or before)
        frame.exits.clear()
        path.heap.restore(before)
        path.heap.release(before)


def _findings(path: Path) -> tuple[int, ...]:
    needs = len(path.conditions), len(path.assumptions), len(path.decisions), len(path.unparsed)
    return path.losses, path.joins, path.mode_is_free, len(path.failures), len(path.overwritten), *needs


def _agree(facts: Facts, first: Mapping[Value, Value], second: Mapping[Value, Value]) -> bool:
    """A variable that only one side has keeps its value: code reads it only where it was set."""
    return all(name not in second or _are_alike(facts, value, second[name]) for name, value in first.items())


def _are_alike(facts: Facts, ours: Value, theirs: Value) -> bool:
    if ours is theirs:
        return True
    if not (type(ours) is Tensor and type(theirs) is Tensor and ours.shape is not None and theirs.shape is not None):
        return False
    sizes = zip(ours.shape, theirs.shape, strict=False)
    is_same_kind = (ours.dtype, ours.library, len(ours.shape)) == (theirs.dtype, theirs.library, len(theirs.shape))
    return is_same_kind and all(facts.is_equal(*pair) and len({*map(factors_of, pair)}) == 1 for pair in sizes)
