"""From paths on the command line to checked files."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapegrad.checker import Diagnostic, Location, Note, Project, Report, SettingsError, Verdict, find_settings
from shapegrad.checker.frontend.notebooks import Notebook, NotPythonError, is_notebook, read_notebook
from shapegrad.checker.frontend.sources import configured_folders, listed_search_path, locate, read_bytes, read_text
from shapegrad.checker.ignores import unsilenced
from shapegrad.checker.project import parse_call
from shapegrad.cli.terminal import UsageError

UNREADABLE, SYNTAX = "unreadable", "syntax"
CACHE_FOLDER = ".shapegrad_cache"
_NOT_SOURCE = ("__pycache__", "site-packages", "node_modules")


def python_files(path: str, exclude: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Yield a file itself, or the sources and notebooks under a folder but for hidden folders and environments."""
    if not os.path.isdir(path):
        yield os.path.normpath(path)
        return
    for folder, children, names in os.walk(path):
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".")
            and child not in _NOT_SOURCE
            and not os.path.exists(os.path.join(folder, child, "pyvenv.cfg"))
        )
        for name in sorted(names):
            found = os.path.normpath(os.path.join(folder, name))
            excluded = any(pattern.search(found.replace(os.sep, "/")) for pattern in exclude)
            if not name.startswith(".") and not excluded and (name.endswith(".py") or _may_be_python_notebook(found)):
                yield found


def _may_be_python_notebook(path: str) -> bool:
    try:
        return is_notebook(path) and bool(read_notebook(path))
    except OSError as error:
        return not isinstance(error, NotPythonError)


class Checked(NamedTuple):
    report: Report
    errors: list[Diagnostic]
    """Those that stand."""
    verdicts: list[Verdict]
    notebook: Notebook | None = None

    @property
    def exit_code(self) -> int:
        return max((2 if error.code in (UNREADABLE, SYNTAX) else 1 for error in self.errors), default=0)

    def lenient(self) -> Checked:
        """Return the same findings, with a note in place of an error for what could not be read."""
        unread = [each for each in self.errors if each.code in (UNREADABLE, SYNTAX)]
        self.report.notes += [Note(each.location, f"not checked: {each.message}") for each in unread]
        return self._replace(errors=[each for each in self.errors if each not in unread])


class Checker:
    """Checks files, and finds their imports beside them, in the working folder, on MYPYPATH, and among packages."""

    def __init__(self, paths: Sequence[str], calls: Sequence[str] = (), *, caches: bool = False) -> None:
        try:
            self.settings = find_settings(os.getcwd())
            for call in calls:
                parse_call(call)
        except SettingsError as error:
            raise UsageError(error) from None
        except SyntaxError as error:
            raise UsageError(f"--call takes a Python expression: {error.msg}") from None
        self._calls = calls
        roots = dict.fromkeys(locate(path)[0] for path in paths)
        self._notebooks: dict[str, Notebook] = {}
        self._project = Project(
            listed_search_path([os.getcwd(), *configured_folders(), *roots, *sys.path]),
            lambda path: self._notebooks[path].source if path in self._notebooks else read_bytes(path),
            settings=self.settings,
            cache_folder=(os.environ.get("SHAPEGRAD_CACHE_DIR") or CACHE_FOLDER) if caches else None,
            looks_beside=True,  # Two folders of scripts may each have their own `model.py`.
        )

    def check(self, path: str, *, requires_proof: bool = False) -> Checked:
        try:
            if is_notebook(path):
                return self._check_notebook(path, requires_proof=requires_proof)
            _require_source(path)
            module = locate(path)[1]
            report = self._project.check(path, module, self._calls)
            if not report.verdicts and not report.errors:  # It may not have been parsed.
                self._project.parse(path, module)
            return Checked(report, *unsilenced(report, lambda: read_text(path), requires_proof=requires_proof))
        except SyntaxError as error:
            return Checked(Report(), [_syntax_error(path, error.lineno or 1, error.msg)], [])
        except OSError as error:
            message = f"Cannot read file: {error.strerror}"
            return Checked(Report(), [Diagnostic(Location(path, 0, 0, 0, 0), UNREADABLE, message)], [])

    def text_of(self, path: str) -> str:
        """Return the source that a finding's lines and columns count in."""
        return self._notebooks[path].source if path in self._notebooks else read_text(path)

    def _check_notebook(self, path: str, *, requires_proof: bool) -> Checked:
        notebook = self._notebooks[path] = read_notebook(path)
        report = self._project.check(path, locate(path)[1], self._calls)
        errors, verdicts = unsilenced(report, lambda: notebook.source, requires_proof=requires_proof)
        errors += [_syntax_error(path, *each) for each in notebook.unparsed]
        return Checked(report, sorted(errors), verdicts, notebook)


def _require_source(path: str) -> None:
    """A table may well parse as Python, and would then pass with nothing checked."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in ("", ".py", ".pyw") and os.path.isfile(path):
        cure = "pass a .py or .ipynb file"
        raise OSError(errno.EINVAL, f"only Python source is checked, and not {extension} files; {cure}")


def _syntax_error(path: str, line: int, message: str) -> Diagnostic:
    return Diagnostic(Location(path, max(line, 1), 0, max(line, 1), 1), SYNTAX, message)
