"""The source of the definitions that earlier cells have made, and that are still live."""

from __future__ import annotations

import ast
import copy
import re
import warnings
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from shapegrad.checker.frontend.notebooks import without_magics
from shapegrad.checker.frontend.survey import DEFINITIONS, bound_names, scope_statements

IMPORTS = (ast.Import, ast.ImportFrom)


class Definition(NamedTuple):
    cell: int
    text: str
    """Blank lines stand for the rest of the cell, so that lines keep their numbers."""
    statement: ast.stmt


class _Made(NamedTuple):
    """A definition, and what must stay as it was for its source to describe its object."""

    definition: Definition
    value: object
    members: dict[str, int]
    """A later cell may give a class another method."""
    inputs: dict[str, object]
    """A witness for each variable that was read once and for all, as by a default or a list of bases."""


def parse_cell(text: str) -> tuple[list[ast.stmt], list[str]]:
    """Return a cell's statements and lines, without magics. One that is not Python has neither: IPython says why."""
    try:
        lines = without_magics(re.split(r"\r\n|\r|\n", text))
    except SyntaxError:
        return [], []
    with warnings.catch_warnings(action="ignore"):
        return ast.parse("\n".join(lines) + "\n").body, lines


class History:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self.star_imports: dict[str, Definition] = {}
        self._definitions: dict[str, _Made] = {}
        self._before: dict[str, object] = {}

    def mark(self) -> None:
        """Note what is defined before a cell runs. The cell may fail before it gets to a new definition."""
        self._before = {name: value for name, value in self.variables.items() if callable(value)}

    def record(self, cell: int, text: str) -> None:
        """Note the definitions of a cell that has run."""
        body, lines = parse_cell(text)
        for statement, _ in scope_statements(body):
            for name in bound_names(statement):
                value = self.variables.get(name)
                is_new = value is not None and value is not self._before.get(name)
                if name == "*":
                    self.star_imports[ast.dump(statement)] = _definition(cell, lines, statement)
                elif is_new and _defines(statement, name, value) and _has_last_word(statement, body):
                    definition = _definition(cell, lines, _binding_only(name, statement))
                    inputs = {each: _witness(self.variables.get(each)) for each in _inputs(statement)}
                    self._definitions[name] = _Made(definition, value, _members(value), inputs)
                elif is_new:
                    self._definitions.pop(name, None)
        self._before = {}

    def definition(self, name: str) -> Definition | None:
        """Return the statement that made a variable's present value, if that is code or a type."""
        made = self._definitions.get(name)
        if made is None or self.variables.get(name) is not made.value or _members(made.value) != made.members:
            return None
        is_current = all(_witness(self.variables.get(each)) == was for each, was in made.inputs.items())
        return made.definition if is_current else None


def _witness(value: object) -> object:
    """Return what tells a value from its successor, without keeping an array alive."""
    return repr(value) if type(value) in (float, str) else hex(value) if type(value) is int else id(value)


def _inputs(node: ast.AST) -> Iterator[str]:
    """Yield the names that running a statement reads. The body of a function is not run."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
    for field, value in ast.iter_fields(node):
        for child in () if is_function and field == "body" else value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _inputs(child)


def _has_last_word(statement: ast.stmt, body: list[ast.stmt]) -> bool:
    """Tell whether a statement always runs, and the rest of its cell leaves alone what it has read."""
    if statement not in body:
        return False
    later = {name for each, _ in scope_statements(body[body.index(statement) :]) for name in bound_names(each)}
    return later.isdisjoint(_inputs(statement))


def _members(value: object) -> dict[str, int]:
    members = vars(value) if issubclass(type(value), type) else {}
    return {name: id(each) for name, each in members.items() if callable(each) or not name.startswith("__")}


def _definition(cell: int, lines: list[str], statement: ast.stmt) -> Definition:
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    is_whole = isinstance(statement, DEFINITIONS)  # Any other may share its line.
    own = lines[first - 1 : statement.end_lineno] if is_whole else [ast.unparse(statement)]
    return Definition(cell, "\n".join([*[""] * (first - 1), *own]), statement)


def _binding_only(name: str, statement: ast.stmt) -> ast.stmt:
    """The other names of an import may have been given to something else since."""
    if isinstance(statement, IMPORTS):
        pairs, statement = zip(bound_names(statement), statement.names, strict=True), copy.copy(statement)
        statement.names = [alias for bound, alias in pairs if bound == name]
    return statement


def _defines(statement: ast.stmt, name: str, value: object) -> bool:
    """Tell whether a statement makes code or a type: the live value of any other is the better witness."""
    if isinstance(statement, IMPORTS):
        return callable(value) or issubclass(type(value), ModuleType)
    if isinstance(statement, DEFINITIONS):
        return callable(value)
    source = getattr(statement, "value", None)
    is_type = issubclass(type(value), type) or type(value).__module__ in ("typing", "types")
    is_code = type(value) is FunctionType and isinstance(source, ast.Lambda)
    return bound_names(statement) == [name] and (is_type or is_code)
