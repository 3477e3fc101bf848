"""Takes the stand-ins out of Python's objects when a call is over."""

from __future__ import annotations

import functools
import gc
import operator
import types
from collections.abc import Iterator
from typing import Any

from shapegrad.core.tensor import Tensor
from shapegrad.formulas.numbers import KINDS, example
from shapegrad.graph.python import _frames, _reads
from shapegrad.graph.python.anatomy import (
    ABSENT,
    ATOMS,
    CONTAINERS,
    DICTS,
    contents,
    filled_slots,
    is_immutable,
    native_base,
    pairs,
    refill,
)
from shapegrad.graph.python.attributes import put_cell, put_item
from shapegrad.graph.python.heap import Found, Heap


def settle(heap: Heap, result: Any) -> Any:
    """Leave plain numbers in all that the call has changed or returns. Return `result` so."""
    if not heap.environment.examples and not heap.originals:
        return result
    settler = _Settler(heap)
    for getter, setter, owner, key, _ in heap.altered.values():
        if (value := getter(owner.value, key)) is not (plain := settler.plain(value)):
            setter(owner.value, key, plain)
    for owner in _changed_containers(heap):
        before = owner.before.values() if isinstance(owner.before, dict) else owner.before
        settler.sweep(owner.value, set(map(id, before)))
    return settler.finish(result)


def settle_arguments(heap: Heap, arguments: object) -> None:
    """Leave plain numbers in objects that are handed to unknown C, which may keep them, once the trace is given up."""
    if heap.environment.examples and heap.environment.thread is None:
        _Settler(heap).finish(arguments)


def undo(heap: Heap) -> None:
    """Take back all that the call changed, but for the values of tensors."""
    for _, setter, owner, key, original in heap.altered.values():
        setter(owner.value, key, original)
    for owner in _changed_containers(heap):
        if owner.is_rewritten or owner.symbolic_keys or not isinstance(owner.before, dict):
            refill(owner.value, owner.before.items() if isinstance(owner.before, dict) else owner.before)


def _changed_containers(heap: Heap) -> list[Found]:
    return [owner for owner in heap.known.values() if owner.before is not None]


class _Settler:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._seen: dict[int, object] = {}
        self._pending: list[object] = []

    def finish(self, value: Any) -> Any:
        """Return what `plain` does, when the parts of all objects that were met are settled too."""
        value = self.plain(value)
        while self._pending:
            self._settle_parts(self._pending.pop())
        return value

    def plain(self, value: Any) -> Any:
        """Return `value` without stand-ins. What the call made is changed in place by `finish`, if it can be."""
        kind = type(value)
        if kind in KINDS or kind is slice:
            return example(value)
        if id(value) in self._heap.originals:
            return self._heap.originals[id(value)][1]
        if kind in ATOMS or id(value) in self._heap.known or issubclass(kind, type | types.ModuleType):
            return value
        if issubclass(kind, tuple | frozenset):
            items = contents(value)
            plain = tuple(map(self.plain, items))
            return value if all(map(operator.is_, items, plain)) else native_base(kind).__new__(kind, plain)
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._pending.append(value)
        return value

    def _settle_parts(self, value: Any) -> None:
        if native_base(type(value)) in CONTAINERS:
            self.sweep(value, set())
        if type(value) is types.FunctionType:
            self.plain(value.__closure__)
            value.__defaults__, value.__kwdefaults__ = self.plain((value.__defaults__, value.__kwdefaults__))
        elif type(value) is functools.partial:
            value.__setstate__(self.plain(value.__reduce__()[2]))  # type: ignore[attr-defined]
        elif issubclass(type(value), BaseException):
            value.args = self.plain(value.args)
            if isinstance(value, StopIteration):
                value.value = self.plain(value.value)
        elif type(value) is types.CellType:
            put_cell(value, None, self.plain(_reads.cell(value, None)))
        elif type(value) is types.GeneratorType and value.gi_frame is not None and not value.gi_running:
            _frames.map_variables(self.plain, value.gi_frame)
        if type(value) is types.MethodType or (issubclass(type(value), Iterator) and is_immutable(type(value))):
            self.plain(tuple(gc.get_referents(value)))
        if (attributes := _reads.attributes(value, None)) is not ABSENT:
            self.sweep(attributes, set())
        for descriptor, part in () if isinstance(value, Tensor) else filled_slots(value):
            descriptor.__set__(value, self.plain(part))

    def sweep(self, container: Any, skipped: set[int]) -> None:
        """Settle the items of a mutable container, but for those with these `id`s."""

        def plain(item: Any) -> Any:
            return item if id(item) in skipped else self.plain(item)

        base = native_base(type(container))
        if base in DICTS:
            items = pairs(container)
            if not KINDS.isdisjoint(type(part) for key, _ in items for part in (key if type(key) is tuple else [key])):
                refill(container, [(example(key), item) for key, item in items])
            for key, item in items:
                if (new := plain(item)) is not item:
                    put_item(container, example(key), new)
        elif not all(map(operator.is_, old := contents(container), new := tuple(map(plain, old)))):
            refill(container, new)
