"""The NumPy back end of `sg.compile`: runs a graph's ops one after the other, as they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shapegrad.backends import reference
from shapegrad.backends.eager import BACKENDS
from shapegrad.backends.reference import Array, Kernel
from shapegrad.capture.backend import Executable, Sizes
from shapegrad.capture.errors import Miss
from shapegrad.capture.native.buffers import OtherAliasing, allocator, assign_buffers
from shapegrad.core.primitive import Primitive
from shapegrad.graph.ir import Graph, Op, Value
from shapegrad.shapes.spec import Spec


class NumPyBackend:
    name = "numpy"

    def supports(self, primitive: Primitive) -> bool:
        return True

    def compile(self, graph: Graph) -> Executable:
        return _NumPyExecutable(graph)


class _NumPyExecutable(Executable):
    def find(self, sizes: Sizes) -> Callable[..., Any] | Miss:
        graph, numbers = self.graph, self.numbers_at(sizes)
        try:
            assign_buffers(graph, numbers, as_recorded=sizes == self.recorded)
        except OtherAliasing as error:
            return Miss(str(error))
        run = evaluator(graph, numbers)
        return self.remember(sizes, lambda *arrays: run({**graph.state, **dict(zip(self.inputs, arrays, strict=True))}))

    def remark(self) -> str:
        return "NumPy runs them one by one"


def evaluator(graph: Graph, numbers: Callable[[Any], Any]) -> Callable[[Mapping[Value, Array]], list[Array]]:
    """Return the function from the arrays of the graph's inputs, numbers and state to those of its outputs."""
    last_use = {value: op for op in graph.ops for value in (*op.outputs, *op.inputs)}
    for value in graph.outputs:
        last_use.pop(value, None)
    kernels: dict[Op, Kernel] = {}

    def run(given: Mapping[Value, Array]) -> list[Array]:
        arrays = {**graph.constants, **given}
        for op in graph.ops:
            operands = [arrays[value] for value in op.inputs]
            if op not in kernels:
                kernels[op] = _kernel(op, operands, numbers)
            results = kernels[op](*operands)
            for value, result in zip(op.outputs, results if isinstance(results, tuple) else (results,), strict=True):
                arrays[value] = result if op.is_view else _laid_out(result, value)
            for value in (*op.inputs, *op.outputs):
                if last_use.get(value) is op:
                    arrays.pop(value, None)
        return [arrays[value] for value in graph.outputs]

    return run


def _kernel(op: Op, operands: list[Array], numbers: Callable[[Any], Any]) -> Kernel:
    arguments = {name: numbers(each) for name, each in op.arguments.items()}
    if op.is_view:
        return reference.plan_view(op.primitive.forward, arguments)
    specs = tuple(Spec(numbers(value.shape), value.dtype) for value in op.outputs)
    program = BACKENDS[op.backend].plan(op.name, operands, specs, arguments)
    return program or reference.plan(op.name, op.primitive.forward, specs, arguments)


def _laid_out(result: Array, value: Value) -> Array:
    """The views that were recorded on it expect the layout that it had then."""
    if result.transpose(value.order).flags.c_contiguous:
        return result
    np.copyto(array := allocator(value, result.shape)(), result)
    return array
