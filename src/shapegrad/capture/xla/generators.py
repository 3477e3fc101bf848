"""The part of a graph that stays on the host: the random generators, and the draws that only NumPy can repeat.

So a replay draws what an eager call does, and a draw between two steps brings nothing back from the device.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.errors import CaptureError
from shapegrad.formulas.environment import with_terms
from shapegrad.graph.ir import Graph, Op, Value
from shapegrad.shapes.symbolic.sizes import Dim

HOST_OPS = ("next_key", "normal", "randint", "randperm")
"""The samplers among them reject some numbers, so each sample's place in the stream depends on all before it."""


class HostPart:
    def __init__(self, graph: Graph) -> None:
        lasting = {*graph.inputs, *graph.state}
        roots = {op.inputs[0].root for op in graph.ops if op.name == "next_key"}
        generators, ops = set(roots), set[Op]()
        for op in reversed(graph.ops):
            changed = {value.root for value in (*op.outputs, *(op.inputs[position] for position in op.writes))}
            if op.name in HOST_OPS or changed & roots or any(value.root in generators for value in op.inputs):
                ops.add(op)
                roots.update(value.root for value in op.inputs)
        self.ops = [op for op in graph.ops if op in ops]
        self.others = [op for op in graph.ops if op not in ops]
        self.operands = [value for value in (*graph.inputs, *graph.state) if value in roots]
        self.written = graph.written().intersection(self.operands)
        made = {value for op in self.ops for value in op.outputs if value.view is None} | roots & lasting
        for op in self.others:
            if any(op.inputs[position].root in roots for position in op.writes):
                raise CaptureError(f"compile: `{op.name}` at {op.line} writes on the device to a generator's state")
        used = [*(value for op in self.others for value in op.inputs), *graph.outputs]
        self.results = list(dict.fromkeys(value.root for value in used if value.root in made))
        """What the device needs."""
        self._constants = graph.constants

    def run(self, roots: dict[Value, Array], number: Callable[[Dim], Any]) -> list[Array]:
        """Return `results`, given the arrays of `operands` and of the graph's numbers. It writes to the former."""
        arrays = ChainMap({}, roots, self._constants)
        for op in self.ops:
            arguments = {name: with_terms(number, each) for name, each in op.arguments.items()}
            found = op.primitive.forward(*(arrays[value] for value in op.inputs), **arguments)
            for value, array in zip(op.outputs, found if isinstance(found, tuple) else (found,), strict=False):
                arrays[value] = np.asarray(array, value.dtype)
        return [arrays[value].copy() for value in self.results]
