"""Bringing a parsed module up to date after an edit, in place, so that what was inferred from the rest still holds.

A statement that did not change keeps its nodes. So does a function whose body alone changed: it gets the new body. Any
other statement is replaced, and with it every statement that mentions one of its names.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from shapegrad.checker.frontend.modules import Module
from shapegrad.checker.frontend.survey import (
    DEFINITIONS,
    Changes,
    all_statements,
    bound_names,
    is_generator,
    is_stub,
    scope_statements,
)

_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")
_Graft = tuple[ast.FunctionDef, ast.FunctionDef]
"""A function, and the one whose body it gets."""


class Revision:
    """What edits have outdated."""

    def __init__(self) -> None:
        self.forgotten: set[Module] = set()
        """The modules that are to be read anew."""
        self.edited: set[Module] = set()
        """Those that were brought up to date."""
        self.retired: set[ast.AST] = set()
        """The statements that are gone, and the top level of each module that lost or gained one."""
        self.bodies: set[ast.AST] = set()
        """The functions that have a new body."""
        self.moved: set[Module] = set()
        """The modules in which code has another line or column."""


def revise(module: Module, draft: Module, pinned: Container[ast.AST], revision: Revision) -> bool:
    """Make `module` read as `draft` does, or return False if it must be read anew.

    A `pinned` function has had a part in some value that is kept, so it cannot just get a new body.
    """
    if (module.attributes_set_from_outside, module.speaks_torch) != (
        draft.attributes_set_from_outside,
        draft.speaks_torch,
    ):
        return False
    old, new = module.tree.body, draft.tree.body
    matcher = _Matcher(module, draft, pinned)
    kept = dict(matcher.pairs(old, new))
    replaced = {*old, *new} - {*kept, *kept.values()}
    stale = _bound_by(replaced) | (_treated_otherwise(module, draft) & _bound_by(old))
    if "*" in stale:
        return False
    if replaced or stale:
        revision.retired.add(module.start)
        _drop_dependents(kept, stale, module.namespace.asked)
    revision.retired.update(all_statements(each for each in old if each not in kept))
    for statement, successor in kept.items():
        for function, edited in matcher.grafts[statement]:
            revision.retired.update(all_statements(function.body))
            revision.bodies.add(function)
            function.body = edited.body
        if not matcher.is_in_place(statement, successor) and _move(statement, successor):
            revision.moved.add(module)
    earlier = {successor: statement for statement, successor in kept.items()}
    module.adopt(draft, [earlier.get(each, each) for each in new], stale)
    revision.edited.add(module)
    return True


class _Matcher:
    """Finds the statements that an edit has left as they were, but for their place and their functions' bodies."""

    def __init__(self, module: Module, draft: Module, pinned: Container[ast.AST]) -> None:
        self._old_lines, self._new_lines = module.text.splitlines(), draft.text.splitlines()
        self._pinned = pinned
        self._functions = {each.name for each in draft.statements if isinstance(each, DEFINITIONS)}
        self.grafts: dict[ast.stmt, list[_Graft]] = {}

    def pairs(self, old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> Iterator[tuple[ast.stmt, ast.stmt]]:
        """Yield them in order, each with its successor."""
        places: dict[str, list[int]] = {}
        for index, statement in enumerate(old):
            places.setdefault(_identity(statement), []).append(index)
        last = -1
        for successor in new:
            at = next((index for index in places.get(_identity(successor), ()) if index > last), None)
            if at is not None and (grafts := self._differences(old[at], successor)) is not None:
                last, self.grafts[old[at]] = at, grafts
                yield old[at], successor

    def is_in_place(self, old: ast.stmt, new: ast.stmt) -> bool:
        return old.lineno == new.lineno and self._reads_alike(old, new)

    def _reads_alike(self, old: ast.stmt, new: ast.stmt) -> bool:
        return old.col_offset == new.col_offset and _lines(self._old_lines, old) == _lines(self._new_lines, new)

    def _differences(self, old: ast.stmt, new: ast.stmt) -> list[_Graft] | None:
        """Return the bodies in which two statements differ, or None if they differ in more."""
        if not isinstance(old, DEFINITIONS) or not isinstance(new, DEFINITIONS):
            return [] if _is_same(old, new) else None
        if self._reads_alike(old, new):
            return []
        if type(old) is not type(new) or not _is_same(_head(old), _head(new)):
            return None
        if isinstance(old, ast.ClassDef) and len(old.body) == len(new.body):
            members = [self._differences(*pair) for pair in zip(old.body, new.body, strict=True)]
            return None if None in members else [graft for grafts in members for graft in grafts or ()]
        if _is_same(old.body, new.body):
            return []
        if isinstance(old, ast.FunctionDef) and isinstance(new, ast.FunctionDef) and old not in self._pinned:
            return [(old, new)] if old.name != "__init__" and self._traits(old) == self._traits(new) else None
        return None

    def _traits(self, function: ast.FunctionDef) -> tuple[object, ...]:
        """Return all that is concluded from a body without running it."""
        changes = Changes(function)
        return (
            is_generator(function),
            is_stub(function),
            changes.assigned,
            changes.assigned & changes.updated,
            changes.mutated,
            changes.called & self._functions,
            {name: ast.dump(hint) for name, hint in changes.declared.items()},
        )


def _identity(statement: ast.stmt) -> str:
    return statement.name if isinstance(statement, DEFINITIONS) else ast.dump(statement)


def _lines(lines: Sequence[bytes], statement: ast.stmt) -> Sequence[bytes]:
    """A decorator may start with a bracket, on an earlier line than its expression. No node stands there."""
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return lines[first - 1 : statement.end_lineno]


def _head(definition: ast.AST) -> list[object]:
    return [value for field, value in ast.iter_fields(definition) if field != "body"]


def _is_same(old: object, new: object) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, ast.AST):
        return all(_is_same(getattr(old, field, None), getattr(new, field, None)) for field in old._fields)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old == new


def _move(statement: ast.stmt, successor: ast.stmt) -> bool:
    """Give each node the place of its like, and return whether any starts elsewhere or ends elsewhere by itself."""
    has_moved = False
    pairs: list[tuple[ast.AST, ast.AST]] = [(statement, successor)]
    for old, new in pairs:
        if old is not new:
            if old._attributes:
                for field in _POSITION:
                    if (value := getattr(new, field)) != getattr(old, field):
                        has_moved |= not (field.startswith("end") and isinstance(old, DEFINITIONS))
                        setattr(old, field, value)
            pairs += zip(ast.iter_child_nodes(old), ast.iter_child_nodes(new), strict=True)
    return has_moved


def _bound_by(statements: Iterable[ast.stmt]) -> set[str]:
    return {name for statement, _ in scope_statements(statements) for name in bound_names(statement)}


def _treated_otherwise(module: Module, draft: Module) -> set[str]:
    """Return the names that some line changes in one version only."""
    return (
        (module.changed_names ^ draft.changed_names)
        | (module.changed_in_functions ^ draft.changed_in_functions)
        | (module.declared_global ^ draft.declared_global)
    )


def _drop_dependents(kept: dict[ast.stmt, ast.stmt], stale: set[str], asked: set[str]) -> None:
    """Give up the statements that bind or mention a stale name, which makes their own names stale.

    A global that was never looked up has had no effect. Most are a script's, and functions have locals of those names.
    """
    if stale.isdisjoint(asked):
        return
    names = {statement: (_bound_by([statement]), mentioned_names(statement)) for statement in kept}
    while dependents := [each for each in kept if any(stale & asked & part for part in names[each])]:
        for statement in dependents:
            stale |= names[statement][0]
            del kept[statement]


def mentioned_names(tree: ast.AST) -> set[str]:
    """Return the names that code may read. A string may be an annotation, so its words count."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if type(node) is ast.Name and type(node.ctx) is not ast.Store:
            names.add(node.id)
        elif type(node) is ast.AugAssign and type(node.target) is ast.Name:
            names.add(node.target.id)
        elif type(node) is ast.Constant and isinstance(node.value, str):
            names.update(re.findall(r"\w+", node.value))
    return names
