"""Keeping verdicts fresh.

mypy checks a module again when the *signatures* that it uses change. A shape verdict also depends on the *bodies* of
whatever the checker read, however many imports away, so both mypy's cache and its daemon must be told of those.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable

from mypy.nodes import GDEF, MypyFile, SymbolTableNode, Var
from mypy.options import Options
from mypy.server.trigger import make_wildcard_trigger
from mypy.types import NoneType

from shapegrad.checker import Settings
from shapegrad.checker.cache import digest, own_fingerprint

ReadSource = Callable[[str], bytes]


def _digest(read_source: ReadSource, path: str) -> str:
    try:
        return digest(read_source(path))
    except OSError:
        return "missing"


class CacheKeys:
    """The key under which mypy caches a module: a digest of every source that its verdict depends on.

    mypy asks for the key before anything is parsed, so the list of those sources is kept in a file beside its cache.
    A list that is lost or out of step only gives another key, and so a fresh check.
    """

    def __init__(self, options: Options, read_source: ReadSource, settings: Settings) -> None:
        self._settings = settings
        self._folder = os.path.join(options.cache_dir, "shapegrad")
        self._digest = functools.cache(functools.partial(_digest, read_source))
        self._sources: dict[str, dict[str, str]] = {}

    def record(self, module: str, paths: Iterable[str]) -> None:
        self._sources[module] = {path: self._digest(path) for path in map(os.path.abspath, paths)}

    def save(self, module: str) -> str:
        sources = self._sources.get(module, {})
        with contextlib.suppress(OSError):
            if sources:
                os.makedirs(self._folder, exist_ok=True)
                with open(self._list_of(module), "w", encoding="ascii") as file:
                    json.dump(list(sources), file)
            else:
                os.remove(self._list_of(module))
        return self._key(sources)

    def load(self, module: str) -> str:
        try:
            with open(self._list_of(module), encoding="ascii") as file:
                return self._key({path: self._digest(path) for path in map(str, json.load(file))})
        except (OSError, ValueError, TypeError):
            return self._key({})

    def _list_of(self, module: str) -> str:
        return os.path.join(self._folder, f"{module}.json")

    def _key(self, sources: dict[str, str]) -> str:
        return digest(json.dumps([own_fingerprint(), self._settings, sorted(sources.items())]).encode())


def was_entered(tree: MypyFile) -> bool:
    """Return whether this pass over the module has been seen. The daemon clears `plugin_deps` before another."""
    return make_wildcard_trigger(tree.fullname) in tree.plugin_deps


class DaemonTriggers:
    """Makes dmypy analyse a module again when any source that its verdict depends on changes.

    Each module gets a hidden name made of its source's digest. An edit therefore changes the module's set of names,
    which fires the trigger that `from module import *` would depend on. Its readers depend on that trigger too.
    """

    def __init__(self, options: Options, read_source: ReadSource) -> None:
        self._in_daemon = options.fine_grained_incremental
        self._read_source = read_source
        self._readers: defaultdict[str, set[str]] = defaultdict(set)
        self._seen: set[str] = set()
        self._read: dict[str, list[str]] = {}
        self._functions: defaultdict[str, set[str]] = defaultdict(set)

    def enter(self, tree: MypyFile) -> bool:
        """Mark the start of a pass over a module, and return whether files that were read may have changed since."""
        module = tree.fullname
        # The daemon collects `plugin_deps` only from a module that it has just parsed. A reader that came to depend
        # on this module without being edited itself is therefore registered here.
        tree.plugin_deps.setdefault(make_wildcard_trigger(module), set()).update(self._readers[module])
        if not self._in_daemon:
            return False
        marker = Var(f"__shapegrad_{_digest(self._read_source, tree.path)}", NoneType())
        marker._fullname = f"{module}.{marker.name}"
        tree.names[marker.name] = SymbolTableNode(GDEF, marker, module_public=False, module_hidden=True)
        again = module in self._seen
        self._seen.add(module)
        return again

    def record(self, tree: MypyFile, modules: Iterable[str]) -> None:
        self._read[tree.fullname] = list(modules)
        self._seen.update(self._read[tree.fullname])
        self._depend(tree, {tree.fullname, *self._functions[tree.fullname]})

    def record_function(self, tree: MypyFile, target: str) -> None:
        """Note that a function's types come from the module's verdict. The daemon checks each function by itself."""
        self._functions[tree.fullname].add(target)
        self._depend(tree, {target})

    def _depend(self, tree: MypyFile, targets: set[str]) -> None:
        for module in self._read.get(tree.fullname, ()):
            self._readers[module] |= targets
            tree.plugin_deps.setdefault(make_wildcard_trigger(module), set()).update(targets)
