"""The value that covers two others."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence

from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    SOME_BOOL,
    SOME_FLOAT,
    SOME_INT,
    SOME_NUMBER,
    SOME_STR,
    UNKNOWN,
    DType,
    Maybe,
    OneOf,
    Run,
    Tensor,
    Unknown,
    Value,
    is_constant,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Class, External, Function, Instance, Native, Partial
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Dim, Poly, Symbol, as_atom, opaque, spend, symbols_of

_MAX_DEPTH = 10
_MAX_OPTIONS = 6
_CALLABLE = (Instance, Function, Class, Native, Partial, External)
_SOME = {"bool": SOME_BOOL, "float": SOME_FLOAT}


class Join:
    """Joins values. Where the first already covers the second, it is itself the result.

    Opaque sizes born after `since` were made by widening a loop, and cover any size.
    """

    def __init__(self, facts: Facts, since: float = math.inf) -> None:
        self.facts = facts
        self.since = since

    def all(self, values: Iterable[Value]) -> Value:
        joined, *others = [*values] or [UNKNOWN]
        for value in others:
            joined = self.values(joined, value)
        return joined

    def values(self, old: Value, new: Value, depth: int = 0) -> Value:
        if old is new or old is UNKNOWN:
            return old
        if new is UNKNOWN or depth > _MAX_DEPTH:
            return UNKNOWN
        if old is None or new is None or type(old) is Maybe or type(new) is Maybe:
            return self._optional(old, new, depth)
        if type(old) is Tensor and type(new) is Tensor:
            return self._tensors(old, new)
        if scalar_type(old) and scalar_type(new):
            return self._numbers(old, new)
        if (isinstance(old, str) or old is SOME_STR) and (isinstance(new, str) or new is SOME_STR):
            return old if old == new else SOME_STR
        if type(old) is not type(new):
            return _either(old, new)
        if isinstance(old, (tuple, List)):
            entries = self.entries(old, new, depth)
            return old if entries is old else List(entries) if isinstance(old, List) else tuple(entries)
        if isinstance(old, Table):
            joined = self.tables(old, new, depth)
            return old if joined is old else Table(joined)
        return self._objects(old, new, depth)

    def _optional(self, old: Value, new: Value, depth: int) -> Value:
        sides = [present(side) for side in (old, new) if side is not None]
        value = sides[0] if len(sides) == 1 else self.values(sides[0], sides[1], depth)
        if type(old) is Maybe and value is old.value:
            return old
        return value if value is UNKNOWN else Maybe(value)

    def _numbers(self, old: Value, new: Value) -> Value:
        kind, other = scalar_type(old), scalar_type(new)
        if kind != other:
            return SOME_FLOAT if {kind, other} == {"int", "float"} else SOME_NUMBER
        if kind == "int":
            return SOME_INT if SOME_INT in (old, new) else self.sizes(old, new)
        return old if is_constant(old) and old == new else _SOME.get(kind or "", SOME_NUMBER)

    def sizes(self, old: Dim, new: Dim) -> Dim:
        if self.facts.is_equal(old, new):
            return old
        atom, natural = as_atom(old), self.facts.is_nonnegative(new)
        if self._is_wide(old) and (natural or getattr(atom, "least", 0) is None):
            return old
        return opaque(least=0 if natural and self.facts.is_nonnegative(old) else None)

    def _tensors(self, old: Tensor, new: Tensor) -> Tensor:
        dtype, shape = _join_dtypes(old.dtype, new.dtype), None
        if old.shape is not None and new.shape is not None and len(old.shape) == len(new.shape):
            shape = tuple(map(self._axis, old.shape, new.shape))
        return old if dtype == old.dtype and shape == old.shape else Tensor(shape, dtype, old.origin, old.library)

    def _axis(self, old: Dim, new: Dim) -> Dim:
        atom = as_atom(old)
        if self.facts.is_equal(old, new) or (isinstance(atom, Symbol) and atom.name == "?" and atom.born > self.since):
            return old
        return opaque()

    def _objects(self, old: Value, new: Value, depth: int) -> Value:
        if isinstance(old, DType):
            name = _join_dtypes(old.name, new.name)
            return old if name == old.name else DType(name)
        if isinstance(old, Instance) and old.cls is new.cls and old.cls.choices is None:
            attributes = self.tables(old.attributes, new.attributes, depth)
            if attributes is old.attributes:
                return old
            joined = Instance(old.cls, old.origin)
            joined.attributes.update(attributes)
            return joined
        if isinstance(old, External) and old.name == new.name:
            return old
        if isinstance(old, Function) and old.node is new.node and old.closure is new.closure and not old.defaults:
            return old
        return _either(old, new)

    def tables(self, old: dict[Value, Value], new: dict[Value, Value], depth: int = 0) -> dict[Value, Value]:
        """A key that only one side has keeps its value: code reads it only where it was set."""
        changes = {}
        spend(len(new) * bool(depth))
        for key, value in new.items():
            joined = self.values(old[key], value, depth + 1) if key in old else value
            if key not in old or joined is not old[key]:
                changes[key] = joined
        return {**old, **changes} if changes else old

    def entries(self, old: Sequence[Value], new: Sequence[Value], depth: int = 0) -> Sequence[Value]:
        spend(len(new))
        if len(old) == len(new) and all(map(_are_alike, old, new)):
            joined = [self._entry(ours, theirs, depth + 1) for ours, theirs in zip(old, new, strict=True)]
            return old if all(ours is theirs for ours, theirs in zip(old, joined, strict=True)) else joined
        shared = 0
        while shared < min(len(old), len(new)) and old[shared] is new[shared]:
            shared += 1
        item = self.all(flattened([*old[shared:], *new[shared:]]))
        rest = old[shared:]
        if len(rest) == 1 and type(rest[0]) is Run and rest[0].items == (item,) and self._is_wide(rest[0].count):
            return old
        return [*old[:shared], Run((item,), opaque())]

    def _entry(self, old: Value, new: Value, depth: int) -> Value:
        if type(old) is not Run or old is new:
            return self.values(old, new, depth)
        joined = tuple([self.values(*pair, depth + 1) for pair in zip(old.items, new.items, strict=True)])
        items = old.items if all(map(operator.is_, old.items, joined)) else joined
        count = self.sizes(old.count, new.count)
        return old if items is old.items and count is old.count else Run(items, count)

    def _is_wide(self, size: Dim) -> bool:
        atom = as_atom(size)
        return isinstance(atom, Symbol) and atom.kind == "opaque" and atom.born > self.since


def _either(old: Value, new: Value) -> Value:
    before, added = (side.options if type(side) is OneOf else (side,) for side in (old, new))
    options = (*before, *[each for each in added if not any(each is other for other in before)])
    if len(options) == len(before):
        return old
    fits = len(options) <= _MAX_OPTIONS and all(isinstance(each, _CALLABLE) for each in options)
    return OneOf(options) if fits else UNKNOWN


def flattened(entries: Iterable[Value]) -> list[Value]:
    """Return every item that occurs among `entries`."""
    return [item for entry in entries for item in (entry.items if type(entry) is Run else (entry,))]


def blurred(value: Value, since: int, depth: int = 0) -> Value:
    """Return `value` with a new opaque size for each size that a loop made, which differs from one turn to the next."""
    if isinstance(value, Poly):
        made = any(name.born > since and name.kind in ("opaque", "index", "data") for name in symbols_of(value))
        return opaque() if made else value
    if depth > _MAX_DEPTH:
        return UNKNOWN
    if isinstance(value, Tensor) and value.shape is not None:
        return value.reshaped(blurred(value.shape, since))
    if isinstance(value, (tuple, List)):
        spend(len(value))
        entries = [blurred(entry, since, depth + 1) for entry in value]
        return List(entries) if isinstance(value, List) else tuple(entries)
    if isinstance(value, Run):
        return Run(tuple([blurred(each, since, depth + 2) for each in value.items]), blurred(value.count, since))
    if isinstance(value, Instance) and value.attributes.born > since:
        spend(len(value.attributes))
        copy = Instance(value.cls, value.origin)
        copy.arguments = value.arguments
        copy.attributes.update({name: blurred(each, since, depth + 1) for name, each in value.attributes.items()})
        return copy
    if isinstance(value, Table) and value.born > since:
        spend(len(value))
        return Table({key: blurred(each, since, depth + 1) for key, each in value.items()})
    return value


def forgotten(value: Value) -> Value:
    """Return what is left of `value` when it may have been replaced by any other of its type."""
    if isinstance(value, Tensor):
        return Tensor(None, library=value.library)
    kind = scalar_type(value)
    if kind == "int":
        return opaque(least=None)
    return value if isinstance(value, Unknown) else _SOME.get(kind or "", UNKNOWN)


def _are_alike(old: Value, new: Value) -> bool:
    if type(old) is Run and type(new) is Run:
        return len(old.items) == len(new.items)
    return type(old) is not Run and type(new) is not Run


def _join_dtypes(old: str, new: str) -> str:
    if old == new:
        return old
    return dtypes.kind(old) if dtypes.kind(old) == dtypes.kind(new) else dtypes.UNKNOWN
