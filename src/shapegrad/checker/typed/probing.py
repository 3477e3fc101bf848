"""A module's requirements are checked where it is built, even if nothing calls it there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from shapegrad.checker.models import layers
from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.python import classes, functions
from shapegrad.checker.typed import aging, hints, inventing
from shapegrad.checker.values.kinds import Value
from shapegrad.checker.values.objects import Function, Instance


def note_built(frame: Frame, instance: Instance, arguments: Iterable[Value]) -> None:
    path = frame.path
    if frame is not path.root or path.doubt or layers.MODULE not in instance.cls.lineage:
        return
    values = [
        each for value in arguments for each in (value.attributes.values() if isinstance(value, Instance) else [value])
    ]
    if any(type(value) is int for value in values):
        path.built[instance] = frame.node


def check_requirements(frame: Frame) -> None:
    """Run the `forward` of each module that `frame` built and never called, and keep the errors among constants."""
    path = frame.path
    built, path.built = path.built, {}
    for instance, frame.node in built.items():
        forward = classes.member(frame, instance.cls, "forward")
        if not isinstance(forward, Function) or forward.module.is_library:
            continue
        if not hints.signature(frame, forward).is_shaped:
            continue
        callee = Frame(path, forward.module, forward, frame)
        callee.is_near = False
        before, facts, reported = path.heap.snapshot(), path.facts, len(path.failures)
        path.merging += 1
        try:
            with contextlib.suppress(RaisedError):
                aging.age(frame, instance)
                inventing.Inventor(callee, "<probe>", "given", is_free=False, builds=False).fill(forward, instance)
                functions.run(callee)
        finally:
            path.failures[reported:] = [each for each in path.failures[reported:] if each.is_among_constants]
            path.merging -= 1
            path.heap.restore(before)
            path.heap.release(before)
            path.facts = facts
