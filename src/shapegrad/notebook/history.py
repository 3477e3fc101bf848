"""The source of the definitions that earlier cells have made, and that are still live."""

from __future__ import annotations

import ast
import copy
import re
import warnings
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
        self._definitions: dict[str, tuple[Definition, object, dict[str, int]]] = {}
        """Each with the object that it made, and that one's members: a later cell may give a class another method."""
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
                elif is_new and statement in body and _defines(statement, name, value):
                    definition = _definition(cell, lines, _binding_only(name, statement))
                    self._definitions[name] = definition, value, _members(value)
                elif is_new:
                    self._definitions.pop(name, None)
        self._before = {}

    def definition(self, name: str) -> Definition | None:
        """Return the statement that made a variable's present value, if that is code or a type."""
        definition, value, members = self._definitions.get(name, (None, None, {}))
        return definition if self.variables.get(name) is value and _members(value) == members else None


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
