"""Writes the part of a replay that checks whether it applies, and fetches all that varies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from shapegrad.capture.errors import Miss
from shapegrad.capture.recorder import DATA
from shapegrad.core import _dispatch
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.environment import Condition, Environment, terms_in
from shapegrad.formulas.source import Source
from shapegrad.graph.python import _reads, queries
from shapegrad.graph.python.heap import Found, Heap, Read
from shapegrad.shapes.symbolic.sizes import Poly, Symbol, as_atom

_FEW = 4


def _changed(name: str, line: str) -> Miss:
    return Miss(f"`{name}` keeps changing" + (f", which it reads at {line}" if line else ""))


class Guards:
    """Reads of what varies become lines of `source`. The others fail more seldom, and are one table in C."""

    def __init__(self, source: Source, heap: Heap, roots: dict[Found, str]) -> None:
        self._source, self._heap = source, heap
        self.names = dict(roots)
        """The variable that holds each object which varies."""
        self._rows: dict[Hashable, tuple[Any, Any, Any, Any]] = {}
        self._causes: dict[Hashable, tuple[str, str]] = {}
        self._bound: set[Symbol] = set()

    def write(self, log: Sequence[Any]) -> None:
        source, start = self._source, len(self._source.lines)
        for step in log:
            if type(step) is Read:
                self._read(step)
            else:
                source.check(step, self._fail(_unmet(self._heap.environment, step)))
        self._require_distinct()
        causes, table = [*self._causes.values()], _reads.Table(tuple(self._rows.values()))
        blame = source.call(lambda row: _changed(*causes[row]), "row")
        # Asking a cache keeps the entry there, so that is only for a call that is likely to be replayed.
        asks = any(type(step) is Read and step.getter is queries.answer for step in log)
        check = f"if (row := {source.call(table.first_failure)}) is not None: return {blame}"
        source.lines.insert(start if asks else len(source.lines), check)

    def name(self, found: Found) -> str:
        return self.names[found] if found.varies else self._source.constant(found.value)

    def _fail(self, miss: Miss) -> str:
        return f"return {self._source.constant(miss)}"

    def _key(self, key: Any) -> str | None:
        """Return the expression of a key, unless it is a constant."""
        if type(key) is Poly:
            return self._source.formula(key)
        if type(key) in (tuple, list, slice):
            parts = (key.start, key.stop, key.step) if type(key) is slice else key
            if not any(spelled := [self._key(part) for part in parts]):
                return None
            items = [text or self._source.constant(part) for text, part in zip(spelled, parts, strict=True)]
            return self._source.call(slice, *items) if type(key) is slice else self._source.sequence(type(key), items)
        found = self._heap.known.get(id(key))
        return self.names[found] if found is not None and found.varies else None

    def _read(self, read: Read) -> None:
        getter, owner, key, outcome, expected, name, line = read
        source, spelled = self._source, self._key(key)
        if outcome == "same" and not owner.varies and spelled is None and getter is not queries.answer:
            # Reading an item after asking for it tells as much.
            place = owner, _reads.item if getter is _reads.has else getter, key if type(key) is str else id(key)
            self._rows[place], self._causes[place] = (getter, owner.value, key, expected), (name, line)
            return
        fail, subject = self._fail(_changed(name, line)), self.name(owner)
        key_name, is_builtin = spelled or source.constant(key), type(owner.value) in (tuple, dict)
        if getter is _reads.length and is_builtin:
            value = f"len({subject})"
        elif getter is _reads.item and type(owner.value) is tuple:
            value = f"{subject}[{key_name}]"
        elif key is DATA and type(owner.value) is Tensor:
            value = f"{subject}._array"
        else:
            value = source.call(getter, subject, key_name)
        if outcome == "same":
            constant = source.constant(expected)
            if getter in (_reads.length, _dispatch.tracking):
                fails = f"{value} != {constant}"
            elif type(expected) is bool or expected is None:
                fails = f"{value} is not {constant}"
            else:
                fails = f"not {source.call(_reads.same, value, constant)}"
        elif outcome == "alias":
            fails = f"{value} is not {self.names[expected]}"
        elif outcome == "layout":
            fails = self._match(value, expected)
        else:
            is_object = outcome == "object"
            variable = source.variable() if is_object else source.symbol(as_atom(expected))  # type: ignore[arg-type]
            if is_object:
                self.names[expected] = variable
            kind = type(expected.value if is_object else self._heap.environment.example(expected))
            fails = f"type({variable} := {value}) is not {source.constant(kind)}"
        source.lines.append(f"if {fails}: {fail}")

    def _match(self, layout: str, pattern: tuple[Any, ...]) -> str:
        source = self._source
        if Poly not in map(type, pattern):
            return f"{layout} != {source.constant(pattern)}"
        found, tests = source.variable(layout), []
        for position, term in enumerate(pattern):
            if isinstance(symbol := as_atom(term), Symbol) and symbol not in self._bound:
                self._bound.add(symbol)
                tests.append(f"({source.symbol(symbol)} := {found}[{position}]) < 2")
        return " or ".join([f"len({found}) != {len(pattern)}", *tests, f"{found} != {source.formula(pattern)}"])

    def _require_distinct(self) -> None:
        """Objects that were two must not be one: a change to either, or `is`, would tell."""
        varying, constant = defaultdict(list), defaultdict(list)
        for found in self._heap.known.values():
            if not issubclass(kind := type(found.value), tuple | np.ndarray):
                if not found.varies:
                    constant[id(kind)].append(found.value)
                elif self.names.get(found, "").startswith("v"):
                    varying[id(kind)].append(self.names[found])
        source, fail = self._source, self._fail(Miss("one object keeps reaching it in two ways"))
        for key, names in varying.items():
            others = frozenset(map(id, constant[key]))
            source.constant(constant[key])  # They must stay alive for their addresses to stay theirs.
            if len(names) > _FEW:
                identities = f"{{{', '.join(f'id({name})' for name in names)}}}"
                tests = [f"len({identities} - {source.constant(others)}) != {len(names)}"]
            else:
                tests = [f"{name} is {other}" for index, name in enumerate(names) for other in names[:index]]
                tests += [f"id({name}) in {source.constant(others)}" for name in names if others]
            if tests:
                source.lines.append(f"if {' or '.join(tests)}: {fail}")


def _unmet(environment: Environment, step: Any) -> Miss:
    term = step.term if type(step) is Condition else step.arguments
    names = sorted({symbol.name for each in terms_in(term) for symbol in environment.sources(each)})
    return Miss(
        f"{' and '.join(f'`{name}`' for name in names)} keeps changing, and Python needs its value at {step.line}"
    )
