"""Turns a graph into one program, by the lowerings that eager ops use. An op without one calls back into NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapegrad.backends.native.builder import Builder, Program, Unsupported
from shapegrad.backends.native.chain import Value
from shapegrad.backends.native.registry import lower
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.capture import memory
from shapegrad.capture.fused import lower_fused
from shapegrad.capture.graph import Call, Graph, rehomed
from shapegrad.shapes.spec import Spec


class Stage(NamedTuple):
    """A call of the graph, and the program's steps that it became."""

    call: Call
    steps: range
    in_python: bool


class Lowered(NamedTuple):
    graph: Graph
    program: Program
    stages: list[Stage]


def lower_graph(graph: Graph) -> Lowered:
    lowering = _Lowering(graph)
    stages = [lowering.add(call) for call in graph.calls]
    return Lowered(graph, lowering.program.finish(lowering.locate(graph.outputs), shares_arena=True), stages)


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program = Builder()
        self.homes = {view.buffer: self.program.input(_example(view)) for view in graph.inputs}
        """Where the first element of each of the graph's buffers is in the program."""
        self.last_use = {view.buffer: call for call in graph.calls for view in call.inputs}
        for view in graph.outputs:
            self.last_use.pop(view.buffer, None)
        self.taken = {home.buffer for home in self.homes.values()}

    def locate(self, views: Sequence[View]) -> list[View]:
        for view in views:
            if view.buffer not in self.homes:
                array = (self.graph.state if view.buffer in self.graph.state else self.graph.constants)[view.buffer]
                self.homes[view.buffer] = home = self.program.constant(array)
                self.taken.add(home.buffer)
        return [rehomed(view, self.homes[view.buffer]) for view in views]

    def allocate(self, like: View) -> View:
        return rehomed(like, self.program.allocate((like.size,), like.dtype))

    def add(self, call: Call) -> Stage:
        first = len(self.program.steps)
        inputs = self.locate(call.inputs)
        try:
            results = self._lower(call, inputs) if call.native else None
        except Unsupported:
            results = None
        in_python = results is None
        if results is None:
            del self.program.steps[first:]
            if call.members:  # such as a chain of more axes than a kernel takes
                parts = [self.add(member) for member in call.members]
                return Stage(call, range(first, len(self.program.steps)), any(part.in_python for part in parts))
            results = self._call_back(call, inputs)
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
        if call.name == "assign" and self._may_overlap(*call.inputs):
            inputs = [inputs[0], self.program.duplicate(inputs[1], inputs[1].order)]
        specs = [Spec(view.shape, view.dtype) for view in call.outputs]
        results = lower(self.program, call.name, specs, inputs, call.arguments)
        return None if results is None else self._settle(results, call.outputs)

    def _lower_fused(self, call: Call) -> list[View]:
        def leaf(view: View) -> Value:
            value = self.graph.scalar(view) if view.dtype == "float32" else None
            return self.locate([view])[0] if value is None else value

        if call.members[0].name == "matmul":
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
            if is_last and memory.same_layout(view, output):
                (home,) = self.locate([view])
                if home.buffer.kind == "temporary" and memory.is_whole(home):
                    return home
        return None

    def _may_overlap(self, target: View, value: View) -> bool:
        """Two tensors that were apart in the recording may not be on a later call."""
        return self.graph.region(target.buffer) is self.graph.region(value.buffer)

    def _settle(self, results: Sequence[View], outputs: Sequence[View]) -> list[View]:
        """Return the results on memory of their own, laid out as the views that were recorded on them expect."""
        settled: list[View] = []
        for result, output in zip(results, outputs, strict=True):
            is_shared = result.buffer in self.taken or result in settled
            if is_shared or not memory.same_layout(result, output):
                source, result = result, self.allocate(output)
                self.program.copy(result, source)
            settled.append(result)
        return settled

    def _call_back(self, call: Call, inputs: list[View]) -> list[View]:
        forward, arguments, count = call.forward, call.arguments, len(call.outputs)
        assert forward is not None
        # The program wants what is written first.
        order = [*call.writes, *(index for index in range(len(inputs)) if index not in call.writes)]
        positions = [count + order.index(index) for index in range(len(inputs))]

        def run(*arrays: Array) -> None:
            values = forward(*[arrays[position] for position in positions], **arguments)
            for array, value in zip(arrays[:count], values if isinstance(values, tuple) else (values,), strict=False):
                array[...] = value

        results = [self.allocate(output) for output in call.outputs]
        operands = [inputs[index] for index in order]
        written = len(call.writes)
        function = np.errstate(all="ignore")(run) if call.pure else run
        self.program.call(function, [*results, *operands[:written]], operands[written:])
        return results


def _example(view: View) -> Array:
    """Return an array that has the layout of `view`, and must not be read."""
    strides = [stride * view.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(np.empty(1, view.dtype), view.shape, strides)
