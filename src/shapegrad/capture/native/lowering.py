"""Turns a schedule into one program, by the lowerings that eager ops use. An op without one calls back into NumPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapegrad.backends import native
from shapegrad.backends.native.builder import PRECISIONS, Builder, Program, Unsupported
from shapegrad.backends.native.chain import Value
from shapegrad.backends.native.registry import lower, needs_plain_sizes
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.capture.native.fused import PRODUCTS, lower_fused
from shapegrad.capture.native.packing import PackedProgram, keep_packed
from shapegrad.capture.native.schedule import Call, Schedule, rehomed
from shapegrad.formulas.environment import mapped
from shapegrad.formulas.numbers import symbolic_in
from shapegrad.shapes.spec import Spec

_KernelFor: TypeAlias = Callable[[Sequence[Array], Sequence[Array], Mapping[str, Any]], Program | None]

_MOST_SIZES = 512
_STORES = ("assign", "assign_at", "add_to")


class Stage(NamedTuple):
    """A call of the schedule, and the program's steps that it became."""

    call: Call
    steps: range
    in_python: bool


class Lowered(NamedTuple):
    schedule: Schedule
    program: Program | PackedProgram
    stages: list[Stage]
    numbers: list[Any]
    """The symbolic numbers whose values the program takes first, if there are any."""


def lower_schedule(schedule: Schedule) -> Lowered:
    lowering = _Lowering(schedule)
    stages = [lowering.add(call) for call in schedule.calls]
    return Lowered(schedule, lowering.finish(), stages, lowering.program.numbers)


class _Lowering:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.program = Builder()
        self.homes = {view.buffer: self.program.input(view) for view in schedule.inputs}
        """Where the first element of each of the schedule's buffers is in the program."""
        self.last_use = {view.buffer: call for call in schedule.calls for view in call.inputs}
        for view in schedule.outputs:
            self.last_use.pop(view.buffer, None)
        self.taken = {home.buffer for home in self.homes.values()}

    def finish(self) -> Program | PackedProgram:
        schedule, results = self.schedule, self.locate(self.schedule.outputs)
        written, lasting = schedule.written(), schedule.state | schedule.constants
        steady = lasting.keys() & self.homes.keys() - written if all(call.pure for call in schedule.calls) else ()
        weights = {self.homes[buffer].buffer: lasting[buffer] for buffer in steady}
        return keep_packed(self.program, results, weights, writes_lasting_memory=any(map(schedule.is_shared, written)))

    def locate(self, views: Sequence[View]) -> list[View]:
        for view in views:
            if view.buffer not in self.homes:
                array = (self.schedule.state if view.buffer in self.schedule.state else self.schedule.constants)[
                    view.buffer
                ]
                self.homes[view.buffer] = home = self.program.constant(array)
                self.taken.add(home.buffer)
        return [rehomed(view, self.homes[view.buffer]) for view in views]

    def allocate(self, like: View) -> View:
        return rehomed(like, self.program.allocate((like.size,), like.dtype))

    def add(self, call: Call) -> Stage:
        first = len(self.program.steps)
        inputs = self.locate(call.inputs)
        views = (*inputs, *call.outputs)
        is_deferred = call.native and call.pure and needs_plain_sizes(call.name, views, call.arguments)
        try:
            results = self._lower(call, inputs) if call.native and not is_deferred else None
        except Unsupported:
            results = None
        in_python = results is None
        if results is None:
            del self.program.steps[first:]
            if call.members:  # such as a chain of more axes than a kernel takes
                parts = [self.add(member) for member in call.members]
                return Stage(call, range(first, len(self.program.steps)), any(part.in_python for part in parts))
            results = self._call_back(call, inputs, _lowered_at_each_size(call) if is_deferred else None)
        for output, result in zip(call.outputs, results, strict=True):
            self.homes[output.buffer] = result
        self.taken.update(result.buffer for result in results)
        return Stage(call, range(first, len(self.program.steps)), in_python)

    def _lower(self, call: Call, inputs: list[View]) -> list[View] | None:
        if call.members:
            return self._lower_fused(call)
        if call.name == "copy" and call.pure:
            result = self.allocate(call.outputs[0])
            self.program.copy(result, inputs[0])
            return [result]
        if call.name in _STORES and self._may_overlap(*call.inputs[:2]):
            inputs = [inputs[0], self.program.duplicate(inputs[1], inputs[1].order), *inputs[2:]]
        specs = [Spec(view.shape, view.dtype) for view in call.outputs]
        results = lower(self.program, call.name, specs, inputs, call.arguments)
        return None if results is None else self._settle(results, call.outputs)

    def _lower_fused(self, call: Call) -> list[View]:
        def leaf(view: View) -> Value:
            value = self.schedule.scalar(view) if view.dtype in PRECISIONS else None
            if value is None:
                return self.locate([view])[0]
            return np.float64(value) if view.dtype == "float64" else value

        if call.members[0].name in PRODUCTS:
            results = lower_fused(self.program, call, leaf, self.locate(call.members[0].inputs), ())
            return self._settle(results, call.outputs)
        *others, last = call.outputs
        into = [*map(self.allocate, others), self._reuse(call, last, call.inputs) or self.allocate(last)]
        return list(lower_fused(self.program, call, leaf, (), into))

    def _reuse(self, call: Call, output: View, candidates: Sequence[View]) -> View | None:
        """Return an input that nothing needs after `call`, if `output` can take its place. That is warm in cache."""
        for view in candidates:
            is_last = (
                self.last_use.get(view.buffer) is call and sum(each.buffer is view.buffer for each in call.inputs) == 1
            )
            if is_last and view.is_laid_out_as(output):
                (home,) = self.locate([view])
                if home.buffer.kind == "temporary" and home.is_whole():
                    return home
        return None

    def _may_overlap(self, target: View, value: View) -> bool:
        """Two tensors that were apart in the recording may not be on a later call."""
        return self.schedule.region(target.buffer) is self.schedule.region(value.buffer)

    def _settle(self, results: Sequence[View], outputs: Sequence[View]) -> list[View]:
        """Return the results on memory of their own, laid out as the views that were recorded on them expect."""
        settled: list[View] = []
        for result, output in zip(results, outputs, strict=True):
            is_shared = result.buffer in self.taken or result in settled
            if is_shared or (result.strides != output.strides and result.size):
                source, result = result, self.allocate(output)
                self.program.copy(result, source)
            settled.append(result)
        return settled

    def _call_back(self, call: Call, inputs: list[View], kernel_for: _KernelFor | None) -> list[View]:
        forward, arguments, count = call.forward, call.arguments, len(call.outputs)
        # The program wants what is written first.
        order = [*call.writes, *(index for index in range(len(inputs)) if index not in call.writes)]
        positions = [count + order.index(index) for index in range(len(inputs))]

        varying = symbolic_in([*arguments.values()])
        integers, reals = ([each for each in varying if isinstance(each, int) is whole] for whole in (True, False))
        names = [id(each) for each in (*integers, *reals)]

        def run(*arrays: Any) -> None:
            given = arguments
            if names:
                numbers = dict(zip(names, arrays[-len(names) :], strict=True))
                given = {name: mapped(lambda leaf: numbers.get(id(leaf), leaf), given[name]) for name in given}
            operands = [arrays[position] for position in positions]
            kernel = kernel_for and kernel_for(operands, arrays[:count], given)
            values = kernel(*operands) if kernel else forward(*operands, **given)  # type: ignore[misc]
            for array, value in zip(arrays[:count], values if isinstance(values, tuple) else (values,), strict=False):
                array[...] = value

        results = [self.allocate(output) for output in call.outputs]
        operands = [inputs[index] for index in order]
        written = len(call.writes)
        function = np.errstate(all="ignore")(run) if call.pure else run
        self.program.call(function, [*results, *operands[:written]], operands[written:], integers, reals)
        return results


def _lowered_at_each_size(call: Call) -> _KernelFor:
    """Return what finds a program for this one call, so that the rest of the step need not be lowered again."""
    programs: dict[Hashable, Program | None] = {}

    def kernel_for(inputs: Sequence[Array], outputs: Sequence[Array], arguments: Mapping[str, Any]) -> Program | None:
        key = *[(each.shape, each.strides) for each in inputs], *arguments.values()
        if (program := programs.get(key)) is None:
            if len(programs) >= _MOST_SIZES:
                programs.clear()
            specs = [Spec(array.shape, view.dtype) for array, view in zip(outputs, call.outputs, strict=True)]
            program = programs[key] = native.plan(call.name, inputs, specs, arguments)
        return program

    return kernel_for
