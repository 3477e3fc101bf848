"""Columns as people count them. `ast` counts UTF-8 bytes, and so does a `Location`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from shapegrad.checker.report import Diagnostic, Location, Note

_Finding = TypeVar("_Finding", Diagnostic, Note)


def characters(line: str, column: int) -> int:
    """Return how many characters the first `column` bytes of a line hold."""
    return column if line.isascii() else len(line.encode(errors="replace")[:column].decode(errors="ignore"))


class Columns:
    """Recounts the columns of findings in characters. `read_text` gives a file's source, with plain line ends."""

    def __init__(self, read_text: Callable[[str], str]) -> None:
        self._read_text = read_text
        self._lines: dict[str, list[str]] = {}

    def __call__(self, finding: _Finding) -> _Finding:
        if isinstance(finding, Diagnostic):
            finding = finding._replace(notes=tuple(map(self, finding.notes)))
        path, line, column, end_line, end_column = finding.location
        return finding._replace(
            location=Location(
                path, line, self._count(path, line, column), end_line, self._count(path, end_line, end_column)
            )
        )

    def _count(self, path: str, line: int, column: int) -> int:
        if path not in self._lines:
            try:
                self._lines[path] = self._read_text(path).split("\n")
            except (OSError, SyntaxError):  # It has changed since it was checked.
                self._lines[path] = []
        return characters(self._lines[path][line - 1], column) if 0 < line <= len(self._lines[path]) else column
