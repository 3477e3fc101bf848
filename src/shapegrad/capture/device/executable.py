"""Runs a device's programs on tensors: finds their copies there, and leaves the new values there."""

from __future__ import annotations

import bisect
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.backend import REMEMBERED_SIZES, Executable, Sizes
from shapegrad.capture.device.operands import Alias, Block, Buffer, Entangled, Operands, Outcome, Program, find_blocks
from shapegrad.capture.device.signals import signals_held
from shapegrad.capture.errors import Miss
from shapegrad.capture.native.buffers import OtherAliasing, allocator
from shapegrad.capture.tables import size
from shapegrad.core.clock import mark_written, mark_written_away
from shapegrad.core.residence import LOCK, Copy, adopt, copy_on, report, transfers
from shapegrad.core.storage import fetch, span
from shapegrad.graph.ir import Graph, Value

if TYPE_CHECKING:
    from shapegrad.capture.device.backend import DeviceBackend

_MOST_LOWERINGS = 64
_SHARED = "runs while a NumPy array shares the memory of"
_buffer_of = operator.attrgetter("buffer")


class _Lowering:
    """The programs for one way in which the operands overlap. A position counts inputs, then state, then blocks."""

    def __init__(self, executable: DeviceExecutable, blocks: tuple[Block, ...]) -> None:
        values, aliases = list(executable.values), dict[Value, Alias]()
        for block in blocks:
            values.append(whole := Value((block.size,), values[block.members[0][0]].dtype))
            aliases |= {values[position]: Alias(whole, offset, strides) for position, offset, strides in block.members}
        host = executable.on_host
        own = [at for at, value in enumerate(executable.values) if value not in aliases and at not in host]
        written = [*(at for at in own if at in executable.written), *range(len(executable.values), len(values))]
        read = [at for at in own if at not in executable.written]
        self.blocks, self.positions, self.donated = blocks, written + read, len(written)
        self.copies: list[Copy | None] = [None] * len(self.positions)
        """Those of the state, as the last run left them."""
        donated, kept, arrays = ([values[at] for at in each] for each in (written, read, host))
        operands = Operands(donated, kept, arrays, aliases)
        lowered = executable.device.lower(executable.graph, operands)
        self.program: Callable[[Sizes], Program] = functools.lru_cache(REMEMBERED_SIZES)(lowered)


class DeviceExecutable(Executable):
    uses_host_memory = False

    def __init__(self, graph: Graph, device: DeviceBackend) -> None:
        super().__init__(graph)
        self.device = device
        self.values = [*self.inputs, *graph.state]
        positions = {value: position for position, value in enumerate(self.values)}
        # Empty arrays overlap nothing, so two names for one would have its buffer donated twice.
        self.written = {positions[value] for value in graph.written() if value in positions and 0 not in value.shape}
        self.on_host = [positions[value] for value in dict.fromkeys((*graph.numbers, *device.keeps_on_host(graph)))]
        self._state = tuple(graph.state.values())
        self._writes_inputs = min(self.written, default=len(self.inputs)) < len(self.inputs)
        self._written_spans = _merged([span(graph.state[value])[:2] for value in graph.written() & graph.state.keys()])
        self._lowering = functools.lru_cache(_MOST_LOWERINGS)(functools.partial(_Lowering, self))
        self._arguments: list[Copy] = []
        """The copies that the last run made of its inputs. They are kept for one call, in case those come again."""
        self._moved = 0, 0
        self._usual: _Lowering | None = None
        """For calls whose inputs overlap nothing that is written."""
        with contextlib.suppress(Entangled):  # Each call finds that too.
            apart = [np.empty(0)] * len(self.inputs)
            self._usual = self._lowering(find_blocks([*apart, *self._state], self.written, self.on_host))

    def find(self, sizes: Sizes) -> Callable[..., Any] | Miss:
        try:
            if self._usual is not None:
                self._usual.program(sizes)  # An error in compiling it must not pass for one in the values.
        except OtherAliasing as error:
            return Miss(str(error), is_final=True)
        numbers = self.numbers_at(sizes)
        allocators = [allocator(value, numbers(value.shape)) for value in self.graph.outputs]
        return self.remember(sizes, functools.partial(self._call, sizes, allocators))

    def remark(self) -> str:
        there, back = map(size, self._moved)
        return f"They run on {self.device.name}. The latest replay moved {there} there, and {back} back"

    def _call(self, sizes: Sizes, allocators: list[Callable[[], Array]], *inputs: Array) -> list[Array] | Miss:
        arrays, lowering = [*inputs, *self._state], self._usual
        try:
            if lowering is None or self._writes_inputs or any(map(self._overlaps_written_state, inputs)):
                lowering = self._lowering(find_blocks(arrays, self.written, self.on_host))
            program = lowering.program(sizes)
        except (Entangled, OtherAliasing) as error:
            return Miss(str(error), is_final=True)
        arrays += [block.array(arrays) for block in lowering.blocks]
        with LOCK:
            before = transfers.uploaded_bytes, transfers.downloaded_bytes
            outcome = self._run(lowering, program, arrays)
            self._moved = transfers.uploaded_bytes - before[0], transfers.downloaded_bytes - before[1]
            outputs = [allocate() for allocate in allocators]  # The device is busy meanwhile.
            for value, array, buffer in zip(self.graph.outputs, outputs, outcome.outputs, strict=True):
                adopt(self.device, array, buffer).ledger = (
                    self.device.traffic if value in self.graph.gradients else None
                )
        if outcome.check is not None:
            outcome.check()
        return outputs

    def _overlaps_written_state(self, array: Array) -> bool:
        start, stop, _ = span(array)
        after = bisect.bisect_left(self._written_spans, (stop,))
        return after > 0 and self._written_spans[after - 1][1] > start

    def _run(self, lowering: _Lowering, program: Program, arrays: list[Array]) -> Outcome:
        host = [arrays[position] for position in self.on_host]
        fetch(*host)
        mark_written(*[arrays[position] for position in self.on_host if position in self.written])
        volatile: list[Copy] = []
        try:
            copies = self._gather(lowering, arrays, volatile)
            buffers, written = list(map(_buffer_of, copies)), copies[: lowering.donated]
            with signals_held():
                outcome = program(buffers[: lowering.donated], buffers[lowering.donated :], host)
                exposed = self._store(written, outcome.written)
        finally:
            for copy in volatile:
                if copy.is_newer:  # Another thread has ended the lease since.
                    copy.storage.copies.settle()
                copy.drop()
        report(exposed, _SHARED)
        return outcome

    def _gather(self, lowering: _Lowering, arrays: list[Array], volatile: list[Copy]) -> list[Copy]:
        """Return the copy of each operand. Those that will serve only this once are added to `volatile` too."""
        traffic, first, state = self.device.traffic, len(self.inputs), range(len(self.inputs), len(self.values))
        copies: list[Any] = list(lowering.copies)
        arguments = []
        for index in [index for index, copy in enumerate(copies) if copy is None or copy.buffer is None]:
            position = lowering.positions[index]
            copy = copies[index] = copy_on(self.device, arrays[position], will_write=index < lowering.donated)
            if copy.storage.is_volatile:
                volatile.append(copy)
                if position in state:
                    traffic.note(_SHARED, copy.place.shape)
            elif position < first and index >= lowering.donated:
                arguments.append(copy)
            else:
                copy.ledger = copy.ledger or traffic
                lowering.copies[index] = copy if position in state else None
        for copy in set(self._arguments).difference(arguments):
            if copy.ledger is None and not copy.is_newer:
                copy.drop()
        self._arguments = arguments
        return copies

    def _store(self, written: Sequence[Copy], buffers: Sequence[Buffer]) -> list[Copy]:
        """Return the copies that had to go back to the host at once, since arrays show their memory."""
        traffic, exposed = self.device.traffic, []
        for copy, buffer in zip(written, buffers, strict=True):
            copy.buffer = buffer
            if not copy.is_only:
                copy.take_lead()
                exposed += [copy] if copy.storage.is_exposed else []
            if copy.ledger is not None:
                copy.ledger = traffic
        mark_written_away(*[copy.storage for copy in written])
        traffic.steps += 1
        for copy in exposed:
            copy.storage.copies.settle()
        return exposed


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the same addresses as spans that are in order and apart."""
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, stop = merged[-1][0], max(stop, merged.pop()[1])
        merged.append((start, stop))
    return merged
