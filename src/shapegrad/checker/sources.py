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


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
