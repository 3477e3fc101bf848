"""One version of a file, and the three ways to name a place in it: the editor's, the checker's, and an offset."""

from __future__ import annotations

import ast
import bisect
import difflib
import functools
import operator
import re
import warnings
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from lsprotocol import types

from shapegrad.checker import Location
from shapegrad.checker.columns import characters

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
"""Python and editors agree on these line ends. `str.splitlines` knows more."""
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Span(NamedTuple):
    """From one offset to another, in characters."""

    start: int
    end: int


class Text:
    """`encoding` is that in whose units the editor counts columns."""

    def __init__(self, source: str, encoding: str) -> None:
        self.source = source if source.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", source)
        self.encoding = encoding
        self._codec, self._unit = _CODECS[encoding]

    @functools.cached_property
    def code(self) -> str:
        """The source as Python takes it. A form feed means nothing, and keeps the place of a byte order mark."""
        return f"\f{self.source[1:]}" if self.source.startswith("\ufeff") else self.source

    @functools.cached_property
    def lines(self) -> list[str]:
        lines = _LINE.findall(self.source)
        return lines if self.source.endswith(("\r", "\n")) or not self.source else lines[:-1]

    @functools.cached_property
    def starts(self) -> list[int]:
        """The offset of each line, and of the end."""
        return [*accumulate(map(len, self.lines), initial=0)]

    @functools.cached_property
    def tree(self) -> ast.Module | None:
        """None while the text is half-typed."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self.lines):
            return len(self.source)
        before = self.lines[position.line].rstrip("\r\n").encode(self._codec)[: position.character * self._unit]
        return self.starts[position.line] + len(before.decode(self._codec, errors="ignore"))

    def between(self, edited: types.Range) -> Span:
        return Span(*sorted((self.offset(edited.start), self.offset(edited.end))))

    def position(self, offset: int) -> types.Position:
        line = min(bisect.bisect_right(self.starts, offset), len(self.lines)) - 1
        return types.Position(line, len(self.source[self.starts[line] : offset].encode(self._codec)) // self._unit)

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.start), self.position(span.end))

    def span(self, at: Location | ast.expr | ast.stmt | ast.arg | ast.alias) -> Span:
        if isinstance(at, Location):
            return Span(self._at(at.line, at.column), self._at(at.end_line, at.end_column))
        return Span(self._at(at.lineno, at.col_offset), self._at(at.end_lineno or 0, at.end_col_offset or 0))

    def of(self, node: ast.expr) -> str:
        return self.source[slice(*self.span(node))]

    def _at(self, line: int, column: int) -> int:
        index = min(max(line, 1), len(self.lines)) - 1
        start, end = self.starts[index : index + 2]
        return min(start + characters(self.code[start:end], column), end)

    def replaced(self, span: Span, text: str) -> Text:
        return Text(self.source[: span.start] + text + self.source[span.end :], self.encoding)


class Drift:
    """Where the characters of one text stand in another."""

    def __init__(self, old: Text, new: Text) -> None:
        self._runs: list[tuple[int, int, int]] = []
        """What both have: its start in the old and in the new, and its length."""
        if old.source == new.source:
            self._runs.append((0, 0, len(old.source)))
            return
        first = _shared(old.lines, new.lines)
        last = _shared(old.lines[first:][::-1], new.lines[first:][::-1])
        middle, other = (text.lines[first : len(text.lines) - last] for text in (old, new))
        matches = difflib.SequenceMatcher(None, middle, other).get_matching_blocks()[:-1]
        blocks = [(first + i, first + j, n) for i, j, n in matches]
        here = there = 0
        for i, j, n in (0, 0, first), *blocks, (len(old.lines) - last, len(new.lines) - last, last):
            # Lines that differ may still start or end alike.
            was, now = old.source[here : old.starts[i]], new.source[there : new.starts[j]]
            head = _shared(was, now)
            tail = _shared(was[head:][::-1], now[head:][::-1])
            length = old.starts[i + n] - old.starts[i]
            self._runs += [(here, there, head), (old.starts[i] - tail, new.starts[j] - tail, tail + length)]
            here, there = old.starts[i + n], new.starts[j + n]

    def span(self, span: Span) -> Span | None:
        """Return the new place of some characters, if they are all still there, in one piece."""
        for old, new, length in self._runs:
            if old <= span.start and span.end <= old + length:
                return Span(span.start - old + new, span.end - old + new)
        return None


def _shared(left: Sequence[str], right: Sequence[str]) -> int:
    """Return the length of the start that both have."""
    return sum(takewhile(bool, map(operator.eq, left, right)))
