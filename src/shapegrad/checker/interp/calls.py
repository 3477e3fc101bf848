"""Calling any value."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from shapegrad.checker.frontend.loader import is_stubbed
from shapegrad.checker.frontend.modules import is_in_dialect
from shapegrad.checker.interp import attributes, branches, classes, functions, hooks, losses, names, stubs
from shapegrad.checker.interp.path import Frame, RaisedError, Reader
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    OURS,
    TORCH,
    UNKNOWN,
    DType,
    Maybe,
    OneOf,
    Run,
    Tensor,
    Value,
)
from shapegrad.checker.values.objects import Class, External, Function, Instance, Native, Partial, Stub
from shapegrad.checker.values.walking import in_dialect, tensors_in
from shapegrad.shapes.keywords import STORAGE, respelled
from shapegrad.shapes.symbolic.sizes import Poly

_MAX_MASKS = 32


def call(frame: Frame, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    kind = type(callee)
    if kind is Function:
        if not callee.module.is_library:
            if frame.is_library and frame.path.is_in_torch:
                arguments = in_dialect(tuple(arguments))
            return functions.call(frame, callee, arguments, keywords)
        if frame.is_library:
            if callee.name == "forward":
                return frame.path.contracts.call_op(frame, callee, arguments, keywords, functions.call)
            return functions.call(frame, callee, arguments, keywords)
        return _from_the_user(frame, callee, arguments, keywords, _call_ours)
    if kind is Partial:
        keywords = {**callee.keywords, **keywords} if callee.keywords else keywords
        return call(frame, callee.callee, (*callee.arguments, *arguments), keywords)
    if kind is External:
        native = stubs.CALLS.get(callee.name) or stubs.by_family(callee.name)
        if native is None:
            return _call_external(frame, callee, arguments, keywords)
        callee, kind = native, Native
    if kind is Native:
        if frame.is_library:
            return _call_native(frame, callee, arguments, keywords)
        return _from_the_user(frame, callee, arguments, keywords, _call_native)
    if kind is Instance or kind is DType:
        return call(frame, attributes.read(frame, callee, "__call__"), arguments, keywords)
    if kind is Class:
        if callee.is_library:
            return frame.path.contracts.call_op(frame, callee, arguments, keywords, classes.instantiate)
        return classes.instantiate(frame, callee, arguments, keywords)
    if isinstance(callee, Stub):
        return callee.call(frame, arguments, keywords)
    if kind is OneOf:
        return branches.either(
            frame, [functools.partial(call, frame, each, arguments, keywords) for each in callee.options]
        )
    if kind is Maybe:
        return call(frame, callee.value, arguments, keywords)
    if callee is None:
        raise_on_none(frame)
    return unfollowed(frame, [*arguments, *keywords.values()], is_harmless=callee is FOREIGN)


def raise_on_none(frame: Frame) -> None:
    """Code that uses None as a value is not meant for the choices that left it None."""
    if frame.path.decisions and not frame.is_library:
        raise RaisedError


def _call_ours(frame: Frame, function: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Ops and the layers' `forward` change nothing, and so have contracts. Other methods may."""
    if any(type(each) is Tensor and each.library not in (OURS, TORCH) for each in arguments):  # They take NumPy's too.
        arguments = [Tensor(each.shape, each.dtype) if type(each) is Tensor else each for each in arguments]
    if keywords and frame.path.is_in_torch and function.node.args.kwarg is None:
        known = [each.arg for each in (*function.node.args.args, *function.node.args.kwonlyargs)]
        arguments, keywords, others = respelled(known, arguments, keywords)
        keywords.update({name: value for name, value in others.items() if name not in STORAGE})
    if function.name == "forward" or (function.owner is None and function.closure is None):
        return frame.path.contracts.call_op(frame, function, arguments, keywords, functions.call)
    return functions.call(frame, function, arguments, keywords)


def _from_the_user(
    frame: Frame, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], run: Reader
) -> Value:
    """Call into a library, and show the lints what came of it."""
    path = frame.path
    outer, applied = (path.watched, path.is_in_torch), list[hooks.Application]()
    path.watched, path.is_in_torch = applied, _gives_torch(callee, (*arguments, *keywords.values()))
    try:
        result = run(frame, callee, arguments, keywords)
        if path.is_in_torch and result is not path.last_result and not any(result is each for each in arguments):
            result = in_dialect(result)
    finally:
        path.watched, path.is_in_torch = outer
    first = result[0] if type(result) is tuple and result else result
    if type(first) is Run:
        path.last_result = result
    if type(first) is Tensor and result is not path.last_result:  # A stub may only hand on what another call gave.
        if first is result and first.dtype == "bool":
            result = first = _same_mask(frame, callee, arguments, first) if not keywords else first
        path.last_result = result
        if first.shape is None:
            losses.lose(frame, "the shape of {} is unknown", is_new=False)
        elif path.is_annotated:
            op = hooks.Op(callee, tensors_in((*arguments, *keywords.values())), first, applied)
            for listener in hooks.ON_OP:
                listener(frame, op)
    elif result is UNKNOWN and type(callee) is Function:
        losses.lose(frame, "{} is not followed", is_new=False)
    return result


def _gives_torch(callee: Value, values: Sequence[Value]) -> bool:
    """As at run time, results are PyTorch's tensors if an operand is one, or the dialect makes them."""
    if callee.module.is_dialect if type(callee) is Function else callee.is_dialect:
        return True
    is_method = bool(values) and type(values[0]) is Instance and values[0].cls.is_dialect
    return is_method or any(x.library == TORCH for x in tensors_in(values))


def _same_mask(frame: Frame, op: Value, arguments: Sequence[Value], mask: Tensor) -> Tensor:
    """A mask that is computed twice picks as many elements each time, as in `out[y > 0] = x[y > 0]`."""
    if not all(type(each) in (Tensor, int, float, Poly) for each in arguments):
        return mask
    masks = frame.path.masks
    if len(masks) > _MAX_MASKS:  # Each write searches them all.
        del masks[next(iter(masks))]
    return masks.setdefault((op.name, *arguments), mask)


def _call_native(frame: Frame, native: Native, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if native.takes_runs or not (OTHER_KEYS in keywords or sequences.has_runs(arguments)):
        try:
            return native.function(frame, *arguments, **keywords)
        except TypeError as error:  # Without a frame of its own, it says that the stub does not take these arguments.
            if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
                raise
    unfollowed(frame, [*arguments, *keywords.values()], may_change=False, is_harmless=True)
    return UNKNOWN


def _call_external(frame: Frame, callee: External, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """An installed package that knows nothing of shapes is read only when it is handed a tensor."""
    values = [*arguments, *keywords.values()]
    if is_in_dialect(callee.name) and not is_stubbed(callee.name):
        losses.lose(frame, f"the PyTorch dialect lacks `{callee.name.removeprefix('shapegrad.')}`")
    elif not frame.is_library and any(x.shape is not None for x in tensors_in(values)):
        found = names.installed(frame, callee.name)
        if found is not MISSING:
            return call(frame, found, arguments, keywords)
    return unfollowed(frame, values, may_change=False, is_harmless=names.makes_no_tensors(callee.name))


def unfollowed(
    frame: Frame, arguments: Sequence[Value], *, may_change: bool = True, is_harmless: bool = False
) -> Value:
    """Return the result of a call that is not followed. One that `is_harmless` has no tensors but those it is given."""
    tensors = tensors_in(arguments)
    is_harmless = is_harmless and not tensors and not any(type(each) in (Function, Partial) for each in arguments)
    if not frame.is_library and not is_harmless:
        losses.lose(frame, "{} is not followed", is_new=any(x.shape is not None for x in tensors))
    for argument in arguments:
        if isinstance(argument, Function):
            functions.forget_effects(frame, argument)
        elif may_change and isinstance(argument, List):
            frame.path.heap.replace(argument, sequences.any_number_of(UNKNOWN))
        elif may_change and isinstance(argument, Table):
            frame.path.heap.store(argument, OTHER_KEYS, UNKNOWN)
    return FOREIGN if is_harmless and not any(each is UNKNOWN for each in arguments) else UNKNOWN
