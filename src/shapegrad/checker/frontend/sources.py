"""Finding and parsing source files."""

import contextlib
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


def listed_search_path(folders: Sequence[str]) -> Callable[[str], str | None]:
    """Return a search path that lists each folder once, since a project may have many and a file many imports."""
    holders: dict[str, list[str]] = {}
    for folder in dict.fromkeys(folders):
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or os.curdir):
                holders.setdefault(entry.removesuffix(".py"), []).append(folder)
    return lambda name: search_path(holders.get(name.partition(".")[0], ()))(name)


def configured_folders() -> list[str]:
    return [*filter(None, os.environ.get("MYPYPATH", "").split(os.pathsep))]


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


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_text(path: str) -> str:
    """Return a file's source as Python reads it, whatever its encoding and line ends."""
    return decoded(read_bytes(path))


def decoded(source: bytes) -> str:
    from importlib.util import decode_source

    source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return decode_source(source)
    except UnicodeError as error:
        raise SyntaxError(f"cannot decode the file: {error}") from None
