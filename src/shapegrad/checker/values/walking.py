"""Looking through, and copying, all that a value holds."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator

from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import OURS, TORCH, Choice, Maybe, OneOf, Run, Tensor, Value, present
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import spend

_MAX_NESTING = 4
_MAX_OPERANDS = 16


def reachable(values: Iterable[Value]) -> Iterator[Value]:
    """Yield `values` and all that they hold, each container once. The caller may change a container when it gets it."""
    pending, seen = list(values), set()
    for value in pending:
        kind = type(value)
        if kind in (Instance, List, Table, tuple):
            if id(value) in seen:
                continue
            seen.add(id(value))
        yield value
        if kind is Instance:
            pending += value.attributes.values()
        elif kind is Table:
            pending += value.values()
        elif kind is tuple or kind is List:
            spend(len(value) // 8)
            pending += value
        elif kind is Tensor:
            pending += value.shape or ()
        elif kind is Run:
            pending += (*value.items, value.count)
        elif kind is Maybe:
            pending.append(value.value)
        elif kind is OneOf or kind is Choice:
            pending += value.options


def tensors_in(values: Iterable[Value]) -> list[Tensor]:
    """Return the tensors among some arguments, and among the items of those that are collections."""
    found = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            found.append(value)
        elif kind is tuple or kind is List or kind is Table:
            for entry in list(value.values() if kind is Table else value)[:_MAX_OPERANDS]:
                items = entry.items if type(entry) is Run else (present(entry),)
                found += [item for item in items if type(item) is Tensor]
        elif kind is Maybe and type(value.value) is Tensor:
            found.append(value.value)
    return found


def in_dialect(value: Value, depth: int = 0) -> Value:
    """Return `value` with our tensors in it as PyTorch's. It is the same object if it has none."""
    kind = type(value)
    if kind is Tensor:
        return Tensor(value.shape, value.dtype, value.origin, TORCH) if value.library == OURS else value
    if depth > _MAX_NESTING:
        return value
    if kind is Maybe:
        return value if (inner := in_dialect(value.value, depth)) is value.value else Maybe(inner)
    if kind is Run:
        return (
            value
            if (items := in_dialect(value.items, depth)) is value.items
            else Run(items, value.count, value.counter)
        )
    if kind is tuple or kind is List:
        spend(len(value) // 8)
        parts = [in_dialect(each, depth + 1) for each in value]
        return value if all(map(operator.is_, parts, value)) else kind(parts)
    if kind is Table:
        entries = Table({key: in_dialect(each, depth + 1) for key, each in value.items()})
        return value if all(map(operator.is_, entries.values(), value.values())) else entries
    if kind is Instance and value.cls.is_library and value.cls.record:
        value.attributes.update(in_dialect(value.attributes, depth + 1))
    return value


def deep_copy(value: Value, copies: dict[int, Value] | None = None) -> Value:
    """Return a value that no change to `value` reaches. What `value` holds twice, the copy holds twice too."""
    copies = {} if copies is None else copies
    kind = type(value)
    if kind not in _HOLDERS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    spend(1)
    copy: Value
    if kind is Instance:
        if value.cls.choices is not None:
            return value
        copy = copies[id(value)] = Instance(value.cls, value.origin)
        copy.arguments = value.arguments
        copy.attributes.update({name: deep_copy(each, copies) for name, each in value.attributes.items()})
    elif kind is Table:
        copy = copies[id(value)] = Table()
        copy.update({key: deep_copy(each, copies) for key, each in value.items()})
    elif kind is List:
        copy = copies[id(value)] = List()
        copy += [deep_copy(each, copies) for each in value]
    elif kind is tuple:
        copy = copies[id(value)] = tuple([deep_copy(each, copies) for each in value])
    elif kind is Run:
        copy = Run(deep_copy(value.items, copies), value.count, value.counter)
    elif kind is Choice:
        copy = Choice(value.name, deep_copy(value.options, copies), value.spell, selects=value.selects)
    else:
        copy = Maybe(deep_copy(value.value, copies))
    return copy


_HOLDERS = frozenset({Instance, Table, List, tuple, Run, Maybe, Choice})
