"""From paths on the command line to checked files."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence

from shapegrad.checker import Project, Report, search_path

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


def locate(path: str) -> tuple[str, str]:
    """Return the folder from which a file is imported, and its dotted name."""
    folder, name = os.path.split(os.path.abspath(path))
    parts = [] if name == "__init__.py" else [os.path.splitext(name)[0]]
    root, dotted = folder, parts
    # A folder without `__init__.py` still belongs to a package above it.
    while (name := os.path.basename(folder)).isidentifier():
        parts = [name, *parts]
        is_package = os.path.isfile(os.path.join(folder, "__init__.py"))
        folder = os.path.dirname(folder)
        if is_package:
            root, dotted = folder, parts
    return root, ".".join(dotted) or "__init__"


class Checker:
    """Checks files, and finds their imports beside them, in the working folder, on MYPYPATH, and among packages."""

    def __init__(self, paths: Sequence[str]) -> None:
        roots = dict.fromkeys(locate(path)[0] for path in paths)
        configured = filter(None, os.environ.get("MYPYPATH", "").split(os.pathsep))
        self._folders = [os.getcwd(), *configured, *roots, *sys.path]
        self._projects: dict[str, Project] = {}

    def check(self, path: str) -> Report:
        # Two folders of scripts may each have their own `model.py`.
        root, module = locate(path)
        if root not in self._projects:
            self._projects[root] = Project(search_path([root, *self._folders]))
        self._projects[root].parse(path, module)
        return self._projects[root].check(path, module)


def describe_failure(path: str, error: SyntaxError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{path}: error: Cannot read file: {error.strerror}"
    return f"{path}:{max(error.lineno or 1, 1)}: error: {error.msg}  [syntax]"


def read_text(path: str) -> str:
    """Return a file's source as Python reads it, whatever its encoding and line ends."""
    from importlib.util import decode_source

    with open(path, "rb") as file:
        source = file.read().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return decode_source(source)
    except UnicodeError as error:
        raise SyntaxError(f"cannot decode the file: {error}") from None
