"""Tuples and lists, some of whose entries may be runs of a symbolic length."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.checker.values.joins import Join, flattened
from shapegrad.checker.values.kinds import MISSING, SOME_INT, UNKNOWN, Run, Tensor, Value, is_size
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    Symbol,
    of_atom,
    opaque,
    spend,
    substitute,
    symbol,
    symbols_of,
    tick,
)

MAX_SPELLED = 32
"""A longer range or repetition becomes a run."""


def has_runs(entries: Sequence[Value]) -> bool:
    for entry in entries:  # noqa: SIM110  (the fastest way for the few entries that most have)
        if type(entry) is Run:
            return True
    return False


def any_number_of(item: Value) -> list[Value]:
    return [Run((item,), opaque())]


def length(entries: Sequence[Value]) -> Dim:
    total: Dim = 0
    for entry in entries:
        total = total + (len(entry.items) * entry.count if type(entry) is Run else 1)
    return total


def new_counter(turns: Dim) -> Symbol:
    (counter,) = symbols_of(symbol("i", "index", least=0, turns=turns))
    return counter


def counted(start: Dim, step: Dim, count: Dim) -> list[Value]:
    """Return the entries of a range."""
    if isinstance(count, int) and count <= MAX_SPELLED:
        return [start + step * index for index in range(count)]
    counter = new_counter(count)
    return [Run((start + step * of_atom(counter),), count, counter)]


def repeated(entries: Sequence[Value], count: Dim) -> list[Value]:
    if isinstance(count, int) and count * len(entries) <= 4 * MAX_SPELLED:
        return list(entries) * count
    if has_runs(entries):
        return any_number_of(UNKNOWN)
    return [Run(tuple(entries), count)] if entries else []


def items_at(run: Run, turn: Dim) -> tuple[Value, ...]:
    """Return the items of one repetition."""

    def at_turn(value: Value) -> Value:
        if value is SOME_INT:
            return opaque(least=None)
        if type(value) is tuple:
            spend(len(value))
            return tuple(map(at_turn, value))
        return substitute(value, {run.counter: turn}) if run.counter and isinstance(value, Poly) else value

    return tuple(map(at_turn, run.items))


def first_items(run: Run) -> tuple[Value, ...]:
    """Return the items of the first repetition, whose ragged axes get sizes that no other item shares."""
    met: list[Tensor] = []
    sizes: dict[Symbol, Dim] = {}

    def singled_out(value: Value) -> Value:
        if type(value) is tuple:
            return tuple(map(singled_out, value))
        if not isinstance(value, Tensor) or value.shape is None:
            return value
        names = [name for size in value.shape for name in sorted(symbols_of(size)) if name.is_ragged]
        if not names:
            return value
        met.append(value)
        owner = f"item {tick()}"
        sizes.update({name: symbol(name.name, "opaque", owner) for name in names if name not in sizes})
        return value.reshaped(tuple([substitute(size, sizes) for size in value.shape]))

    items = items_at(run, 0)
    first = tuple(map(singled_out, items))
    # In `zip(weights, weights[1:])` one tensor stands for two items.
    return first if met and len(set(met)) == len(met) else items


def any_item(facts: Facts, entries: Sequence[Value]) -> Value:
    """Return a value that covers every item."""
    turns = [Run(items_at(entry, opaque()), 1) if type(entry) is Run else entry for entry in entries]
    return Join(facts).all(flattened(turns))


def spelled_out(facts: Facts, entries: Sequence[Value]) -> Sequence[Value]:
    """Return `entries` without those runs whose length is a small constant after all."""
    if not has_runs(entries):
        return entries
    spelled: list[Value] = []
    for entry in entries:
        count = facts.normal(entry.count) if type(entry) is Run else None
        if isinstance(count, int) and count <= MAX_SPELLED:
            spelled += [item for turn in range(count) for item in items_at(entry, turn)]
        else:
            spelled.append(entry)
    return spelled


def item(facts: Facts, entries: Sequence[Value], index: Value) -> Value:
    """Return `entries[index]`, which is `MISSING` if it is out of range for certain."""
    entries, index = spelled_out(facts, entries), facts.normal(index)
    if isinstance(index, int):
        walked = entries[: index + 1] if index >= 0 else entries[index:]
        if not has_runs(walked):
            return entries[index] if -len(entries) <= index < len(entries) else MISSING
    if len(entries) == 1 and type(entries[0]) is Run and len(entries[0].items) == 1 and is_size(index):
        found = items_at(entries[0], index if facts.is_nonnegative(index) else opaque())[0]
        return _batch_at(facts, found, index) if type(found) is Tensor and isinstance(index, int) else found
    return any_item(facts, entries)


def _batch_at(facts: Facts, x: Tensor, index: int) -> Tensor:
    """Return one batch in particular, whose length is no longer that of any of them."""
    lengths: dict[Symbol, Dim] = {}
    for name in {name for size in x.shape or () for name in symbols_of(size)}:
        if name.total is not None and name.most is not None:
            last = name.total - (name.total - 1) // name.most * name.most
            lengths[name] = facts.minimum(name.most, name.total) if index == 0 else last if index == -1 else opaque()
    return x.reshaped(tuple([substitute(size, lengths) for size in x.shape or ()])) if lengths else x


def some_batches(entries: Sequence[Value]) -> list[Value]:
    """Return the entries as a loop meets them that may never reach a short last batch."""
    lengths: dict[Symbol, Dim] = {}

    def unsure(value: Value) -> Value:
        if type(value) is tuple:
            return tuple(map(unsure, value))
        if type(value) is not Tensor or value.shape is None:
            return value
        names = [name for size in value.shape for name in sorted(symbols_of(size)) if name.most is not None]
        lengths.update({name: opaque(least=1) for name in names if name not in lengths})
        return value.reshaped(tuple([substitute(size, lengths) for size in value.shape])) if names else value

    return [Run(unsure(entry.items), entry.count, entry.counter) if type(entry) is Run else entry for entry in entries]


def sliced(facts: Facts, entries: Sequence[Value], key: slice) -> Sequence[Value]:
    entries = spelled_out(facts, entries)
    bounds: list[Value] = [facts.normal(bound) for bound in (key.start, key.stop, key.step)]
    start, stop, step = bounds
    if all(isinstance(bound, int | None) for bound in bounds) and step != 0:
        if not has_runs(entries):
            return entries[start:stop:step]
        if start is None and stop is None and step == -1:
            return backwards(entries)
        if step is None and (start or 0) >= 0:
            if stop is not None and stop >= 0 and not has_runs(entries[:stop]):
                return entries[start:stop]
            if stop is None or stop < 0:
                rest = _without_first(backwards(_without_first(entries, start or 0)), -(stop or 0))
                return backwards(rest)
    return any_number_of(any_item(facts, entries))


def _without_first(entries: Sequence[Value], count: int) -> Sequence[Value]:
    if not has_runs(entries[:count]):
        return entries[count:]
    first = entries[0]
    if type(first) is not Run:
        return _without_first(entries[1:], count - 1)
    if len(entries) > 1 or len(first.items) > 1:
        return any_number_of(UNKNOWN)
    shifted = items_at(first, of_atom(first.counter) + count) if first.counter else first.items
    return [Run(shifted, first.count - count, first.counter)]


def mapped(entries: Sequence[Value], function: Callable[[Value], Value]) -> list[Value]:
    return [
        Run(tuple(map(function, entry.items)), entry.count, entry.counter) if type(entry) is Run else function(entry)
        for entry in entries
    ]


def backwards(entries: Sequence[Value]) -> list[Value]:
    def turned(run: Run) -> Run:
        items = items_at(run, run.count - 1 - of_atom(run.counter)) if run.counter else run.items
        return Run(items[::-1], run.count, run.counter)

    return [turned(entry) if type(entry) is Run else entry for entry in reversed(entries)]


def zipped(facts: Facts, columns: Sequence[Sequence[Value]]) -> list[Value]:
    columns = [spelled_out(facts, column) for column in columns]
    if not any(map(has_runs, columns)):
        return list(zip(*columns, strict=False))
    lengths = [length(column) for column in columns]
    spelled = [len(column) for column in columns if not has_runs(column)]
    if spelled:  # The others are taken to be as long.
        return [tuple(item(facts, column, index) for column in columns) for index in range(min(spelled))]
    shortest = next((size for size in lengths if all(facts.is_nonnegative(other - size) for other in lengths)), None)
    count = opaque() if shortest is None else shortest
    counter = new_counter(count)
    return [Run((tuple(_column_item(facts, column, counter) for column in columns),), count, counter)]


def _column_item(facts: Facts, column: Sequence[Value], counter: Symbol) -> Value:
    if len(column) == 1 and column[0].items == (SOME_INT,):
        return SOME_INT
    return item(facts, column, of_atom(counter))
