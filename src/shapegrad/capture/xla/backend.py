"""A device that JAX drives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.device.backend import Buffer, DeviceBackend, Operands, Part, Program, Sizes
from shapegrad.capture.xla.generators import HOST_OPS, HostPart
from shapegrad.capture.xla.lowerings import LOWERINGS
from shapegrad.capture.xla.programs import Programs
from shapegrad.capture.xla.target import Target
from shapegrad.core.primitive import Primitive
from shapegrad.graph.ir import Graph, Value

PRECISIONS = ("float32", "tensorfloat32", "bfloat16")


class XLA(DeviceBackend):
    def __init__(self, name: str, device: Any, precision: str) -> None:
        super().__init__(name)
        if precision not in PRECISIONS:
            raise ValueError(f"compile: precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        self._target = Target(name, device, precision)

    def upload(self, array: Array) -> Buffer:
        return self._target.upload(array)

    def download(self, buffer: Buffer) -> Array:
        return np.asarray(buffer)

    def extract(self, buffer: Buffer, part: Part) -> Buffer:
        return self._target.extract(buffer, part)

    def supports(self, primitive: Primitive) -> bool:
        return primitive.name in LOWERINGS or primitive.name in HOST_OPS or primitive.unfused is not None

    def keeps_on_host(self, graph: Graph) -> Collection[Value]:
        return HostPart(graph).operands

    def lower(self, graph: Graph, operands: Operands) -> Callable[[Sizes], Program]:
        return Programs(self._target, graph, operands).find
