"""Gradients that travel together: one all-reduce for several parameters.

A bucket's buffer holds their gradients end to end, and then one flag for each, which says whether any rank had one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.memory import host_values
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.distributed.collectives import TICKET
from shapegrad.distributed.launch import current_world
from shapegrad.graph.python.control import unobserved
from shapegrad.ops.conversion import astype
from shapegrad.shapes.rules import collective as rules

if TYPE_CHECKING:
    from shapegrad.distributed.world import Pending

_travelling: dict[int, Pending] = {}
"""By the address of the buffer: a replay shows the same memory as another array at each step."""


def _send(ticket: Array, buffer: Array, *gradients: Array, bounds: tuple[int, ...], present: tuple[bool, ...]) -> None:
    world = current_world()
    assert world is not None
    _await(ticket, buffer)  # A backward that was abandoned may have left it under way.
    remaining = iter(gradients)
    for (start, stop), is_present in zip(itertools.pairwise(bounds), present, strict=True):
        if is_present:
            gradient = next(remaining)
            np.multiply(gradient, 1 / world.size, out=buffer[start:stop].reshape(gradient.shape), dtype=buffer.dtype)
        else:
            buffer[start:stop] = 0
    buffer[bounds[-1] :] = present
    purpose = f"a backward that averages {len(present)} gradients ({bounds[-1]} numbers of {buffer.dtype.name})"
    _travelling[buffer.ctypes.data] = world.start_all_reduce(buffer, "sum", purpose)


def _await(ticket: Array, buffer: Array) -> None:
    world = current_world()
    if world and (pending := _travelling.get(buffer.ctypes.data)):
        world.wait(pending)
        del _travelling[buffer.ctypes.data]


def _confirm(ticket: Array, buffer: Array, *, used: tuple[bool, ...]) -> None:
    if _flags(buffer, len(used)) != used:
        raise RuntimeError(
            "the other ranks now use other parameters than when this step was compiled; "
            "let all ranks take the same path, or run the step without sg.compile"
        )


def _flags(buffer: Array, count: int) -> tuple[bool, ...]:
    return tuple((buffer[-count:] != 0).tolist())


_SEND = Primitive("send_gradients", rules.exchange, _send, writes=(0, 1))
_AWAIT = Primitive("await_gradients", rules.exchange, _await, writes=(0, 1))
_CONFIRM = Primitive("confirm_gradients", rules.exchange, _confirm, writes=(0,))


class Bucket:
    """Parameters of one dtype, and the buffer in which their gradients are averaged."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self._bounds = (0, *itertools.accumulate(parameter.numel() for parameter in parameters))
        dtype = np.promote_types(parameters[0].dtype, np.float32)
        self._buffer = wrap(np.zeros(self._bounds[-1] + len(parameters), dtype))
        self._present: tuple[bool, ...] = ()

    def send(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """Start to average. A parameter that is not in `gradients` counts as zeros."""
        self._present = tuple(parameter in gradients for parameter in self.parameters)
        own = [gradients[parameter] for parameter in self.parameters if parameter in gradients]
        _SEND.all(TICKET, self._buffer, *own, bounds=self._bounds, present=self._present)

    def receive(self) -> list[tuple[Tensor, Tensor]]:
        """Wait, and return the mean gradient of each parameter that had one on any rank."""
        _AWAIT.all(TICKET, self._buffer)
        used = self._present
        if not all(used):
            # A capture takes these flags for granted, so each replay confirms them.
            used = unobserved(lambda: _flags(host_values(self._buffer), len(self.parameters)))
            _CONFIRM.all(TICKET, self._buffer, used=used)
        spans = itertools.compress(zip(self.parameters, itertools.pairwise(self._bounds), strict=True), used)
        return [
            (parameter, astype(self._buffer[start:stop].reshape(parameter.shape), parameter.dtype, copy=True))
            for parameter, (start, stop) in spans
        ]


def fill_buckets(parameters: Iterable[Tensor], capacity: float) -> list[Bucket]:
    """Return `parameters` in order, in buckets of at most `capacity` bytes. A larger one gets a bucket to itself."""
    groups: list[list[Tensor]] = []
    filled = 0
    for parameter in parameters:
        size = parameter.numel() * parameter.dtype.itemsize
        if not groups or filled + size > capacity or parameter.dtype != groups[-1][0].dtype:
            groups.append([])
            filled = 0
        groups[-1].append(parameter)
        filled += size
    return [Bucket(group) for group in groups]
