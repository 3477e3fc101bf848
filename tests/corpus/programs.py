"""The corpus as programs that can be run and checked. A program is a file or a package under `models/`."""

import ast
import importlib
import runpy
import sys
import warnings
from pathlib import Path

import shapegrad as sg
from shapegrad.checker import Project, search_path

MODELS = Path(__file__).parent / "models"
IDIOMS = sorted((MODELS.parent / "idioms").glob("*.py"))
"""Correct code that is easy to raise a false alarm on."""
MAIN = 'if __name__ == "__main__":'
NAMES = sorted(path.stem for path in MODELS.iterdir() if path.suffix == ".py" or (path / "__main__.py").exists())


def read(name):
    """Return a program's sources by relative path."""
    paths = sorted((MODELS / name).glob("*.py")) or [MODELS / f"{name}.py"]
    return {path.relative_to(MODELS).as_posix(): path.read_text() for path in paths}


def without_main(sources):
    """Return the sources without the block that runs them, so that no concrete size helps the checker."""
    return {path: source.partition(MAIN)[0] for path, source in sources.items()}


def guarded(sources):
    """Return the sources with a guard on every function, so that running them tests each annotation."""
    guard = ast.parse("__import__('shapegrad').checked", mode="eval").body
    trees = {path: ast.parse(source) for path, source in sources.items()}
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef):
            node.decorator_list.append(guard)
        elif isinstance(node, ast.ClassDef) and node.decorator_list:  # a dataclass, whose fields are guarded
            node.decorator_list.insert(0, guard)
    return {path: ast.unparse(tree) for path, tree in trees.items()}


class Workbench:
    """A folder in which versions of programs are run and checked."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.project = Project(search_path([str(folder), *sys.path]), raise_faults=True)

    def run(self, name, sources):
        self._write(sources)
        importlib.invalidate_caches()
        sys.path.insert(0, str(self.folder))
        # Bytecode is matched to its source by size and second, which two mutants may share.
        wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            sg.manual_seed(0)
            with warnings.catch_warnings(action="ignore"):
                runpy.run_module(name, run_name="__main__", alter_sys=True)
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(str(self.folder))
            for module in [module for module in sys.modules if module.partition(".")[0] == name]:
                del sys.modules[module]

    def check(self, sources):
        """Return a report for each file."""
        self._write(sources)
        self.project.refresh()
        modules = {path: path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in sources}
        return [self.project.check(str(self.folder / path), module) for path, module in modules.items()]

    def errors(self, sources):
        return [error for report in self.check(sources) for error in report.errors]

    def _write(self, sources):
        for path, source in sources.items():
            (self.folder / path).parent.mkdir(exist_ok=True)
            (self.folder / path).write_text(source)
