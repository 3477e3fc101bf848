"""The checker's entry point."""

from __future__ import annotations

import os
from collections.abc import Callable

from shapegrad.checker.modules import Loader
from shapegrad.checker.report import Report
from shapegrad.checker.sources import read_bytes


class Project:
    """Checks files one at a time, and keeps the modules that it parsed."""

    def __init__(
        self,
        find_module: Callable[[str], str | None],
        read_source: Callable[[str], bytes | str] = read_bytes,
        *,
        raise_faults: bool = False,
        read_all: bool = False,
    ) -> None:
        self.find_module = find_module
        self.read_source = read_source
        self.raise_faults = raise_faults or os.environ.get("SHAPEGRAD_RAISE_FAULTS") == "1"
        self.read_all = read_all
        """Whether to interpret even a file that does not lead to shapegrad."""
        self._loader = Loader(find_module, read_source)

    def check(self, path: str, module_name: str) -> Report:
        """Return the verdict on the file at `path`, whose dotted name serves its relative imports.

        Raises `OSError` if the file cannot be read, and `SyntaxError` if it leads to shapegrad but cannot be parsed.
        """
        module = self._loader.open(path, module_name)
        imported, uses_shapegrad = self._loader.reach(module)
        report = Report()
        report.modules_read = {each.name: each.path for each in imported}
        report.modules_missing = self._loader.missing([module, *imported])
        if uses_shapegrad or self.read_all:
            from shapegrad.checker import verdict  # Most files of most projects need no interpreter.

            verdict.fill(report, module, raise_faults=self.raise_faults)
        return report

    def parse(self, path: str, module_name: str) -> None:
        """Raise `SyntaxError` if Python could not parse the file, whether or not it leads to shapegrad."""
        self._loader.open(path, module_name).tree  # noqa: B018

    def refresh(self) -> None:
        """Forget every file that was read, but shapegrad's own."""
        self._loader = Loader(self.find_module, self.read_source)
