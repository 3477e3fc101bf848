"""Defining and calling functions that are read from source."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from shapegrad.checker.frontend.survey import all_statements, changed_names
from shapegrad.checker.interp import (
    branches,
    calls,
    declarations,
    expressions,
    hints,
    hooks,
    losses,
    matching,
    statements,
)
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.path import Call, Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Shaped, Signature
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, UNKNOWN, Run, Value
from shapegrad.checker.values.objects import Class, Definition, Function
from shapegrad.checker.values.walking import tensors_in
from shapegrad.shapes.symbolic.sizes import Poly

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
        frame.path.suppressing += 1
        frame.path.quiet += 1
        try:
            value = MISSING if source is None else expressions.evaluate(defining_frame(frame, function), source)
        finally:
            frame.path.suppressing -= 1
            frame.path.quiet -= 1
        function.defaults[name] = value
    value = function.defaults[name]
    return type(value)(value) if isinstance(value, (List, Table)) else value


def defining_frame(frame: Frame, function: Function) -> Frame:
    """Return a frame in which a function's defaults and annotations mean what they should."""
    outer = Frame(frame.path, function.module)
    outer.parent = function.closure
    if function.owner is not None and not isinstance(function.owner.members, dict):
        outer.variables.update(function.owner.members.type_parameters)
    outer.variables.update(hints.type_parameters(outer, function.node))
    return outer


def call(frame: Frame, function: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    callee = Frame(frame.path, function.module, function, frame)
    if not bind(callee, function, arguments, keywords):
        losses.lose(frame, "the arguments of {} do not fit its parameters")
        return UNKNOWN
    signature = function.signature or hints.signature(frame, function)
    if not callee.is_library:
        return _call_users(callee, function, signature)
    if signature.is_shaped and not matching.match_arguments(callee, signature):
        return matching.failed_result(signature)
    if callee.depth > _MAX_DEPTH:
        return calls.unfollowed(frame, arguments)
    if frame.path.merging and frame.function is function and frame.caller and frame.caller.function is function:
        raise RaisedError  # An op that may call itself, as on the parts of a complex number, has no new case here.
    try:
        return run(callee)
    except RaisedError:  # It was reported if it is about shapes, and the user's next line is still worth a look.
        if frame.is_library:
            raise
        losses.lose(frame, "{} raises", is_new=False)
        return matching.failed_result(signature)


def _call_users(callee: Frame, function: Function, signature: Signature) -> Value:
    """Go by the callee's contract if it has one that fits, and otherwise read it with these arguments."""
    path = callee.path
    assert callee.caller is not None
    if function.name == "__init__" and (instance := callee.instance()) is not None and instance.arguments is None:
        instance.arguments = {name: value for name, value in callee.variables.items() if value is not instance}
    if signature.is_shaped:
        callee.is_near = False
        for listener in hooks.ON_CALL if path.is_annotated and callee.caller.is_near else ():
            listener(callee)
    result = path.contracts.apply(callee) if signature.is_shaped or function.name == "__init__" else MISSING
    if result is MISSING:
        result = _read(callee, function, signature)
    path.last_result = result
    return result


def _read(callee: Frame, function: Function, signature: Signature) -> Value:
    path, caller, variables = callee.path, callee.caller, callee.variables
    assert caller is not None
    callee.is_example = callee.is_example or _is_example(callee)
    is_spared = path.is_sparing(callee) and not _is_local(callee)
    if signature.is_shaped and not matching.match_arguments(callee, signature):
        return matching.failed_result(signature)
    if signature.is_stub or _is_too_deep(callee) or is_spared:
        is_trusted = signature.is_stub and signature.is_shaped and signature.result is not UNKNOWN
        if not is_trusted:
            declarations.forget_changes(callee)
            forget_effects(caller, function)
            calls.unfollowed(caller, list(variables.values()), may_change=not signature.is_shaped)
        return matching.promised_result(callee, signature)
    matching.trust_parameters(callee, signature)
    if function.module is not path.module or signature.is_shaped:
        return run(callee)
    earlier, path.loss, failed, ops = path.loss, None, len(path.failures), path.ops
    try:
        return run(callee)
    finally:
        if len(path.failures) > failed:
            loss: Loss | None = Loss(callee.node, "it fails in a call that has an error")
        else:
            loss = path.loss and path.loss.within(callee)
        if function.node not in path.entered or (loss and not path.entered[function.node].loss):
            path.entered[function.node] = Call(callee.outermost().node, loss, has_tensors=path.ops > ops)
        path.loss = earlier or path.loss


def _is_example(callee: Frame) -> bool:
    """Tell whether a call builds a network or takes tensors, and nothing in its arguments is unknown or symbolic."""
    values, instance = callee.variables.values(), callee.instance()
    if any(each is UNKNOWN or type(each) is Poly for each in values):
        return False
    tensors = tensors_in(values)
    is_building = instance is not None and instance.cls.is_network and not instance.attributes
    return all(x.shape is not None and Poly not in map(type, x.shape) for x in tensors) and (
        is_building or bool(tensors)
    )


def _is_local(callee: Frame) -> bool:
    """No other check reaches a function that the root defines."""
    return callee.parent is not None and callee.parent is callee.path.root


def forget_effects(frame: Frame, function: Function) -> None:
    """Forget the outer variables that a function may change, since it has gone to code that is not followed."""
    if function.module.is_library:
        return
    frame.relies_on(function)
    heap, scope = frame.path.heap, function.closure or frame.path.root
    body = [ast.Expr(function.node.body)] if isinstance(function.node, ast.Lambda) else function.node.body
    rebound = {name for node in all_statements(body) if isinstance(node, ast.Nonlocal) for name in node.names}
    changed = changed_names(body) - set(function.positional) | rebound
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
    node = frame.function and frame.function.node
    repeats = sum(each.function is not None and each.function.node is node for each in frame.stack())
    return repeats > (2 if frame.path.merging else _MAX_RECURSION)


def run(frame: Frame) -> Value:
    """Run a function's body in a frame that holds its arguments, and return its result."""
    assert frame.function is not None
    node, path = frame.function.node, frame.path
    if isinstance(node, ast.Lambda):
        path.spend()
        return expressions.evaluate(frame, node.body)
    if not frame.is_library:
        frame.relies_on(frame.function)
    frame.is_observed = frame.is_near and frame.module is path.module and path.observations is not None
    if frame.is_observed and path.observations is not None:
        path.observations.parameters(frame, node.args)
    yielded, signature = None, frame.function.signature or hints.signature(frame, frame.function)
    if signature.is_generator:
        yielded = frame.variables[expressions.YIELDED] = List()
    try:
        exit = statements.execute(frame, node.body)
        results = [None if exit is None else exit.value]
        if exit is None and not frame.is_library and isinstance(signature.result, Shaped):
            losses.lose(frame, "it may end without a result")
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
    if frame.is_observed and frame.path.observations is not None:
        frame.path.observations.binding(frame, frame.node, value, "return")
    signature = frame.function.signature if frame.function else None
    if signature is None or signature.is_generator or (frame.is_library and not signature.is_shaped):
        return value
    return matching.match_result(frame, signature, value)


def bind(frame: Frame, function: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> bool:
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
