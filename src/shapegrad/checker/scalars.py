"""Which `item()` calls give an `int` or a `bool`, where the method's signature can only say `float`.

The interpreter knows the dtype of most tensors. For the result of a call that it cannot follow, the spelling may tell.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Set

from shapegrad.checker.frontend.modules import Module
from shapegrad.checker.interp.failures import locate
from shapegrad.checker.report import Location
from shapegrad.shapes import dtypes

_GIVING = {
    **dict.fromkeys(("argmax", "argmin", "argsort", "count_nonzero", "multinomial", "randint", "randperm"), "int"),
    **dict.fromkeys(("long", "int"), "int"),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "equal", "not_equal", "any", "all", "bool"), "bool"),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "isclose"), "bool"),
}
_COUNTING = ("sum", "cumsum", "prod")
_KEEPING = ("max", "min", "squeeze", "unsqueeze", "flatten", "reshape", "view", "detach", "cpu", "clone")
_MAX_STEPS = 12


def whole_items(module: Module, seen: Mapping[ast.AST, Set[str]]) -> dict[Location, str]:
    """Return "int" or "bool" for each call that gives one. `seen` has the kinds of dtype that a call was met with."""
    found = {}
    for scope in _scopes(module.tree, module.lines_with(b"item")):
        nodes = list(ast.walk(scope))
        sources = _sources(nodes)
        indices = {index for node in nodes for index in _indices(node)}
        for node in nodes:
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "item":
                kinds = seen.get(node, set()) - {dtypes.UNKNOWN}
                kinds = kinds or {"int" if node in indices else _spelled_kind(node.func.value, sources, _MAX_STEPS)}
                if kinds <= {"bool", "int"}:
                    found[locate(module.path, node)] = "int" if "int" in kinds else "bool"
    return found


def _scopes(holder: ast.Module | ast.ClassDef, lines: list[int]) -> Iterator[ast.stmt]:
    """Yield the functions and other statements that hold one of `lines`, which spares walking the rest."""
    for statement in holder.body:
        if any(statement.lineno <= line <= (statement.end_lineno or line) for line in lines):
            yield from _scopes(statement, lines) if isinstance(statement, ast.ClassDef) else [statement]


def _sources(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """Return the value of each name that is bound just once."""
    bound: dict[str, list[ast.AST]] = {}
    for node in nodes:
        if isinstance(node, ast.arg):
            bound.setdefault(node.arg, []).append(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.setdefault(node.id, []).append(node)
    values: dict[ast.AST, ast.expr] = {node.targets[0]: node.value for node in nodes if isinstance(node, ast.Assign)}
    return {name: values[first] for name, (first, *others) in bound.items() if not others and first in values}


def _indices(node: ast.AST) -> list[ast.expr | None]:
    """Return the parts of `node` that would fail if they were not integers."""
    if isinstance(node, ast.Subscript):
        return [node.slice]
    if isinstance(node, ast.Slice):
        return [node.lower, node.upper, node.step]
    return [*node.args] if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "range" else []


def _spelled_kind(node: ast.expr, sources: Mapping[str, ast.expr], steps: int) -> str:
    def kind_of(part: ast.expr) -> str:
        return _spelled_kind(part, sources, steps - 1) if steps else dtypes.UNKNOWN

    match node:
        case ast.Compare():
            return "bool"
        case ast.Name(id=name) if name in sources:
            return kind_of(sources[name])
        case ast.Subscript(value=part) | ast.UnaryOp(operand=part) | ast.BinOp(part, ast.BitAnd() | ast.BitOr()):
            return kind_of(part)
        case ast.Call(ast.Attribute(owner, name), arguments) if name in (*_COUNTING, *_KEEPING):
            kind = kind_of(owner)
            if kind == dtypes.UNKNOWN and name in _COUNTING and isinstance(owner, ast.Name) and arguments:
                kind = kind_of(arguments[0])  # as in `sg.sum(x == y)`
            return "int" if kind == "bool" and name in _COUNTING else kind
        case ast.Call(ast.Attribute(attr=name)):
            return _GIVING.get(name, dtypes.UNKNOWN)
    return dtypes.UNKNOWN
