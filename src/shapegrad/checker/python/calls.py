"""Calling any value."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from shapegrad.checker.models import hosts, primitives, registry
from shapegrad.checker.path import Frame
from shapegrad.checker.python import attributes, branches, classes, functions
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import OTHER_KEYS, UNKNOWN, Maybe, OneOf, Tensor, Value
from shapegrad.checker.values.objects import Class, External, Function, Host, Instance, Native, Partial, Primitive


def call(frame: Frame, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    kind = type(callee)
    if kind is Function:
        if callee.module.is_library and _is_worth_remembering(frame, callee):
            return frame.path.memo.call(frame, callee, arguments, keywords, functions.call)
        return functions.call(frame, callee, arguments, keywords)
    if kind is Partial:
        keywords = {**callee.keywords, **keywords} if callee.keywords else keywords
        return call(frame, callee.callee, (*callee.arguments, *arguments), keywords)
    if kind is Primitive:
        return primitives.first_result(frame, callee, arguments, keywords)
    if kind is External and callee.name in registry.CALLS:
        return _call_native(frame, registry.CALLS[callee.name], arguments, keywords)
    if kind is Native:
        return _call_native(frame, callee, arguments, keywords)
    if kind is Instance:
        return call(frame, attributes.read(frame, callee, "__call__"), arguments, keywords)
    if kind is Class:
        if callee.is_library and callee.members.module.name != "shapegrad.nn.containers":  # Those keep what they get.
            return frame.path.memo.call(frame, callee, arguments, keywords, classes.instantiate)
        return classes.instantiate(frame, callee, arguments, keywords)
    if kind is Host:
        return hosts.call(frame, callee.target, arguments, keywords)
    if kind is OneOf:
        return branches.either(
            frame, [functools.partial(call, frame, each, arguments, keywords) for each in callee.options]
        )
    if kind is Maybe:
        return call(frame, callee.value, arguments, keywords)
    if kind is External and (model := registry.by_family(callee.name)):
        return _call_native(frame, model, arguments, keywords)
    return unfollowed(frame, [*arguments, *keywords.values()], may_change=kind is not External)


def _is_worth_remembering(caller: Frame, function: Function) -> bool:
    """Ops and the layers' `forward` change nothing. Other methods may."""
    if function.owner is not None:
        return function.name == "forward"
    return not caller.module.is_library and function.closure is None


def _call_native(frame: Frame, native: Native, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if not native.takes_runs and (OTHER_KEYS in keywords or sequences.has_runs(arguments)):
        return UNKNOWN
    try:
        return native.function(frame, *arguments, **keywords)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise
        return UNKNOWN  # The model does not take these arguments.


def unfollowed(frame: Frame, arguments: Sequence[Value], *, may_change: bool = True) -> Value:
    """Return the result of a call that is not followed."""
    for argument in arguments:
        if isinstance(argument, Function):
            functions.forget_effects(frame, argument)
        elif isinstance(argument, Tensor) and argument.shape is not None:
            frame.path.lost = frame.path.lost or "a call could not be followed"
        elif may_change and isinstance(argument, List):
            frame.path.heap.replace(argument, sequences.any_number_of(UNKNOWN))
        elif may_change and isinstance(argument, Table):
            frame.path.heap.store(argument, OTHER_KEYS, UNKNOWN)
    return UNKNOWN
