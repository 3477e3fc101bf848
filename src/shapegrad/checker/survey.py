"""What one pass over a syntax tree tells, without interpreting it."""

import ast
from collections.abc import Iterable, Iterator

MUTATORS = frozenset({"append", "extend", "insert", "pop", "popleft", "remove", "clear", "update", "setdefault", "add"})
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Changes:
    """What a method does to the attributes of `self`."""

    def __init__(self, method: ast.AST | None) -> None:
        self.assigned: set[str] = set()
        self.updated: set[str] = set()
        """Those that are read too."""
        self.mutated: set[str] = set()
        """Those whose object is changed in place."""
        for node in ast.walk(method) if method else ():
            if type(node) is ast.Attribute and _is_self(node.value):
                (self.updated if type(node.ctx) is ast.Load else self.assigned).add(node.attr)
            changed = _changed_object(node)
            if isinstance(changed, ast.Attribute) and _is_self(changed.value):
                self.mutated.add(changed.attr)
                self.updated.add(changed.attr)


def changed_names(tree: ast.AST) -> set[str]:
    """Return the names that are declared global, or whose object is changed in place."""
    names = set()
    for node in ast.walk(tree):
        changed = (
            node.value if type(node) is ast.Attribute and type(node.ctx) is not ast.Load else _changed_object(node)
        )
        if isinstance(changed, ast.Name):
            names.add(changed.id)
        elif type(node) is ast.Global:
            names.update(node.names)
    return names


def _changed_object(node: ast.AST) -> ast.expr | None:
    if type(node) is ast.AugAssign:
        changed: ast.expr = node.target
    elif (type(node) is ast.Subscript and type(node.ctx) is not ast.Load) or (
        type(node) is ast.Attribute and node.attr in MUTATORS
    ):
        changed = node.value
    else:
        return None
    while isinstance(changed, ast.Subscript):
        changed = changed.value
    return changed


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def scope_statements(body: Iterable[ast.stmt], *, in_loop: bool = False) -> Iterator[tuple[ast.stmt, bool]]:
    """Yield every statement of one scope, each with whether a loop holds it."""
    for statement in body:
        yield statement, in_loop
        if isinstance(statement, DEFINITIONS) or (not hasattr(statement, "body") and not hasattr(statement, "cases")):
            continue
        looping = in_loop or isinstance(statement, (ast.For, ast.AsyncFor, ast.While))
        for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                yield from scope_statements(getattr(holder, field, ()), in_loop=looping)


def bound_names(statement: ast.stmt) -> list[str]:
    """Return the names that a statement itself binds."""
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        return target_names(statement.targets)
    if isinstance(statement, (ast.AugAssign, ast.For, ast.AsyncFor)):
        return target_names([statement.target])
    if isinstance(statement, ast.AnnAssign) and statement.value is not None:
        return target_names([statement.target])
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return target_names([item.optional_vars for item in statement.items if item.optional_vars])
    return [statement.name.id] if type(statement).__name__ == "TypeAlias" else []  # type: ignore[attr-defined]


def target_names(targets: Iterable[ast.expr]) -> list[str]:
    names = []
    for target in targets:
        if isinstance(target, ast.Name):
            names.append(target.id)
        elif isinstance(target, (ast.Tuple, ast.List)):
            names += target_names(target.elts)
        elif isinstance(target, ast.Starred):
            names += target_names([target.value])
    return names


def is_generator(node: ast.AST) -> bool:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.Yield, ast.YieldFrom)):
            return True
        if not isinstance(child, (*DEFINITIONS, ast.Lambda)) and is_generator(child):
            return True
    return False


def is_stub(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Tell whether a body is no more than a docstring, `...` or `raise NotImplementedError`."""
    last = function.body[-1]
    if len(function.body) > 2 or not isinstance(function.body[0], (ast.Expr, type(last))):
        return False
    if isinstance(last, ast.Raise):
        return last.exc is not None and ast.unparse(last.exc).startswith("NotImplementedError")
    is_empty = all(
        isinstance(each, ast.Pass) or isinstance(getattr(each, "value", None), ast.Constant) for each in function.body
    )
    return is_empty and isinstance(last, (ast.Expr, ast.Pass))


def at_run_time(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a body's statements without those that only type checkers see."""
    for statement in body:
        is_hidden = isinstance(statement, ast.If) and getattr(statement.test, "id", "") == "TYPE_CHECKING"
        yield from getattr(statement, "orelse", ()) if is_hidden else [statement]
