"""Modules, found and parsed when a name of theirs is first needed."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from shapegrad.checker.sources import read_bytes, search_path
from shapegrad.checker.survey import MUTATORS, Changes, bound_names, changed_names, scope_statements

if TYPE_CHECKING:
    from shapegrad.checker.path import Frame
    from shapegrad.checker.values.kinds import Value
    from shapegrad.checker.values.objects import Class

_find_in_library = search_path([os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))])

_READ = re.compile(r"shapegrad(\._api|\._methods|\.core\.picked|\.(ops|nn|linalg|fft|random|einops|special)\b.*)?")
_MODELLED = frozenset(
    {"shapegrad.nn.module", "shapegrad.nn.parameter", "shapegrad.nn.init", "shapegrad.nn.utils.parameters"}
)
_FOREIGN = sys.stdlib_module_names - {"this", "test"} | {
    *("numpy", "scipy", "torch", "jax", "jaxtyping", "beartype", "typeguard", "einops", "typing_extensions"),
    *("matplotlib", "pandas", "sklearn", "transformers", "tqdm", "pytest", "hypothesis", "mypy", "pydantic", "attrs"),
}
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+([.\w\x80-\xff]+)[ \t]+)?import[ \t]+(\([^)]*|[^\r\n#;]*)", re.MULTILINE)
_CHANGE = re.compile(rb"self\.\w+[^(\n]*=|self\.\w+\S*\.(" + "|".join(MUTATORS).encode() + rb")\b|\bdel |\bfor self")
"""Matches in every method that may change `self`, which spares walking the others."""
_MAX_SCANNED = 200


class Namespace:
    """The names of a module or of a class body. A name is evaluated when it is first read, and by itself."""

    def __init__(self, module: Module, body: Iterable[ast.stmt], closure: Frame | None = None) -> None:
        self.module = module
        self.closure = closure
        self.owner: Class | None = None
        self.values: dict[str, Value] = {}
        self.in_progress: set[str] = set()
        self.in_loops: set[str] = set()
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
        return self._bindings.get(name, [])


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
    start = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)

    def __init__(self, loader: Loader, name: str, path: str, source: bytes | str, *, is_library: bool) -> None:
        self.loader = loader
        self.name = name
        self.path = path
        self.source = source
        self.text = source.encode(errors="replace") if isinstance(source, str) else source
        self.is_library = is_library
        self.is_installed = "-packages" in path
        self._changes: dict[ast.AST, Changes] = {}
        is_package = not path or os.path.splitext(os.path.basename(path))[0] == "__init__"
        self.package = name if is_package else name.rpartition(".")[0]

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
    def changed_names(self) -> set[str]:
        return changed_names(self.tree)

    @functools.cached_property
    def attributes_set_from_outside(self) -> set[str]:
        """The attributes that some line assigns to on an object other than `self`."""
        found = re.findall(rb"(?<!\bself)\.(\w+) *(?:[-+*/]?=)(?!=)", self.text)
        return {name.decode() for name in found}

    def is_assigned(self, cls: str, name: str) -> bool:
        """Tell whether some line assigns to a class's attribute."""
        pattern = rf"\b(?:{cls}|cls)\.{name} *[-+*/]*=(?!=)".encode()
        return name in self.attributes_set_from_outside and re.search(pattern, self.text) is not None

    def changes_in(self, method: ast.stmt) -> Changes:
        if method not in self._changes:
            source = b"\n".join(self._lines[method.lineno - 1 : method.end_lineno])
            self._changes[method] = Changes(method if _CHANGE.search(source) else None)
        return self._changes[method]

    def lines_with(self, word: bytes) -> list[int]:
        return [number for number, line in enumerate(self._lines, 1) if word in line]

    @functools.cached_property
    def _lines(self) -> list[bytes]:
        return self.text.splitlines()

    def absolute(self, name: str, level: int) -> str:
        """Return the dotted name that an import in this module means."""
        if not level:
            return name
        parts = self.package.split(".") if self.package else []
        return ".".join(filter(None, [*parts[: max(len(parts) - level + 1, 0)], name]))

    @functools.cached_property
    def imported(self) -> list[str]:
        """The modules that this one may import, found without parsing it."""
        names: list[str] = []
        for source, listed in _IMPORT.findall(self.text.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")):
            words = re.findall(r"(?:^|[,(])\s*([\w.]+)", listed.decode(errors="replace"))
            if source:
                written = source.decode(errors="replace")
                base = self.absolute(written.lstrip("."), len(written) - len(written.lstrip(".")))
                words = [base, *[f"{base}.{word}".lstrip(".") for word in words]]
            names += filter(None, words)
        return names


class Loader:
    """Finds modules by name. shapegrad's own never change, so all loaders share them."""

    _library: dict[str, Module | None] = {}  # noqa: RUF012

    def __init__(self, find_module: Callable[[str], str | None], read_source: Callable[[str], bytes | str]) -> None:
        self._find_module = find_module
        self._read_source = read_source
        self._modules: dict[str, Module | None] = {}
        self._knows_us: dict[str, bool] = {}

    def open(self, path: str, name: str) -> Module:
        """Return the module at `path`, read as the user's code even if it is ours."""
        known = self._modules.get(name)
        if known is not None and known.path == path:
            return known
        module = Module(self, name, path, self._read_source(path), is_library=False)
        if known is None and not is_ours(name):
            self._modules[name] = module
        return module

    def find(self, name: str) -> Module | None:
        """Return a module whose source is to be read, or None."""
        if is_ours(name):
            if name not in self._library:
                path = _find_in_library(name) if is_read(name) else None
                self._library[name] = Module(self, name, path, read_bytes(path), is_library=True) if path else None
            return self._library[name]
        if name not in self._modules:
            self._modules[name] = self._load(name)
        return self._modules[name]

    def _load(self, name: str) -> Module | None:
        path = None if name.partition(".")[0] in _FOREIGN else self._find_module(name)
        try:
            return Module(self, name, path, self._read_source(path), is_library=False) if path else None
        except OSError:
            return None

    def follow(self, name: str, importer: Module) -> Module | None:
        """Return a module whose code is worth interpreting: not one of an installed package that does not know us."""
        module = self.find(name)
        package = name.partition(".")[0]
        if module is None or module.is_library or not module.is_installed or importer.name.partition(".")[0] == package:
            return module
        for each in (name, package):
            if each not in self._knows_us:
                found = self.find(each)
                self._knows_us[each] = found is not None and self.reach(found)[1]
        return module if self._knows_us[name] or self._knows_us[package] else None

    def missing(self, modules: Iterable[Module]) -> set[str]:
        """Return what `modules` import, and was looked for in vain."""
        names = {name for module in modules for name in module.imported if name.partition(".")[0] not in _FOREIGN}
        return {name for name in names if name in self._modules and self._modules[name] is None}

    def reach(self, module: Module) -> tuple[list[Module], bool]:
        """Return the modules that `module` imports, directly or not, and whether any of them mentions shapegrad."""
        seen, queue = {module.name}, [module]
        for each in queue:
            installed = each.is_installed and (each is not module or b"shapegrad" not in each.text)
            for name in each.imported:
                # An installed package that does not know us is followed only within itself, and only so far.
                foreign = installed and b"shapegrad" not in each.text
                if foreign and (len(queue) > _MAX_SCANNED or name.partition(".")[0] != each.name.partition(".")[0]):
                    continue
                for prefix in _prefixes(name):
                    if prefix not in seen and not is_ours(prefix):
                        seen.add(prefix)
                        queue += filter(None, [self.find(prefix)])
        return queue[1:], any(b"shapegrad" in each.text for each in queue)


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def is_ours(name: str) -> bool:
    return name.partition(".")[0] == "shapegrad"


def is_read(name: str) -> bool:
    """Tell whether a module of ours is read from source. The others are modelled, or have no bearing on shapes."""
    return name not in _MODELLED and _READ.fullmatch(name) is not None
