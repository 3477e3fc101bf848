"""A notebook's cells as one module."""

from __future__ import annotations

import ast
import bisect
import errno
import json
import os
import re
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

from shapegrad.checker.frontend.survey import DEFINITIONS, bound_names, scope_statements

_RUNS_ITS_BODY = ("time", "capture", "prun", "debug")
"""The cell magics whose body is Python, and runs among the notebook's variables."""
_AUTOMAGIC = r"(?:pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|run|matplotlib|load_ext|env|time|timeit) +[^ =]"
_MAGIC = re.compile(rf"(\s*)(?:(%time +)(?=\w)|[%!?]|{_AUTOMAGIC}|[\w.*]+\?\??\s*$|([^=#]+=)\s*[%!])")
_REBINDING = re.compile(r"\s*%?(?:run|store +-r)\b")
"""The magics that may give any variable another value."""
_COMPOUND = re.compile(r"(?:async|for|while|if|with)\b")
_PROMPT = re.compile(r"^(?:>>>|\.\.\.)(?: |$)")
_SKIPPED, _REBINDS = "__magic__", "__rebinds__"


class Notebook:
    """`source` has the lines of each cell in turn. `label` words a cell's number."""

    def __init__(self, path: str, cells: Iterable[tuple[int, str]], label: str = "cell {}") -> None:
        self.path = path
        self.lines: list[str] = []
        """As they were typed."""
        self.unparsed: list[tuple[int, str]] = []
        """For each cell that is left out because it is not Python: the line at fault, and the cause."""
        self._label = label
        self._starts: list[int] = []
        self._numbers: list[int] = []
        code: list[str] = []
        for number, text in cells:
            lines = re.split(r"\r\n|\r|\n", text.rstrip())
            self._starts.append(len(code))
            self._numbers.append(number)
            try:
                plain = without_magics(lines)
            except SyntaxError as error:
                self.unparsed.append((len(code) + min(error.lineno or 1, len(lines)), error.msg))
                plain = [_forgetting(_variables(code) & {*re.findall(r"\w+", text)}), *[""] * (len(lines) - 1)]
            if any(line.endswith(_REBINDS) for line in plain):
                forgetting = _forgetting(_variables([*code, *plain]))
                plain = [re.sub(f"{_REBINDS}$", forgetting, line) for line in plain]
            code += plain
            self.lines += lines
        self.source = "".join(f"{line}\n" for line in code)

    def place(self, line: int) -> tuple[int, int]:
        """Return the cell that holds a line of `source`, and the line within it."""
        at = bisect.bisect_left(self._starts, max(line, 1)) - 1
        return (self._numbers[at], line - self._starts[at]) if at >= 0 else (1, line)

    def spell(self, line: int, separator: str = ":") -> str:
        cell, within = self.place(line)
        return f"{self._label.format(cell)}{separator}{within}"

    def reword(self, message: str) -> str:
        """Return one of the checker's messages, with its line numbers counted by cell."""
        name = os.path.basename(self.path)
        pattern = rf"\bline (\d+)|(?<=\(){re.escape(name)}:(\d+)"
        return re.sub(pattern, lambda match: self.spell(int(match[1] or match[2]), ", line "), message)


def _variables(code: list[str]) -> set[str]:
    """Return the names that top-level code assigns to."""
    with warnings.catch_warnings(action="ignore"):
        statements = [each for each, _ in scope_statements(ast.parse("\n".join(code) + "\n").body)]
    others = (*DEFINITIONS, ast.Import, ast.ImportFrom)
    return {name for each in statements if not isinstance(each, others) for name in bound_names(each)}


def _forgetting(names: set[str]) -> str:
    """Return a statement after which nothing is known of some variables."""
    return " = ".join([*sorted(names), _SKIPPED])


class NotPythonError(OSError):
    """A notebook in another language."""


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_notebook(path: str) -> Notebook:
    """Return the code cells of an .ipynb file. Cells of every type count, from 1. Raises `OSError`."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        document = json.loads(data)
        if not (language := _language(document.get("metadata") or {})).lower().startswith("python"):
            raise NotPythonError(errno.EINVAL, f"the notebook's language is {language}, and only Python is checked")
        sheets, field = (document["worksheets"], "input") if "worksheets" in document else ([document], "source")
        cells = [
            (number, "".join(cell[field]))
            for number, cell in enumerate((cell for sheet in sheets for cell in sheet["cells"]), 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, RecursionError) as error:
        raise OSError(errno.EINVAL, f"a notebook is JSON, and this is not ({error})") from None
    except (AttributeError, KeyError, TypeError):
        raise OSError(errno.EINVAL, "it is no notebook of format 3 or 4, which have lists of cells") from None
    return Notebook(path, cells)


def _language(metadata: dict[str, Any]) -> str:
    kernel, about = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    return str(kernel.get("language") or about.get("name") or metadata.get("language") or "python")


def without_magics(cell: list[str]) -> list[str]:
    """Return a cell's lines as plain Python, one for one, or raise `SyntaxError`.

    A line is taken for a magic only where Python stumbles on it, so `% n` inside brackets and `!` in a string stay.
    """
    lines = list(cell)
    first = next((at for at, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), 0)
    if lines[first].startswith(">>>"):
        lines = [_PROMPT.sub("", line) for line in lines]
    if magic := re.match(r"\s*%%(\w*)", lines[first]):
        lines[first] = ""
        return without_magics(lines) if magic[1] in _RUNS_ITS_BODY else [""] * len(lines)
    if lines[first][:1].isspace():  # IPython lets a whole cell be indented.
        lines = textwrap.dedent("\n".join(lines)).split("\n")
    while (error := _syntax_error(lines)) is not None:
        at = min(error.lineno or 1, len(lines)) - 1
        if (magic := _MAGIC.match(lines[at])) is None:
            raise error
        indent, timing, assigned = magic.groups()
        if timing:
            timed = lines[at][magic.end() :]
            lines[at] = indent + ("" if _COMPOUND.match(timed) else "0;".ljust(len(timing))) + timed
            continue
        last = at
        while lines[last].endswith("\\") and last + 1 < len(lines):
            last += 1
        stand_in = _REBINDS if _REBINDING.match(lines[at]) else _SKIPPED
        lines[at : last + 1] = [f"{indent}{assigned or ''}{stand_in}", *[""] * (last - at)]
    return lines


def _syntax_error(lines: list[str]) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse("\n".join(lines) + "\n")
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "the source is nested too deeply")
    return None
