"""The graph of a fused op's definition in plain ops, traced without running a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends.dtypes import named
from shapegrad.capture.xla.lowerings.table import Array, Unsupported
from shapegrad.core.memory import array_of
from shapegrad.core.mode import Interpreter, interpreting, no_grad
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.graph.ir import Graph, Op
from shapegrad.graph.tracer import Tracer
from shapegrad.shapes.solver import DATA_DEPENDENT


def _zeros(like: Any) -> Tensor:
    if any(size is DATA_DEPENDENT for size in like.shape):
        raise Unsupported("with a shape that depends on values")
    return wrap(np.zeros(like.shape, named(like.dtype)))


class _ShapesOnly(Interpreter):
    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        if primitive.view:
            return primitive.proceed(inputs, arguments)
        return tuple(map(_zeros, primitive.infer(inputs, arguments)[0]))


class _Tracer(Tracer):
    def refuse(self, reason: str) -> None:
        raise Unsupported(f"(because {reason})")

    def will_read(self, tensor: Tensor, call: str) -> None:
        self.refuse(f"{call} reads a tensor's values")


def definition(op: Op, inputs: Sequence[Array], arguments: dict[str, Any]) -> Graph:
    if op.primitive.unfused is None or op.writes:
        raise Unsupported
    tracer, tensors = _Tracer(), list(map(_zeros, inputs))
    for tensor in tensors:
        tracer.add_input(array_of(tensor), tensor.shape)
    with no_grad(), interpreting(_ShapesOnly()), interpreting(tracer):
        found = op.primitive.unfused(*tensors, **arguments)
    results = [found] if isinstance(found, Tensor) else found
    if len(results) != len(op.outputs):
        raise Unsupported
    tracer.graph.outputs += [tracer.value_of(array_of(each)) for each in results]
    for inner in tracer.graph.ops:
        inner.line = op.line
    return tracer.graph
