"""`shapegrad shapes`: the source, with each line's shapes and each function's verdict beside it."""

from __future__ import annotations

import sys
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from shapegrad.checker.frontend.sources import read_text
from shapegrad.checker.report import CALL
from shapegrad.cli.check import print_message, worded
from shapegrad.cli.files import Checker
from shapegrad.cli.terminal import inert, paint

_COLOURS = {"proved": "success", "unchecked": "code", "error": "error"}
_WIDEST_MARGIN = 88
"""Shapes line up after the longest line that has any, but one very long line does not push them all off the screen."""


def shapes(path: str, calls: Sequence[str]) -> int:
    report, errors, verdicts, notebook = checked = Checker([path], calls).check(path)
    if checked.exit_code == 2 and notebook is None:
        print_message(errors[0], None, columns=False, file=sys.stderr)
        return 2

    remarks: defaultdict[int, list[str]] = defaultdict(list)
    for verdict in verdicts:
        requires = (
            f"; requires {'; '.join(verdict.requires)}" if verdict.requires and verdict.status == "proved" else ""
        )
        cause = f" ({verdict.cause})" if verdict.cause else ""
        name = f"{verdict.name}: " * (verdict.name == CALL)
        remarks[verdict.location.line].append(
            paint(inert(worded(f"{name}{verdict.status}{requires}{cause}", notebook)), _COLOURS[verdict.status])
        )
    for line, name, shape, _ in report.shapes:
        remarks[line].append(f"{inert(name)}: {paint(inert(shape), 'code' if shape == '?' else 'shape')}")
    for error in errors:
        remarks[error.location.line].append(paint(inert(f"error: {worded(error.message, notebook)}"), "error"))

    typed = notebook.lines if notebook else read_text(path).removesuffix("\n").split("\n")
    lines = [inert(line.expandtabs(4).rstrip()) for line in typed]
    widths = [_width(line) for number, line in enumerate(lines, 1) if number in remarks]
    margin = max((width for width in widths if width <= _WIDEST_MARGIN), default=0)
    for number, text in enumerate(lines, 1):
        beside = f"{' ' * (margin - _width(text))}  # {', '.join(remarks[number])}" if number in remarks else ""
        cell, line = notebook.place(number) if notebook else (0, number)
        if cell and line == 1:
            print(paint(f"cell {cell}", "note"))
        print(f"{paint(f'{line:>{len(str(len(lines)))}}', 'dim')}  {text}{beside}".rstrip())
    return checked.exit_code


def _width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(bool(unicodedata.combining(letter)) for letter in text)
