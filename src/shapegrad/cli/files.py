"""From paths on the command line to checked files."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from shapegrad.checker import Diagnostic, Location, Project, Report, SettingsError, find_settings, search_path
from shapegrad.checker.frontend.sources import locate
from shapegrad.checker.project import parse_call
from shapegrad.cli.terminal import UsageError

UNREADABLE = "unreadable"
CACHE_FOLDER = ".shapegrad_cache"
_NOT_SOURCE = ("__pycache__", "site-packages", "node_modules")


def python_files(path: str, exclude: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Yield a file itself, or the Python files under a folder but for hidden folders and virtual environments."""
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
            if name.endswith(".py") and not name.startswith(".") and not excluded:
                yield found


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
        configured = filter(None, os.environ.get("MYPYPATH", "").split(os.pathsep))
        self._project = Project(
            _searching([os.getcwd(), *configured, *roots, *sys.path]),
            settings=self.settings,
            cache_folder=(os.environ.get("SHAPEGRAD_CACHE_DIR") or CACHE_FOLDER) if caches else None,
            looks_beside=True,  # Two folders of scripts may each have their own `model.py`.
        )

    def check(self, path: str) -> Report:
        """Raise `OSError` or `SyntaxError` if the file cannot be read as Python."""
        _require_source(path)
        module = locate(path)[1]
        report = self._project.check(path, module, self._calls)
        if not report.verdicts and not report.errors:  # It may not have been parsed.
            self._project.parse(path, module)
        return report


def _searching(folders: Sequence[str]) -> Callable[[str], str | None]:
    """Return a search path that lists each folder once, since a project may have many and a file many imports."""
    holders: dict[str, list[str]] = {}
    for folder in dict.fromkeys(folders):
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or os.curdir):
                holders.setdefault(entry.removesuffix(".py"), []).append(folder)
    return lambda name: search_path(holders.get(name.partition(".")[0], ()))(name)


def _require_source(path: str) -> None:
    """A notebook or a table may well parse as Python, and would then pass with nothing checked."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in ("", ".py", ".pyw") and os.path.isfile(path):
        cure = "convert it with `jupyter nbconvert --to script`" if extension == ".ipynb" else "pass a .py file"
        raise OSError(errno.EINVAL, f"only Python source is checked, and not {extension} files; {cure}")


def as_diagnostic(path: str, error: SyntaxError | OSError) -> Diagnostic:
    if isinstance(error, OSError):
        return Diagnostic(Location(path, 0, 0, 0, 0), UNREADABLE, f"Cannot read file: {error.strerror}")
    line = max(error.lineno or 1, 1)
    return Diagnostic(Location(path, line, 0, line, 1), "syntax", error.msg)


def read_text(path: str) -> str:
    """Return a file's source as Python reads it, whatever its encoding and line ends."""
    from importlib.util import decode_source

    with open(path, "rb") as file:
        source = file.read().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return decode_source(source)
    except UnicodeError as error:
        raise SyntaxError(f"cannot decode the file: {error}") from None
