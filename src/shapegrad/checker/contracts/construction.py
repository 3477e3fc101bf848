"""Instances built from symbols, once for all of a class's methods, and the requirements of those built from numbers."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from shapegrad.checker.contracts import arguments, havoc
from shapegrad.checker.interp import classes, functions, hints
from shapegrad.checker.interp.observations import Observations
from shapegrad.checker.interp.path import Frame, Path, RaisedError
from shapegrad.checker.values.kinds import Tensor, Value, is_guessed
from shapegrad.checker.values.objects import Class, Function, Instance
from shapegrad.checker.values.walking import deep_copy, reachable
from shapegrad.shapes.symbolic.sizes import Symbol, as_atom, symbols_of, tick

SELF = "self"
"""Owns the sizes of every class alike."""


class Build(NamedTuple):
    """One way of building an instance."""

    path: Path
    instance: Value
    """As the constructor left it, or None if that raised."""
    aged: Value
    """As a method may meet it."""
    since: int


def build(outer: Path, cls: Class) -> Build:
    """Build an instance as `outer` chooses."""
    path = Path(outer.contracts, outer.module, outer.choices, outer.trial, outer.budget)
    path.consulted.update(("pins", "shapes"))
    path.is_annotated, path.observations, since = outer.is_annotated, Observations(), tick()
    frame = Frame(path, outer.module)
    try:
        instance = arguments.build(frame, cls, SELF)
    except RaisedError:
        return Build(path, None, None, since)
    aged = deep_copy(instance)
    if isinstance(aged, Instance):
        havoc.apply(frame, aged)
    return Build(path, instance, aged, since)


def may_be_shapes(instance: Value) -> frozenset[str]:
    """Return the arguments without annotation that only ever gave the whole shape of a tensor, as in `ones(shape)`."""
    whole: set[Symbol] = set()
    parts: set[Symbol] = set()
    for x in reachable([instance]):
        if type(x) is Tensor and x.shape and any(map(is_guessed, x.shape)):
            is_whole = len(x.shape) == 1 and isinstance(as_atom(x.shape[0]), Symbol)
            (whole if is_whole else parts).update(*map(symbols_of, x.shape))
    return frozenset(name.name for name in whole - parts)


def adopt(path: Path, found: Build) -> None:
    """Go on, in a method, from where a constructor ended."""
    built = found.path
    path.facts, path.conditions, path.forks = built.facts, list(built.conditions), list(built.forks)
    path.decisions.update({key: decision.copy() for key, decision in built.decisions.items()})
    path.assumptions, path.unparsed = list(built.assumptions), list(built.unparsed)
    path.variadics, path.stretchy, path.shapes = dict(built.variadics), set(built.stretchy), []
    path.consulted |= built.consulted
    path.depths |= built.depths
    path.lengths |= built.lengths
    if found.instance is None:
        raise RaisedError


def check_requirements(frame: Frame) -> None:
    """Run the `forward` of each network that `frame` built from numbers and never called, and keep what cannot hold."""
    path = frame.path
    built, path.built = path.built, {}
    for instance, frame.node in built.items():
        forward = classes.member(frame, instance.cls, "forward")
        if not isinstance(forward, Function) or forward.module.is_library or not _has_numbers(instance):
            continue
        if not hints.signature(frame, forward).is_shaped:
            continue
        callee = Frame(path, forward.module, forward, frame)
        callee.is_near = False
        before, facts, reported = path.heap.snapshot(), path.facts, len(path.failures)
        kept = len(path.conditions), len(path.assumptions), path.joins, dict(path.variadics), list(path.shapes)
        path.merging += 1
        path.quiet += 1
        try:
            with contextlib.suppress(RaisedError):
                havoc.apply(frame, instance)
                arguments.SymbolicArguments(callee, "<probe>", "given", builds=False).fill(forward, instance)
                functions.run(callee)
        finally:
            path.failures[reported:] = [each for each in path.failures[reported:] if each.is_among_constants]
            path.merging -= 1
            path.quiet -= 1
            path.heap.restore(before)
            path.heap.release(before)
            del path.conditions[kept[0] :], path.assumptions[kept[1] :]
            path.facts, (path.joins, path.variadics, path.shapes) = facts, kept[2:]


def _has_numbers(instance: Instance) -> bool:
    given = (instance.arguments or {}).values()
    values = [
        each for value in given for each in (value.attributes.values() if isinstance(value, Instance) else [value])
    ]
    return any(type(value) is int for value in values)
