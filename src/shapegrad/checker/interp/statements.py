"""Executing statements. A block returns the `return`, `break` or `continue` that ended it, if one did."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.checker.frontend.survey import bound_names
from shapegrad.checker.interp import (
    assertions,
    branches,
    classes,
    expressions,
    failures,
    functions,
    loops,
    names,
    patterns,
    speculation,
    targets,
)
from shapegrad.checker.interp.path import Exit, Frame, GivenUpError, RaisedError
from shapegrad.checker.values.kinds import FOREIGN, UNKNOWN
from shapegrad.checker.values.objects import Stub
from shapegrad.shapes.errors import RuleError
from shapegrad.shapes.symbolic.solver import Finding

_UNRELATED = frozenset(
    {"KeyboardInterrupt", "StopIteration", "KeyError", "AttributeError", "MemoryError", "CheckpointError"}
    | {"OSError", "FileNotFoundError", "ImportError", "ModuleNotFoundError"}
)
"""What a handler may catch without expecting that sizes do not fit."""
_PRELUDES = (ast.Assign, ast.Expr)
"""What may stand before a `raise`, to word its message."""
_EXPECTING = ("raises", "suppress")
"""In the name of a context manager, as in `assertRaises`, these say that its body may fail."""


def execute(frame: Frame, body: Sequence[ast.stmt]) -> Exit | None:
    path = frame.path
    path.spend(len(body))
    for statement in body:
        frame.node = statement
        exit = _EXECUTORS.get(type(statement), _forget_names)(frame, statement)
        if exit is not None:
            return exit
        if path.failures and path.is_tentative and frame is path.root and any(each.is_error for each in path.failures):
            raise GivenUpError
    return None


def _forget_names(frame: Frame, statement: ast.stmt) -> None:
    if frame.function is not None:
        for name in bound_names(statement):
            names.write(frame, name, UNKNOWN)


def _expression(frame: Frame, statement: ast.Expr) -> None:
    expressions.evaluate(frame, statement.value)


def _return(frame: Frame, statement: ast.Return) -> Exit:
    value = None if statement.value is None else expressions.evaluate(frame, statement.value)
    frame.node = statement.value or statement
    return Exit(ast.Return, functions.returning(frame, value))


def _if(frame: Frame, statement: ast.If) -> Exit | None:
    for raising, other, outcome in (
        (statement.body, statement.orelse, False),
        (statement.orelse, statement.body, True),
    ):
        if raising and type(raising[-1]) is ast.Raise and all(type(each) in _PRELUDES for each in raising[:-1]):
            if assertions.assume(frame, statement.test, outcome):
                return execute(frame, other)
            if not frame.is_library:
                raise assertions.violated(frame, statement.test, outcome)
            return execute(frame, raising)
    refused = frame.path.options_refused
    test = expressions.evaluate(frame, statement.test)
    if test is False and frame.path.options_refused > refused and len(statement.orelse) == 1:
        _require_an_option(frame, statement.orelse[0])
    if all(len(body) == 1 and type(body[0]) is ast.Assign for body in (statement.body, statement.orelse)):
        test = branches.tossed(test)
    if type(test) is not bool and speculation.is_neutral(frame, statement, test):
        return None
    return branches.branch(
        frame, test, lambda: execute(frame, statement.body), lambda: execute(frame, statement.orelse)
    )


def _require_an_option(frame: Frame, following: ast.stmt) -> None:
    """A chain of `elif` on a string that ends without `else` lists all that the caller may choose."""
    if isinstance(following, ast.If) and not following.orelse:
        refused = frame.path.options_refused
        if expressions.evaluate(frame, following.test) is False and frame.path.options_refused > refused:
            raise RaisedError


def _assert(frame: Frame, statement: ast.Assert) -> None:
    if not assertions.assume(frame, statement.test, True):
        raise assertions.violated(frame, statement.test, True)


_REFUSALS = ("ValueError", "AssertionError", "RuntimeError")


def _raise(frame: Frame, statement: ast.Raise) -> None:
    if frame.is_library and statement.exc is not None and not frame.path.suppressing:
        error = expressions.evaluate(frame, statement.exc)
        if isinstance(error, Stub) and isinstance(cause := getattr(error, "target", None), RuleError):
            failures.report(frame, Finding(cause))
        elif isinstance(statement.exc, ast.Call) and getattr(statement.exc.func, "id", "") in _REFUSALS:
            failures.refuse_example(frame, *[expressions.evaluate(frame, each) for each in statement.exc.args[:1]])
    raise RaisedError


def _with(frame: Frame, statement: ast.With) -> Exit | None:
    for item in statement.items:
        manager = expressions.evaluate(frame, item.context_expr)
        if item.optional_vars is not None:
            targets.assign(frame, item.optional_vars, FOREIGN if manager is FOREIGN else UNKNOWN)
    called = [item.context_expr.func for item in statement.items if isinstance(item.context_expr, ast.Call)]
    if not any(word in _last_name(function).lower() for function in called for word in _EXPECTING):
        return execute(frame, statement.body)
    facts = frame.path.facts
    return branches.any_of(frame, [(facts, lambda: _doubting(frame, statement.body)), (facts, lambda: None)])


def _doubting(frame: Frame, body: Sequence[ast.stmt]) -> Exit | None:
    frame.path.suppressing += 1
    try:
        return execute(frame, body)
    finally:
        frame.path.suppressing -= 1


def _try(frame: Frame, statement: ast.Try) -> Exit | None:
    def attempt() -> Exit | None:
        run = _doubting if any(map(_may_swallow, statement.handlers)) else execute
        return run(frame, statement.body) or execute(frame, statement.orelse)

    def handle(handler: ast.ExceptHandler) -> Exit | None:
        if handler.name:
            names.write(frame, handler.name, UNKNOWN)
        return _doubting(frame, handler.body)

    # A handler that only raises again has no bearing on what follows.
    handlers = [handler for handler in statement.handlers if not isinstance(handler.body[-1], ast.Raise)]
    alternatives: list[branches.Branch] = [attempt, *[functools.partial(handle, handler) for handler in handlers]]
    exit = branches.any_of(frame, [(frame.path.facts, run) for run in alternatives]) if handlers else attempt()
    return execute(frame, statement.finalbody) or exit


def _may_swallow(handler: ast.ExceptHandler) -> bool:
    if isinstance(handler.body[-1], ast.Raise):
        return False
    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return any(node is None or _last_name(node) not in _UNRELATED for node in caught)


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _define(frame: Frame, statement: ast.FunctionDef | ast.ClassDef) -> None:
    if frame.function is None and len(frame.module.namespace.bindings(statement.name)) == 1:
        return  # It is defined when it is first read, once for all paths.
    closure = frame if frame.function is not None else None
    define = classes.define if isinstance(statement, ast.ClassDef) else functions.define
    names.write(frame, statement.name, define(frame, statement, closure))  # type: ignore[arg-type]


def _import(frame: Frame, statement: ast.Import | ast.ImportFrom) -> None:
    if frame.function is not None:
        for name, alias in zip(bound_names(statement), statement.names, strict=True):
            names.write(frame, name, names.imported(frame, statement, alias))


def _declare_outer(frame: Frame, statement: ast.Global | ast.Nonlocal) -> None:
    frame.outer_names += tuple(statement.names)


_EXECUTORS: dict[type[ast.stmt], Callable[[Frame, Any], Exit | None]] = {
    ast.AnnAssign: lambda frame, statement: targets.annotated_assignment(frame, statement),
    ast.Assert: _assert,
    ast.Assign: lambda frame, statement: targets.assignment(frame, statement),
    ast.AsyncFor: lambda frame, statement: loops.execute_for(frame, statement),
    ast.AsyncFunctionDef: _define,
    ast.AsyncWith: _with,
    ast.AugAssign: lambda frame, statement: targets.augmented_assignment(frame, statement),
    ast.Break: lambda frame, statement: Exit(ast.Break),
    ast.ClassDef: _define,
    ast.Continue: lambda frame, statement: Exit(ast.Continue),
    ast.Delete: lambda frame, statement: targets.delete(frame, statement),
    ast.Expr: _expression,
    ast.For: lambda frame, statement: loops.execute_for(frame, statement),
    ast.FunctionDef: _define,
    ast.Global: _declare_outer,
    ast.If: _if,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Match: lambda frame, statement: patterns.execute_match(frame, statement),
    ast.Nonlocal: _declare_outer,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.While: lambda frame, statement: loops.execute_while(frame, statement),
    ast.With: _with,
}
