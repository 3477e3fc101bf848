"""The checker's entry point."""

from collections.abc import Callable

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
    ) -> None:
        self.find_module = find_module
        self.read_source = read_source
        self.raise_faults = raise_faults

    def check(self, path: str, module_name: str) -> Report:
        """Return the verdict on the file at `path`, whose dotted name serves its relative imports."""
        return Report()

    def refresh(self) -> None:
        """Forget every file that was read, but shapegrad's own."""
