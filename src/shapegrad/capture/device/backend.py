"""What a kind of device must provide: a way there and back, and pure functions on its buffers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

from shapegrad.backends.reference import Array
from shapegrad.capture.backend import Executable, Sizes
from shapegrad.capture.device.executable import DeviceExecutable
from shapegrad.capture.device.operands import Alias, Buffer, Operands, Outcome, Program
from shapegrad.capture.device.traffic import Traffic
from shapegrad.core.primitive import Primitive
from shapegrad.core.residence import Part
from shapegrad.graph.ir import Graph, Value

__all__ = ["Alias", "Buffer", "DeviceBackend", "Operands", "Outcome", "Part", "Program", "Sizes"]


class DeviceBackend(ABC):
    """Each compiled function has its own. Those of one `name` share the copies on that device."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.traffic = Traffic(name)

    @abstractmethod
    def upload(self, array: Array) -> Buffer:
        """Return a copy of `array`, which has any strides. It shares no memory with it, and has read all of it."""

    @abstractmethod
    def download(self, buffer: Buffer) -> Array:
        """Return the values of `buffer`. The array may share its memory."""

    @abstractmethod
    def extract(self, buffer: Buffer, part: Part) -> Buffer:
        """Return a part of `buffer` on memory of its own, without a visit to the host."""

    @abstractmethod
    def lower(self, graph: Graph, operands: Operands) -> Callable[[Sizes], Program]:
        """Return what gives the program for some sizes. That may raise `OtherAliasing`."""

    def supports(self, primitive: Primitive) -> bool:
        return True

    def keeps_on_host(self, graph: Graph) -> Collection[Value]:
        """Return the inputs and state that its programs take as arrays, such as a generator's."""
        return ()

    def compile(self, graph: Graph) -> Executable:
        return DeviceExecutable(graph, self)
