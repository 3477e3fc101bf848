"""`assert condition` and `if condition: raise`: they give facts, and fail where the sizes at hand break them."""

from __future__ import annotations

import ast

from shapegrad.checker.interp import branches, comparisons, expressions, failures, losses
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.values.kinds import AllOf, Flag, Relation, Unknown, Value, is_sequence, is_size
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.symbolic.equalities import judge
from shapegrad.shapes.symbolic.sizes import Dim, is_vague
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver


def assume(frame: Frame, test: ast.expr, outcome: bool) -> bool:
    """Take it as a fact that `test` has this outcome. Return False if it cannot."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return assume(frame, test.operand, not outcome)
    if isinstance(test, ast.BoolOp):
        if isinstance(test.op, ast.And) == outcome:
            return all(assume(frame, operand, outcome) for operand in test.values)
        # One operand is enough. The last must do if the others fail.
        for operand in test.values[:-1]:
            holds = branches.truth(frame, expressions.evaluate(frame, operand))
            if holds is None or holds == outcome:
                return True
        return assume(frame, test.values[-1], outcome)
    if isinstance(test, ast.Compare) and len(test.ops) > 1 and outcome:
        operands = [expressions.evaluate(frame, operand) for operand in (test.left, *test.comparators)]
        links = zip(test.ops, operands, operands[1:], strict=False)
        return all(_assume(frame, comparisons.compare(frame, type(op), a, b), outcome) for op, a, b in links)
    value = expressions.evaluate(frame, test)
    is_open = isinstance(value, Unknown) or (isinstance(value, Relation) and is_vague(value.left - value.right))
    if is_open and not frame.is_library:
        frame.path.unparsed.append(_sizes_in(frame, test))
    return _assume(frame, value, outcome)


def _sizes_in(frame: Frame, test: ast.expr) -> list[Dim]:
    """Return the sizes that a test may hold to be equal, such as those in `n in (1, m)` or `len({n, m}) == 1`."""
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Is, ast.IsNot)):
        return []
    if isinstance(test, ast.Call) and getattr(test.func, "id", "") == "isinstance":
        return []
    values: list[Value] = []
    pending: list[ast.AST] = [test]
    for node in pending:
        is_length = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"
        if is_length or isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
            values.append(value := _peek(frame, node))  # type: ignore[arg-type]
            if not (is_length and is_vague(value)):
                continue
        pending += ast.iter_child_nodes(node)
    listed = [each for value in values for each in (value if is_sequence(value) else [value])]
    return [each for each in listed if is_size(each)]


def _assume(frame: Frame, value: Value, outcome: bool) -> bool:
    path, condition = frame.path, branches.as_condition(frame, value)
    if type(condition) in (bool, Flag):
        return branches.truth(frame, condition) == outcome
    if frame.is_library and frame.exits:
        return True  # An unknown argument may have led to an earlier `return`, and then this is never tested.
    if isinstance(condition, (Relation, AllOf)) and outcome != condition.negated and _is_demand(frame):
        for relation in condition.relations if isinstance(condition, AllOf) else [condition]:
            if relation.is_equality and not path.facts.is_equal(relation.left, relation.right):
                verdict = judge(path.facts, relation.left, relation.right, failures.setting(frame, ()))
                if verdict.outcome == "error":
                    return False
                if verdict.outcome in ("fields", "narrow") and frame.is_library:
                    _report_sizes(frame, relation)
    if frame.is_library and isinstance(condition, Relation) and is_vague(condition.left - condition.right):
        losses.lose(frame, "{} checks a size that is unknown", is_new=False)
    facts = branches.supposing(path.facts, condition, outcome)
    if facts is not path.facts and facts.is_contradictory():
        return False
    path.learn(frame, facts)
    return True


def _report_sizes(frame: Frame, relation: Relation) -> None:
    """An op's own check holds names apart, just as its shape rule would."""
    name = frame.function.name if frame.function else ""
    detail = f"{relation.left} against {relation.right}"
    solver = SymbolicSolver(frame.path.facts, lambda: failures.setting(frame, ()))
    solver.equate(relation.left, relation.right, lambda hint: ShapeError(f"{name}: sizes differ", detail, hint))
    for finding in solver.findings:
        failures.report(frame, finding)


def _is_demand(frame: Frame) -> bool:
    """A function that is checked by itself demands what it asserts of its callers. A helper speaks for them."""
    return frame.is_library or not frame.is_near


def violated(frame: Frame, test: ast.expr, outcome: bool) -> RaisedError:
    """Report a guard that fails for certain, if it is about sizes and not a way to rule this path out."""
    path = frame.path
    ruled_out = path.forks or (frame.is_near and (path.variadics or path.choices or "depth" in path.consulted))
    if not ruled_out and not frame.is_library and _is_about_sizes(frame, test):
        values = _spell_operands(frame, test)
        frame.node = test
        cause = f"`{ast.unparse(test)}` is {'false' if outcome else 'true, which raises'}"
        failures.report(frame, Finding(ShapeError(cause, values)))
    elif frame is not path.root and not frame.is_library and not path.forks:
        losses.lose(frame, "{} raises")
    return RaisedError()


def _is_about_sizes(frame: Frame, test: ast.expr) -> bool:
    building = frame.function is not None and frame.function.name in ("__init__", "__post_init__")
    for node in ast.walk(test):
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "ndim", "size", "dim"):
            return True
        if isinstance(node, ast.Compare) and frame is not frame.path.root:
            operands = [_peek(frame, operand) for operand in (node.left, *node.comparators)]
            if all(is_size(each) and not isinstance(each, bool) for each in operands):
                return building or frame.bindings is not None or any(isinstance(n, ast.Mod) for n in ast.walk(node))
    return False


def _spell_operands(frame: Frame, test: ast.expr) -> str:
    spelled = {}
    pending: list[ast.AST] = [test]
    for node in pending:
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
            value = _peek(frame, node)
            if is_size(value) or (type(value) is tuple and all(map(is_size, value))):
                spelled[ast.unparse(node)] = str(value)
        else:
            pending += ast.iter_child_nodes(node)
    return ", ".join(f"{name} is {value}" for name, value in spelled.items() if name != value)


def _peek(frame: Frame, node: ast.expr) -> Value:
    frame.path.suppressing += 1
    frame.path.quiet += 1
    try:
        return expressions.evaluate(frame, node)
    finally:
        frame.path.suppressing -= 1
        frame.path.quiet -= 1
