"""Finding the module that an import means. A file is one module, by whatever name it is reached."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable, Container, Iterable
from typing import ClassVar

from shapegrad.checker.frontend.modules import Module, is_in_dialect
from shapegrad.checker.frontend.revision import Revision, revise
from shapegrad.checker.frontend.sources import read_bytes, search_path

_find_in_library = search_path([os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))])
_READ = re.compile(
    r"shapegrad(\._api|\._methods|\.core\.picked|\.(ops|nn|linalg|fft|random|einops|special|distributions)\b.*)?"
)
_STUBBED_IN_DIALECT = """
    _calls _gradients _tensor accelerator amp autograd backends compiler cuda distributed mps multiprocessing nn._module
    nn.init nn.modules.lazy nn.parameter onnx optim profiler random serialization utils.data utils.tensorboard
""".split()
_READ_IN_DIALECT = re.compile(rf"shapegrad\.torch(?!\.({'|'.join(map(re.escape, _STUBBED_IN_DIALECT))})\b).*")
_SUBMODULES = re.compile(rb'^_SUBMODULES = \(?\s*"+([^"]*)', re.MULTILINE)
_STUBBED = frozenset(
    {"shapegrad.nn.module", "shapegrad.nn.parameter", "shapegrad.nn.init", "shapegrad.nn.utils.parameters"}
)
_FOREIGN = sys.stdlib_module_names - {"this", "test"} | {
    *("numpy", "scipy", "torch", "jax", "jaxtyping", "beartype", "typeguard", "einops", "typing_extensions"),
    *("matplotlib", "pandas", "sklearn", "transformers", "tqdm", "pytest", "hypothesis", "mypy", "pydantic", "attrs"),
    *("PIL", "cv2", "plotly", "wandb", "rich", "IPython", "onnx", "safetensors", "sympy", "yaml", "huggingface_hub"),
}
"""These are never read."""
_MAX_SCANNED = 40
"""An installed package that shows no clue of shapes within so many of its modules has none."""


class Loader:
    """With `looks_beside`, an absolute import is first sought where the importer's own name counts from."""

    _library: ClassVar[dict[str, Module | None]] = {}
    """shapegrad's own modules never change, so all loaders share them."""

    def __init__(
        self,
        find_module: Callable[[str], str | None],
        read_source: Callable[[str], bytes | str],
        *,
        looks_beside: bool,
        reads_torch: bool,
    ) -> None:
        self._find_module = find_module
        self._read_source = read_source
        self._looks_beside = looks_beside
        self.reads_torch = reads_torch
        self._by_path: dict[str, Module | None] = {}
        self._paths: dict[tuple[str, str], str | None] = {}
        self._imports: dict[Module, tuple[list[Module], set[str]]] = {}
        self._knows_us: dict[Module, bool] = {}
        self._readers: dict[Module, set[Module]] = {}
        """For each module, those whose code has led the interpreter to it."""
        self.consulted: dict[str, str] = {}
        """The path of each installed module that was read although it knows nothing of shapes."""

    def open(self, path: str, name: str) -> Module:
        """Return the module at `path`, read as the user's code even if it is ours."""
        known = self._by_path.get(os.path.abspath(path))
        return known or self._add(path, name, self._read_source(path))

    def _add(self, path: str, name: str, source: bytes | str) -> Module:
        module = self._by_path[os.path.abspath(path)] = Module(self, name, path, source, is_library=False)
        return module

    def _at(self, path: str | None, name: str) -> Module | None:
        if path is None:
            return None
        if os.path.abspath(path) not in self._by_path:
            source = self._source(path)
            self._by_path[os.path.abspath(path)] = None if source is None else self._add(path, name, source)
        return self._by_path[os.path.abspath(path)]

    def _source(self, path: str) -> bytes | str | None:
        try:
            return self._read_source(path)
        except FileNotFoundError:
            return b"" if os.path.basename(path) == "__init__.py" else None  # A package needs none.
        except OSError:
            return None

    def update(self, pinned: Container[ast.AST]) -> Revision | None:
        """Catch up with the files. Return None if so much has changed that nothing may be kept."""
        if any(self._search(folder, name) != path for (folder, name), path in self._paths.items()):
            return None
        revision, edited = Revision(), {}
        for path, module in self._by_path.items():
            if (source := self._source(path)) != (module and module.source):
                if module is None or module.is_installed:
                    return None
                edited[module] = source
        pending = [*edited]
        for module in pending:
            readers = self._readers.get(module, set()) - revision.forgotten
            revision.forgotten |= readers
            pending += readers
        for module, source in edited.items():
            if module not in revision.forgotten and not self._revise(module, source, pinned, revision):
                revision.forgotten.add(module)
        if revision.forgotten:
            self._forget(revision.forgotten)
        for module in edited:
            self._imports.pop(module, None)
        return revision

    def _revise(self, module: Module, source: bytes | str | None, pinned: Container[ast.AST], into: Revision) -> bool:
        if source is None:
            return False
        draft = Module(self, module.name, module.path, source, is_library=False)
        try:
            return revise(module, draft, pinned, into)
        except (SyntaxError, RecursionError):
            return False

    def _forget(self, modules: set[Module]) -> None:
        """Have these read anew. No other may have led to them."""
        self._by_path = {path: each for path, each in self._by_path.items() if each not in modules}
        self._readers = {each: readers - modules for each, readers in self._readers.items() if each not in modules}
        self._imports, self._knows_us = {}, {}

    def _search(self, folder: str, name: str) -> str | None:
        """Without a folder, search everywhere."""
        return (search_path([folder])(name) if name else None) if folder else self._find_module(name)

    def find(self, name: str, importer: Module | None = None, level: int = 0) -> Module | None:
        """Return the module that an import in `importer` means, if it has source that may be read."""
        if level and importer is not None:
            folder = os.path.normpath(os.path.join(importer.path, *[os.pardir] * level))
            absolute = importer.absolute(name, level)
            return self.find(absolute) if is_ours(absolute) else self._at(self._within(folder, name), absolute)
        if is_ours(name := self.meant_by(name)):
            if name not in self._library:
                self._library[name] = self._of_library(name)
            return self._library[name]
        if name.partition(".")[0] in _FOREIGN:
            return None
        is_local = self._looks_beside and importer is not None and not importer.is_installed
        beside = self._within(importer.root, name, bare=False) if importer is not None and is_local else None
        if beside is None and ("", name) not in self._paths:
            self._paths["", name] = self._search("", name)
        return self._at(beside or self._paths["", name], name)

    def meant_by(self, name: str) -> str:
        """Return the name of the module that an absolute import is read as."""
        return f"shapegrad.{name}" if self.reads_torch and name.partition(".")[0] == "torch" else name

    def _of_library(self, name: str) -> Module | None:
        is_read = _READ_IN_DIALECT.fullmatch(name) or (_READ.fullmatch(name) and name not in _STUBBED)
        if is_read and (path := _find_in_library(name)):
            return Module(self, name, path, read_bytes(path), is_library=True)
        # A namespace of the dialect also goes by the names of PyTorch's modules within it.
        outer, _, last = name.rpartition(".")
        parent = self.find(outer) if is_read and is_in_dialect(outer) else None
        listed = parent and _SUBMODULES.search(parent.text)
        return parent if listed and last.encode() in re.split(rb"[\s.]+", listed[1]) else None

    def _within(self, folder: str, name: str, *, bare: bool = True) -> str | None:
        if (folder, name) not in self._paths:
            self._paths[folder, name] = self._search(folder, name)
        if self._paths[folder, name] or not bare:
            return self._paths[folder, name]
        inner = os.path.join(folder, *name.split("."))
        return os.path.join(inner, "__init__.py") if os.path.isdir(inner) else None

    def submodule(self, package: Module, name: str) -> Module | None:
        if package.is_library or not package.is_package:
            return self.follow(f"{package.name}.{name}", package)
        return self._worth_reading(self.find(name, package, 1), package)

    def follow(self, name: str, importer: Module, level: int = 0) -> Module | None:
        """Return a module whose code is worth interpreting: not one of an installed package that does not know us."""
        return self._worth_reading(self.find(name, importer, level), importer)

    def _worth_reading(self, module: Module | None, importer: Module) -> Module | None:
        if module is None or module.is_library:
            return module
        self._readers.setdefault(module, set()).add(importer)
        if not module.is_installed:
            return module
        top = module.name.partition(".")[0]
        if importer.name.partition(".")[0] == top:
            return self._consulted(module) if importer.name in self.consulted else module
        return module if any(each is not None and self._has_clue(each) for each in (module, self.find(top))) else None

    def _has_clue(self, module: Module) -> bool:
        if module not in self._knows_us:
            self._knows_us[module] = self.reach(module)[1]
        return self._knows_us[module]

    def consult(self, name: str) -> Module | None:
        """Return any module that has source."""
        module = self.find(name)
        return module and self._consulted(module)

    def _consulted(self, module: Module) -> Module:
        self.consulted[module.name] = module.path
        return module

    def missing(self, modules: Iterable[Module]) -> set[str]:
        """Return what `modules` import, and was looked for in vain."""
        return {name for module in modules if not module.is_installed for name in self._imported(module)[1]}

    def reach(self, module: Module) -> tuple[list[Module], bool]:
        """Return the modules that `module` imports, directly or not, and whether any of them has a clue of shapes."""
        seen, queue, scanned = {module}, [module], 0
        for each in queue:
            # An installed package that does not know us is followed only within itself, and only so far.
            is_foreign = each.is_installed and not each.has_clue
            scanned += is_foreign
            for other in self._imported(each)[0] if not is_foreign or scanned <= _MAX_SCANNED else ():
                if other not in seen and not (
                    is_foreign and other.name.partition(".")[0] != each.name.partition(".")[0]
                ):
                    seen.add(other)
                    queue.append(other)
        return queue[1:], any(each.has_clue for each in queue)

    def _imported(self, module: Module) -> tuple[list[Module], set[str]]:
        """Return the modules that one imports itself, and the names that lead to none."""
        if module not in self._imports:
            found: dict[Module, None] = {}
            missing = set()
            for level, dotted in module.imported:
                parts = dotted.split(".")
                if not level and (parts[0] in _FOREIGN or is_ours(dotted)):
                    continue
                for name in [".".join(parts[:count]) for count in range(not level, len(parts) + 1)]:
                    if (other := self.find(name, module, level)) is None:
                        missing.add(module.absolute(name, level))
                    elif not other.is_library:
                        found[other] = None
            self._imports[module] = list(found), missing
        return self._imports[module]


def is_stubbed(name: str) -> bool:
    """Tell whether a name lies in a part of the dialect that has stubs in place of its source."""
    return is_in_dialect(name) and not _READ_IN_DIALECT.fullmatch(name)


def is_ours(name: str) -> bool:
    return name.partition(".")[0] == "shapegrad"
