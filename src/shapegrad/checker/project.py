"""The checker's entry point."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from shapegrad.checker.cache import Cache
from shapegrad.checker.frontend.loader import Loader
from shapegrad.checker.frontend.modules import Module
from shapegrad.checker.frontend.notebooks import is_notebook
from shapegrad.checker.frontend.sources import read_bytes
from shapegrad.checker.report import Report
from shapegrad.checker.settings import Settings
from shapegrad.shapes.dtypes import assuming

if TYPE_CHECKING:
    from shapegrad.checker.contracts.store import Store


class Project:
    """Checks files one at a time, and keeps the modules that it parsed and the contracts that it inferred."""

    _store: Store | None
    _cache: Cache | None
    _default_float: str
    """What the store and the modules' globals take the default dtype to be."""

    def __init__(
        self,
        find_module: Callable[[str], str | None],
        read_source: Callable[[str], bytes | str] = read_bytes,
        *,
        raise_faults: bool = False,
        read_all: bool = False,
        settings: Settings | None = None,
        cache_folder: str | None = None,
        looks_beside: bool = False,
    ) -> None:
        self.find_module = find_module
        self.read_source = read_source
        self.raise_faults = raise_faults or os.environ.get("SHAPEGRAD_RAISE_FAULTS") == "1"
        self.read_all = read_all
        """Whether to interpret even a file that does not lead to shapegrad."""
        self.settings = settings or Settings()
        self.cache_folder = cache_folder
        """Where verdicts are kept between runs. A report from there has no shapes for its lines."""
        self.looks_beside = looks_beside
        """Whether an import is first sought beside the file that has it."""
        self.refresh()

    def check(self, path: str, module_name: str, calls: Sequence[str] = ()) -> Report:
        """Return the verdict on the file at `path`, whose dotted name serves its relative imports.

        Each of `calls` is an expression, which is followed as if it stood at the file's end.
        Raises `OSError` if the file cannot be read, and `SyntaxError` if it leads to shapegrad but cannot be parsed.
        """
        module = self._loader.open(path, module_name)
        imported, uses_shapegrad = self._loader.reach(module)
        # A program that chooses its default dtype may do so at any time, so only the kind is known.
        default_float = "float" if any(b"set_default_dtype" in each.text for each in (module, *imported)) else "float32"
        if self._store is not None and default_float != self._default_float:
            self.refresh()
            return self.check(path, module_name, calls)
        self._default_float = default_float
        report = Report()
        report.modules_read = _by_name(imported)
        report.modules_missing = self._loader.missing([module, *imported])
        cache = None if calls else self._cache
        is_wanted = uses_shapegrad or self.read_all or calls or is_notebook(path)
        if is_wanted and not (cache and cache.load(path, report)):
            # Most files of most projects need no interpreter.
            from shapegrad.checker import checking
            from shapegrad.checker.contracts.store import Store

            self._store = self._store or Store(self.settings)
            with assuming(default_float):
                checking.fill(report, self._store, module, [*map(parse_call, calls)], raise_faults=self.raise_faults)
            report.modules_read |= self._loader.consulted
            if cache is not None:
                cache.save(path, report, self._loader.consulted)
        return report

    def parse(self, path: str, module_name: str) -> None:
        """Raise `SyntaxError` if Python could not parse the file, whether or not it leads to shapegrad."""
        self._loader.open(path, module_name).tree  # noqa: B018

    def update(self) -> None:
        """Read the files again, and keep all that their changes cannot affect. Earlier reports become invalid."""
        store = self._store
        if store is not None and (revision := self._loader.update(store.pinned)) and store.update(revision):
            self._cache = self._new_cache()
        else:
            self.refresh()

    def refresh(self) -> None:
        """Forget every file that was read, but shapegrad's own."""
        self._loader = Loader(
            self.find_module, self.read_source, looks_beside=self.looks_beside, reads_torch=self.settings.torch
        )
        self._store = None
        self._cache = self._new_cache()

    def _new_cache(self) -> Cache | None:
        return None if self.cache_folder is None else Cache(self.cache_folder, self.settings, self.read_source)


def _by_name(modules: Sequence[Module]) -> dict[str, str]:
    """Two folders may each have a module of one name, and the verdict depends on both."""
    paths: dict[str, str] = {}
    for module in modules:
        paths[module.path if module.name in paths else module.name] = module.path
    return paths


def parse_call(text: str) -> ast.expr:
    """Return an expression whose lines lie before the first of any file, or raise `SyntaxError`."""
    try:
        tree = ast.parse(text.strip(), "<call>", mode="eval")
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply") from None
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = 0  # type: ignore[attr-defined]
    return tree.body
