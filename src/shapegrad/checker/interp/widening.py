"""Finding a state that covers any number of a loop's turns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from shapegrad.checker.interp.path import Path
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import Container, List, Snapshot
from shapegrad.checker.values.joins import Join, blurred
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, Run, Value
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, opaque, tick


class _Growth(NamedTuple):
    """A list, or a tuple under `key`, to which each turn adds `items`."""

    container: Container
    key: Value
    base: tuple[Value, ...]
    items: tuple[Value, ...]
    is_regular: bool


class Widening:
    def __init__(self, path: Path, counter: Symbol | None) -> None:
        self.path = path
        self.since = tick()
        self.varying_since = counter.born - 1 if counter else self.since
        self.is_stable = False
        self._growths: dict[tuple[int, Value], _Growth] = {}

    @contextmanager
    def turn(self, *, last: bool) -> Iterator[None]:
        """Undo the turn that runs inside, and widen the state by what it changed. The `last` gives up on that."""
        heap = self.path.heap
        before = heap.snapshot()
        try:
            yield
        finally:
            heap.release(before)
        self.is_stable = True
        for container, old in before.saved.values():
            if isinstance(container, List):
                heap.replace(container, self._widen_list(container, old, last=last))
            else:
                changed = {key: new for key, new in container.items() if old.get(key, MISSING) is not new}
                widened = {
                    key: self._widen(container, key, old.get(key, MISSING), new, last=last)
                    for key, new in changed.items()
                }
                heap.replace(container, {**old, **widened})

    def _widen_list(self, container: List, old: list[Value], *, last: bool) -> Sequence[Value]:
        if has_grown(old, container) and not last:
            return self._grow(container, None, old, container)
        self._growths.pop((id(container), None), None)
        joined = sequences.any_number_of(UNKNOWN) if last else Join(self.path.facts, self.since).entries(old, container)
        self.is_stable &= joined is old
        return joined

    def _widen(self, container: Container, key: Value, old: Value, new: Value, *, last: bool) -> Value:
        if old is MISSING:
            return new
        if type(old) is tuple and type(new) is tuple and has_grown(old, new) and not last:
            return tuple(self._grow(container, key, old, new))
        self._growths.pop((id(container), key), None)
        joined = Join(self.path.facts, self.since).values(old, new)
        self.is_stable &= joined is old
        return UNKNOWN if last and joined is not old else joined

    def _grow(self, container: Container, key: Value, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        join, added = Join(self.path.facts, self.since), tuple(new[len(old) :])
        earlier = self._growths.get((id(container), key))
        base = earlier.base if earlier else tuple(old)
        previous = earlier.items if earlier else base[-len(added) :]
        is_regular = not sequences.has_runs(added) and (
            not earlier or (earlier.is_regular and len(previous) == len(added))
        )
        if not is_regular:
            added = (sequences.any_item(self.path.facts, [*added, *(previous if earlier else ())]),)
        alike = len(previous) == len(added) and not sequences.has_runs(previous)
        joined = join.values(previous, added) if alike else added
        self.is_stable &= joined is previous
        items = joined if earlier or joined is previous else added
        self._growths[id(container), key] = _Growth(container, key, base, items, is_regular)
        return [*base, Run(blurred(items, self.varying_since), opaque())]

    def finish(self, turns: Dim) -> None:
        """Give each growing sequence its length after so many `turns`."""
        for container, key, base, items, is_regular in self._growths.values():
            count = turns if is_regular else opaque()
            if len(base) >= len(items) and all(ours is theirs for ours, theirs in zip(base[::-1], items[::-1])):  # noqa: B905
                base, count = base[: -len(items)], count + 1
            entries = (*base, Run(blurred(items, self.varying_since), count))
            if isinstance(container, List):
                self.path.heap.replace(container, entries)
            else:
                self.path.heap.store(container, key, entries)


def has_grown(old: Sequence[Value], new: Value) -> bool:
    if not isinstance(new, (tuple, List)) or len(new) <= len(old):
        return False
    return all(ours is theirs for ours, theirs in zip(old, new, strict=False))


def is_unchanged(path: Path, before: Snapshot) -> bool:
    """Tell whether a turn left every value as it found it, so that the next would do just the same."""
    join = Join(path.facts)
    for container, old in before.saved.values():
        if isinstance(container, List):
            if join.entries(old, container) is not old:
                return False
        elif any(key in old and join.values(old[key], new) is not old[key] for key, new in container.items()):
            return False
    return True
