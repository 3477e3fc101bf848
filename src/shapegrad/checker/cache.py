"""Verdicts on disk, by the content of every source that they depend on.

An entry is only ever a shortcut: one that is missing, stale or damaged is passed over, and a failed write is no error.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from shapegrad.checker.report import Diagnostic, Location, Note, Report, Verdict
from shapegrad.checker.settings import Settings


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


@functools.cache
def own_fingerprint() -> str:
    """Return a text that changes with shapegrad's source, from which the checker learns every op and layer."""
    contents = blake2b(sys.version.encode(), digest_size=16)
    for folder, children, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        children[:] = sorted(child for child in children if child != "__pycache__")
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb") as file:
                    contents.update(file.read())
    return contents.hexdigest()


class Cache:
    def __init__(self, folder: str, settings: Settings, read_source: Callable[[str], bytes | str]) -> None:
        self._folder = folder
        self._settings = settings
        self._read_source = read_source
        self._digests: dict[str, str] = {}

    def load(self, path: str, report: Report) -> bool:
        """Fill a report, whose imports are known, from its entry. Return whether there was a good one."""
        try:
            with open(self._entry(path), "rb") as file:
                checksum, _, text = file.read().partition(b"\n")
            if checksum.decode() != digest(text):
                return False
            key, consulted, errors, verdicts, notes, losses = json.loads(text)
            read = {**consulted, **report.modules_read}
            if key != self._key(path, read):
                return False
            found = (
                [
                    Diagnostic(Location(*at), code, message, tuple(map(_note, more)))
                    for at, code, message, more in errors
                ],
                [
                    Verdict(Location(*at), name, status, tuple(requires), *rest)
                    for at, name, status, requires, *rest in verdicts
                ],
                [*map(_note, notes)],
                [*map(_note, losses)],
            )
        except (OSError, ValueError, TypeError, RecursionError):
            return False
        report.errors, report.verdicts, report.notes, report.losses = found
        report.modules_read = read
        return True

    def save(self, path: str, report: Report, consulted: dict[str, str]) -> None:
        """`consulted` holds the modules that were read besides the file's imports."""
        parts = (
            self._key(path, report.modules_read),
            consulted,
            report.errors,
            report.verdicts,
            report.notes,
            report.losses,
        )
        text = json.dumps(parts).encode()
        with contextlib.suppress(OSError):
            if not os.path.isdir(self._folder):
                os.makedirs(self._folder, exist_ok=True)
                with open(os.path.join(self._folder, ".gitignore"), "w", encoding="ascii") as ignored:
                    ignored.write("*\n")
            draft = f"{self._entry(path)}.{os.getpid()}"
            with open(draft, "wb") as file:
                file.write(b"%s\n%s" % (digest(text).encode(), text))
            os.replace(draft, self._entry(path))

    def _entry(self, path: str) -> str:
        return os.path.join(self._folder, digest(os.fsencode(os.path.abspath(path))))

    def _key(self, path: str, read: dict[str, str]) -> str:
        sources = [(name, each, self._digest(each)) for name, each in sorted({**read, "": path}.items())]
        return digest(json.dumps([own_fingerprint(), self._settings, sources]).encode())

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            try:
                source = self._read_source(path)
                self._digests[path] = digest(source.encode(errors="replace") if isinstance(source, str) else source)
            except OSError:
                self._digests[path] = ""
        return self._digests[path]


def _note(entry: Any) -> Note:
    return Note(Location(*entry[0]), entry[1])
