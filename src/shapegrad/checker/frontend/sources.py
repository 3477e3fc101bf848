"""Finding and parsing source files."""

import os
from collections.abc import Callable, Sequence


def search_path(folders: Sequence[str]) -> Callable[[str], str | None]:
    """Return a function that finds a module's source in `folders`, as Python would, without importing anything."""

    def find_module(name: str) -> str | None:
        for folder in folders:
            stem = os.path.join(folder, *name.split("."))
            for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
                if os.path.isfile(path):
                    return path
        return None

    return find_module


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


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
