"""Defining and calling functions that are read from source."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.python import branches, calls, expressions, statements
from shapegrad.checker.survey import changed_names
from shapegrad.checker.typed import hints, matching
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, UNKNOWN, Run, Value
from shapegrad.checker.values.objects import Class, Definition, Function

_MAX_DEPTH = 48
_MAX_RECURSION = 8


def define(frame: Frame, node: Definition, closure: Frame | None, owner: Class | None = None) -> Value:
    """Return a function, after its decorators."""
    function = Function(node, frame.module, closure, owner)
    if closure is frame:
        for name in default_nodes(node):
            default(frame, function, name)
        if frame is frame.path.root and not isinstance(node, ast.Lambda):
            frame.path.nested.append(function)
    value: Value = function
    for decorator in reversed(getattr(node, "decorator_list", ())):
        value = calls.call(frame, expressions.evaluate(frame, decorator), [value], {})
    return value


def default_nodes(node: Definition) -> dict[str, ast.expr]:
    parameters = node.args
    positional = [*parameters.posonlyargs, *parameters.args]
    pairs = [*zip(positional[::-1], parameters.defaults[::-1]), *zip(parameters.kwonlyargs, parameters.kw_defaults)]  # noqa: B905
    return {parameter.arg: source for parameter, source in pairs if source is not None}


def default(frame: Frame, function: Function, name: str) -> Value:
    """Return a parameter's default, or `MISSING`."""
    if name not in function.defaults:
        source = default_nodes(function.node).get(name)
        frame.path.doubt += 1
        try:
            value = MISSING if source is None else expressions.evaluate(defining_frame(frame, function), source)
        finally:
            frame.path.doubt -= 1
        function.defaults[name] = value
    value = function.defaults[name]
    return type(value)(value) if isinstance(value, (List, Table)) else value


def defining_frame(frame: Frame, function: Function) -> Frame:
    """Return a frame in which a function's defaults and annotations mean what they should."""
    outer = Frame(frame.path, function.module)
    outer.parent = function.closure
    return outer


def call(frame: Frame, function: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    callee = Frame(frame.path, function.module, function, frame)
    if not _bind(callee, function, arguments, keywords):
        return UNKNOWN
    signature = function.signature or hints.signature(frame, function)
    if signature.is_shaped:
        callee.is_near = callee.is_near and function.module.is_library
        if not matching.match_arguments(callee, signature):
            return matching.failed_result(signature)
    if signature.is_stub or _is_too_deep(callee) or (signature.is_shaped and matching.is_summarised(callee, signature)):
        calls.unfollowed(frame, arguments, may_change=not signature.is_shaped)
        return matching.promised_result(callee, signature)
    if function.module.is_library and not frame.module.is_library:
        try:
            return run(callee)
        except RaisedError:  # It was reported if it is about shapes, and the user's next line is still worth a look.
            return matching.failed_result(signature)
    return run(callee)


def forget_effects(frame: Frame, function: Function) -> None:
    """Forget the outer variables that a function may change, since it has gone to code that is not followed."""
    if function.module.is_library:
        return
    heap, scope = frame.path.heap, function.closure or frame.path.root
    rebound = {name for node in ast.walk(function.node) if isinstance(node, ast.Nonlocal) for name in node.names}
    changed = changed_names(function.node) - set(function.positional) | rebound
    while scope is not None:
        for name in changed & scope.variables.keys():
            value = scope.variables[name]
            if isinstance(value, List):
                heap.replace(value, sequences.any_number_of(UNKNOWN))
            elif isinstance(value, Table):
                heap.replace(value, {OTHER_KEYS: UNKNOWN})
            elif name in rebound:
                heap.store(scope.variables, name, forgotten(value))
        scope = scope.parent


def _is_too_deep(frame: Frame) -> bool:
    if frame.depth > _MAX_DEPTH:
        return True
    if frame.module.is_library or frame.function is None:
        return False
    node = frame.function.node
    repeats = sum(each.function is not None and each.function.node is node for each in frame.stack())
    return repeats > (2 if frame.path.merging else _MAX_RECURSION)


def run(frame: Frame) -> Value:
    """Run a function's body in a frame that holds its arguments, and return its result."""
    assert frame.function is not None
    node, path = frame.function.node, frame.path
    if isinstance(node, ast.Lambda):
        path.spend()
        return expressions.evaluate(frame, node.body)
    path.entered.add(node)
    frame.is_observed = frame.is_near and frame.module is path.observations.module and path.rank == 1
    yielded = None
    if (frame.function.signature or hints.signature(frame, frame.function)).is_generator:
        yielded = frame.variables[expressions.YIELDED] = List()
    try:
        exit = statements.execute(frame, node.body)
        results = [None if exit is None else exit.value]
    except RaisedError:
        if not frame.exits:
            raise
        results = []
    if frame.exits:
        for pending in frame.exits:
            assert pending.state is not None
            pending.state.saved.pop(id(frame.variables), None)
        results += branches.arrive(frame, ast.Return, 0)
    if yielded is not None:
        return yielded
    return results[0] if len(results) == 1 else path.join.all(results)


def returning(frame: Frame, value: Value) -> Value:
    """Hold a returned value to the function's annotation."""
    if frame.is_observed:
        frame.path.observations.binding(frame, frame.node, value, "return")
    signature = frame.function.signature if frame.function else None
    if signature is None or signature.is_generator or (frame.module.is_library and not signature.is_shaped):
        return value
    return matching.match_result(frame, signature, value)


def _bind(frame: Frame, function: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> bool:
    """Give the parameters their values. Return False if the arguments do not fit, which is mypy's to report."""
    parameters, variables = function.node.args, frame.variables
    positional = function.positional
    is_plain = not (keywords or parameters.kwonlyargs or parameters.vararg or parameters.kwarg)
    if is_plain and len(arguments) == len(positional) and not sequences.has_runs(arguments):
        variables.update(zip(positional, arguments, strict=True))
        return True
    arguments = sequences.spelled_out(frame.path.facts, arguments)
    is_open, extra = OTHER_KEYS in keywords, tuple(arguments[len(positional) :])
    for index, (name, argument) in enumerate(zip(positional, arguments, strict=False)):
        if type(argument) is Run:
            is_open, extra = (
                True,
                tuple(sequences.any_number_of(sequences.any_item(frame.path.facts, arguments[index:]))),
            )
            break
        variables[name] = argument
    if parameters.vararg:
        variables[parameters.vararg.arg] = extra
    elif extra and not sequences.has_runs(extra):
        return False

    named = positional + [parameter.arg for parameter in parameters.kwonlyargs]
    others: dict[str, Value] = {}
    for name, value in keywords.items():
        (variables if name in named and name not in variables else others)[name] = value
    if parameters.kwarg:
        variables[parameters.kwarg.arg] = Table(others)
    elif any(name is not OTHER_KEYS for name in others):
        return False

    for name in named:
        if name not in variables:
            value = variables[name] = UNKNOWN if is_open else default(frame, function, name)
            if value is MISSING:
                return False
    return True
