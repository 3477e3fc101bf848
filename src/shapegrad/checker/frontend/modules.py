"""Modules, found and parsed when a name of theirs is first needed."""

from __future__ import annotations

import ast
import functools
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from shapegrad.checker.frontend.sources import is_installed, locate
from shapegrad.checker.frontend.survey import (
    DEFINITIONS,
    Changes,
    all_statements,
    bound_names,
    changed_names,
    scope_statements,
    stored_in,
)

if TYPE_CHECKING:
    from shapegrad.checker.frontend.loader import Loader
    from shapegrad.checker.interp.path import Frame
    from shapegrad.checker.values.kinds import Value
    from shapegrad.checker.values.objects import Class, TypeVariable

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+([.\w\x80-\xff]+)[ \t]+)?import[ \t]+(\([^)]*|[^\r\n#;]*)", re.MULTILINE)
_CLUES = (b"shapegrad", b"jaxtyping")
"""A file is interpreted only if it, or a module that it imports, has one of these words or imports PyTorch."""


def is_in_dialect(name: str) -> bool:
    return f"{name}.".startswith("shapegrad.torch.")


class Namespace:
    """The names of a module or of a class body. A name is evaluated when it is first read, and by itself."""

    def __init__(self, module: Module, body: Iterable[ast.stmt], closure: Frame | None = None) -> None:
        self.module = module
        self.closure = closure
        self.owner: Class | None = None
        self.values: dict[str, Value] = {}
        self.hints: dict[ast.stmt, Value] = {}
        self.type_parameters: dict[str, TypeVariable] = {}
        self.in_progress: set[str] = set()
        self.in_loops: set[str] = set()
        self.asked: set[str] = set()
        """The names that were looked up, whether or not they are bound."""
        self.undecorated: dict[ast.stmt, Value] = {}
        """The classes that their names do not lead to."""
        self._bindings: dict[str, list[ast.stmt]] = {}
        self._index(body)

    def _index(self, body: Iterable[ast.stmt]) -> None:
        for statement, in_loop in scope_statements(body):
            for name in bound_names(statement):
                self._bindings.setdefault(name, []).append(statement)
                if in_loop:
                    self.in_loops.add(name)

    def bindings(self, name: str) -> list[ast.stmt]:
        """Return the statements that bind `name`, in order. Those that import `*` stand under `"*"`."""
        self.asked.add(name)
        return self._bindings.get(name, [])

    def rebind(self, body: Sequence[ast.stmt], stale: set[str]) -> None:
        """Stand for an edited body, in which only the `stale` names may mean something else."""
        self._bindings, self.in_loops = {}, set()
        self._index(body)
        self.asked -= stale
        self.values = {name: value for name, value in self.values.items() if name not in stale}
        self.undecorated = {each: self.undecorated[each] for each in body if each in self.undecorated}


class _LibraryNamespace(Namespace):
    """Parses only the statements that may bind a name. Our own source is formatted, so each starts in column 0."""

    _STATEMENT = re.compile(r"^(?:@.*\n(?:[ )].*\n|@.*\n)*)?(?!else|elif|except|finally)\w", re.MULTILINE)
    _HEAD = re.compile(r"(?:def |class )(\w+)|(\w+)(?: =|: )")

    def __init__(self, module: Module, text: str) -> None:
        super().__init__(module, ())
        text = text[text.find('"""', 3) :] if text.startswith('"""') else text
        starts = list(self._STATEMENT.finditer(text))
        self._named: dict[str, list[str]] = {}
        self._others: list[str] = []
        for start, end in zip(starts, [*[match.start() for match in starts[1:]], len(text)], strict=False):
            head, source = self._HEAD.match(text, start.end() - 1), text[start.start() : end]
            (self._named.setdefault(head[1] or head[2], []) if head else self._others).append(source)

    def bindings(self, name: str) -> list[ast.stmt]:
        sources = self._named.pop(name, [])[-1:]
        # The search for another name may have parsed some of the star imports, but not all.
        if not sources and (name == "*" or name not in self._bindings):
            word = "import *" if name == "*" else name
            sources = [source for source in self._others if word in source]
            self._others = [source for source in self._others if word not in source]
        for source in sources:
            self._index(ast.parse(source).body)
        return super().bindings(name)


class Module:
    def __init__(self, loader: Loader, name: str, path: str, source: bytes | str, *, is_library: bool) -> None:
        self.loader = loader
        self.name = name
        self.path = path
        self.start = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        """Stands for the top level."""
        self.source = source
        self.text = source.encode(errors="replace") if isinstance(source, str) else source
        self.is_library = is_library
        self.is_dialect = is_library and is_in_dialect(name)
        self.is_installed = is_installed(path)
        self._changes: dict[ast.AST, Changes] = {}
        self.is_package = os.path.splitext(os.path.basename(path))[0] == "__init__"
        self.package = name if self.is_package else name.rpartition(".")[0]

    def adopt(self, draft: Module, body: list[ast.stmt], stale: set[str]) -> None:
        """Become `draft`, with the given statements for its own. Keep the values of all names but the `stale`."""
        namespace, start = self.namespace, self.start
        vars(self).clear()
        vars(self).update(vars(draft), namespace=namespace, start=start)
        self.tree.body = body
        self.statements = all_statements(body)
        namespace.rebind(body, stale)

    @functools.cached_property
    def root(self) -> str:
        """The folder from which this module is imported."""
        return locate(self.path)[0]

    @functools.cached_property
    def tree(self) -> ast.Module:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse(self.source, self.path)
            except (ValueError, RecursionError, MemoryError) as error:
                raise SyntaxError(str(error) or "the source is nested too deeply", (self.path, 1, 1, "")) from None

    @functools.cached_property
    def namespace(self) -> Namespace:
        if self.is_library:
            return _LibraryNamespace(self, self.text.decode())
        try:
            return Namespace(self, self.tree.body)
        except SyntaxError:  # It is reported when that file is checked.
            return Namespace(self, ())

    @functools.cached_property
    def statements(self) -> list[ast.stmt]:
        return all_statements(self.tree.body)

    @functools.cached_property
    def changed_names(self) -> set[str]:
        return changed_names(self.tree.body)

    @functools.cached_property
    def changed_in_functions(self) -> set[str]:
        return changed_names([each for each in self.tree.body if isinstance(each, DEFINITIONS)])

    @functools.cached_property
    def declared_global(self) -> set[str]:
        return {name for statement in self.statements if type(statement) is ast.Global for name in statement.names}

    @functools.cached_property
    def attributes_set_from_outside(self) -> dict[str, set[str]]:
        """The attributes that some line assigns to on an object other than its method's, each with those objects."""
        receivers = {
            method.args.args[0].arg
            for cls in self.statements
            if type(cls) is ast.ClassDef
            for method in cls.body
            if type(method) is ast.FunctionDef and method.args.args and not method.decorator_list
        }
        found: dict[str, set[str]] = {}
        for target in (target for statement in self.statements for target in stored_in(statement)):
            if type(target) is ast.Attribute and (owner := getattr(target.value, "id", "")) not in receivers:
                found.setdefault(target.attr, set()).add(owner)
        return found

    def is_assigned(self, cls: str, name: str) -> bool:
        """Tell whether some line assigns to a class's attribute."""
        return not self.attributes_set_from_outside.get(name, set()).isdisjoint((cls, "cls"))

    def changes_in(self, method: ast.FunctionDef) -> Changes:
        if method not in self._changes:
            self._changes[method] = Changes(method)
        return self._changes[method]

    def lines_with(self, word: bytes) -> list[int]:
        return [number for number, line in enumerate(self.text.splitlines(), 1) if word in line]

    @functools.cached_property
    def has_clue(self) -> bool:
        return any(clue in self.text for clue in _CLUES) or (self.speaks_torch and not self.is_installed)

    @functools.cached_property
    def speaks_torch(self) -> bool:
        """Whether it imports PyTorch or the dialect."""
        if self.is_library or b"torch" not in self.text:
            return self.is_dialect
        return any(is_in_dialect(self.loader.meant_by(name)) for level, name in self.imported if not level)

    def absolute(self, name: str, level: int) -> str:
        """Return the dotted name that an import in this module means."""
        if not level:
            return name
        parts = self.package.split(".") if self.package else []
        return ".".join(filter(None, [*parts[: max(len(parts) - level + 1, 0)], name]))

    @functools.cached_property
    def imported(self) -> list[tuple[int, str]]:
        """The modules that this one may import, each with its leading dots. Most modules are never parsed."""
        names: list[tuple[int, str]] = []
        for source, listed in _IMPORT.findall(self.text.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")):
            words = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", listed.decode(errors="replace")))
            written = source.decode(errors="replace")
            base = written.lstrip(".")
            names += [(len(written) - len(base), f"{base}.{word}".strip(".")) for word in words or [""]]
        return names
