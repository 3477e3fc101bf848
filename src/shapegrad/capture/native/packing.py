"""Keeps what a program derives from its weights, such as their packed form, for as long as they do not change."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from shapegrad.backends.native import machine
from shapegrad.backends.native.builder import Builder, Derivation, Program
from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array
from shapegrad.core.storage import Watch
from shapegrad.formulas.numbers import symbolic_in

_BUDGET_BYTES = 128 << 20
"""For one program. It holds a ResNet-50, and a larger model is not doubled."""
_LEAST_WAIT, _WORTHWHILE_USES, _MOST_WAIT = 3, 8, 192
"""Packing to memory that lasts is slower than packing for one use. So after a change it waits for some calls without
one, and for twice as many each time that the packs were not used often enough to repay it."""
_TOLERATED_SHARE = 0.25
"""If no more of the bytes have changed, it is faster to pack those anew than to run without any."""

_CHECKING = threading.Lock()
"""Nobody waits for it: a call that finds it taken packs as it goes."""


class _Packed:
    """The result of one derivation. All programs that derive the same from the same memory share it."""

    def __init__(self, program: Program, sources: Sequence[Array], nbytes: int) -> None:
        self.sources, self.nbytes, self._program = sources, nbytes, program
        self._held = held = list[Array]()
        self.watch = Watch(sources, lambda _: held.clear())

    def array(self) -> Array:
        self.watch.update()
        if not self._held:
            self._held.append(self._program())
        return self._held[0]


_SHARED: WeakValueDictionary[Hashable, _Packed] = WeakValueDictionary()


class PackedProgram:
    """Runs as `plain` does, but takes the packed weights as they were while the weights stay the same."""

    def __init__(self, plain: Program, fast: Program, packs: list[_Packed], skipped: list[int], share: float) -> None:
        self._plain, self._fast, self._packs, self._skipped = plain, fast, packs, skipped
        self.arena_bytes = fast.arena_bytes
        self.packed_bytes = sum(pack.nbytes for pack in set(packs))
        self._tolerated_bytes = share * self.packed_bytes
        self._readers = [pack for pack in packs for _ in pack.sources]
        self._changed: set[int] = set()
        self._watch = Watch([array for pack in packs for array in pack.sources], self._changed.update)
        self._watch.update()
        self._changed.clear()
        self._arrays: list[Array] = []
        self._wait, self._calls_to_wait, self._uses = _LEAST_WAIT, 0, 0

    def __call__(self, *arguments: Any) -> Any:
        packed = self._packed()
        return self._fast(*arguments, *packed) if packed else self._plain(*arguments)

    def profile(self, *arguments: Any) -> tuple[Any, list[int]]:
        """Return the results, and the nanoseconds of each step of the plain program."""
        if not (packed := self._packed()):
            return self._plain.profile(*arguments)
        results, nanoseconds = self._fast.profile(*arguments, *packed)
        for position in self._skipped:
            nanoseconds.insert(position, 0)
        return results, nanoseconds

    def _packed(self) -> list[Array]:
        """Return the packed weights as they are now, or none if this call is better off without."""
        if not _CHECKING.acquire(blocking=False):
            return []
        try:
            self._watch.update()
            if self._changed:
                self._note_changes()
            if self._calls_to_wait:
                self._calls_to_wait -= 1
                return []
            self._arrays = self._arrays or [pack.array() for pack in self._packs]
            self._uses += 1
            return self._arrays
        except MemoryError:
            return []
        finally:
            _CHECKING.release()

    def _note_changes(self) -> None:
        self._arrays, stale = [], {self._readers[position] for position in self._changed}
        if sum(pack.nbytes for pack in stale) > self._tolerated_bytes:
            if self._uses:
                self._wait = min(2 * self._wait, _MOST_WAIT) if self._uses < _WORTHWHILE_USES else _LEAST_WAIT
            self._calls_to_wait, self._uses = self._wait, 0
        for pack in stale:
            pack.watch.update()  # This frees its memory.
        self._changed.clear()


def keep_packed(
    builder: Builder, results: Sequence[View], weights: Mapping[Buffer, Array], *, writes_lasting_memory: bool
) -> Program | PackedProgram:
    """Finish a program. `weights` are those of its constants that none of its own steps names as written."""
    plain = builder.finish(results, shares_arena=True)
    read = {view.buffer for step in builder.steps for view in step.operands if view}
    kept: dict[Derivation, _Packed] = {}
    room, counted = _BUDGET_BYTES, set[Hashable]()
    for derivation in builder.derivations:
        if derivation.result.buffer in read and (key := _key(derivation, weights)) is not None:
            nbytes = derivation.result.buffer.nbytes
            if key in counted or nbytes <= room:
                room -= 0 if key in counted else nbytes
                counted.add(key)
                sources = [weights[buffer] for buffer in derivation.sources()]
                kept[derivation] = _SHARED[key] = _SHARED.get(key) or _Packed(
                    builder.alone(derivation), sources, nbytes
                )
    if not kept:
        return plain
    fast = builder.given(list(kept))
    remaining = set(map(id, fast.steps))
    skipped = [position for position, step in enumerate(builder.steps) if id(step) not in remaining]
    # What it writes may turn out to overlap a weight. That shows as a change before the call, too early to pack.
    share = 0 if writes_lasting_memory else _TOLERATED_SHARE
    return PackedProgram(plain, fast.finish(results, shares_arena=True), list(kept.values()), skipped, share)


def _key(derivation: Derivation, weights: Mapping[Buffer, Array]) -> Hashable | None:
    """Return what tells a derivation from others in any program, or None if it may differ from call to call."""
    if not all(buffer in weights for buffer in derivation.sources()):
        return None
    # A pack keeps its sources alive, so no other array takes their `id`.
    names: dict[Buffer, int] = {buffer: id(weights[buffer]) for buffer in derivation.sources()}

    def place(view: View) -> Hashable:
        return names.setdefault(view.buffer, len(names)), view.dtype, view.shape, view.strides, view.offset

    steps = tuple(
        step._replace(operands=()) + tuple(view and place(view) for view in step.operands) for step in derivation.steps
    )
    return None if symbolic_in(steps) else (machine.info().instruction_set, steps)
