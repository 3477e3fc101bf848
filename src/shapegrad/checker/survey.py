"""What one pass over a syntax tree tells, without interpreting it."""

import ast
from collections.abc import Iterable, Iterator

MUTATORS = frozenset({"append", "extend", "insert", "pop", "popleft", "remove", "clear", "update", "setdefault", "add"})
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Survey:
    """The names and attributes that some line of a tree changes, and its subscripts that may be annotations."""

    def __init__(self, tree: ast.AST) -> None:
        self.changed_names: set[str] = set()
        """Names that are declared global, or whose object is changed in place."""
        self.assigned_attributes: set[str] = set()
        """Those of objects other than `self`."""
        self.assigned_to_self: set[str] = set()
        self.changed_in_self: set[str] = set()
        self.shape_strings: list[ast.Subscript] = []
        for node in ast.walk(tree):
            if type(node) is ast.Attribute:
                self._attribute(node)
            elif type(node) is ast.Subscript:
                self._subscript(node)
            elif type(node) is ast.Global:
                self.changed_names.update(node.names)
            elif type(node) is ast.AugAssign:
                self._changed(node.target)

    def _attribute(self, node: ast.Attribute) -> None:
        if type(node.ctx) is ast.Load:
            if node.attr in MUTATORS:
                self._changed(node.value)
        elif _is_self(node.value):
            self.assigned_to_self.add(node.attr)
        else:
            self.assigned_attributes.add(node.attr)
            if isinstance(node.value, ast.Name):
                self.changed_names.add(node.value.id)

    def _subscript(self, node: ast.Subscript) -> None:
        if type(node.ctx) is not ast.Load:
            self._changed(node.value)
        elif isinstance(node.slice, ast.Tuple) and len(node.slice.elts) == 2:
            text = node.slice.elts[1]
            if isinstance(text, ast.Constant) and isinstance(text.value, str):
                self.shape_strings.append(node)

    def _changed(self, node: ast.expr) -> None:
        while isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name):
            self.changed_names.add(node.id)
        elif isinstance(node, ast.Attribute) and _is_self(node.value):
            self.changed_in_self.add(node.attr)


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
