"""Activation checkpointing: compute a function twice, so as not to keep its intermediate values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.batching.interpreter import Batching
from shapegrad.core.clock import last_rebinding, tick, written_since
from shapegrad.core.graph import Node
from shapegrad.core.memory import alias, memory_of
from shapegrad.core.mode import Interpreter, current_mode, enable_grad, interpreting, no_grad, use_backend
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import copy

P = ParamSpec("P")
R = TypeVar("R")

_SETTINGS = ContextVar[tuple[Callable[[], AbstractContextManager[None]], ...]]("shapegrad.settings", default=())


def checkpoint(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Return `function(*args, **kwargs)`, but keep none of its intermediate values: backward calls it again for them.

    The gradients are the same as without it. The second call draws the same random numbers as the first, and leaves
    running statistics alone.
    """
    if not current_mode().recording:
        return function(*args, **kwargs)
    first = Run()
    with interpreting(first):
        result = function(*args, **kwargs)
    segment = _Segment(partial(function, *args, **kwargs), first)
    for index, node in enumerate(first.nodes):
        if node.parents is not None:
            node.drop_values()
            node.recompute = partial(segment.twin, index)
    return result


@contextmanager
def repeated_in_backward(setting: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Enter `setting()`, and have each checkpoint inside enter it again for its second call."""
    token = _SETTINGS.set((*_SETTINGS.get(), setting))
    try:
        with setting():
            yield
    finally:
        _SETTINGS.reset(token)


class Run(Interpreter):
    """Notes the nodes of one call, the outside memory that it reads, and the earlier values of what it writes."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.read: dict[int, Array] = {}
        self.overwritten: list[tuple[Tensor, Tensor]] = []
        self._made: set[int] = set()  # an id that is used again was freed, so it is not an outside array's

    def created(self, tensor: Tensor) -> None:
        self._made.add(id(memory_of(tensor)))

    def recorded(self, node: Node, output: Tensor) -> None:
        self.nodes.append(node)

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        for target in (inputs[index] for index in primitive.written(len(inputs), arguments)):
            if id(memory_of(target)) not in self._made:
                self.overwritten.append((alias(target), copy(target.detach())))
        results = primitive.proceed(inputs, arguments)
        if results and results[0]._node is not None:
            self.recorded(results[0]._node, results[0])
        for memory in (memory_of(value) for value in inputs if isinstance(value, Tensor)):
            if id(memory) not in self._made:
                self.read[id(memory)] = memory
        self._made.update(key for value in results if (key := id(memory_of(value))) not in self.read)
        return results


def restore(overwritten: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Give outside memory the values that it had before a `Run`."""
    with no_grad():
        for target, before in reversed(overwritten):
            assign_(target, before)


class _Segment:
    def __init__(self, call: Callable[[], object], first: Run) -> None:
        written = {id(memory_of(target)) for target, _ in first.overwritten}
        self._call = use_backend(current_mode().backend)(call)  # type: ignore[arg-type]
        self._read = list(first.read.values())
        self._written = written
        self._overwritten = first.overwritten
        self._settings = _SETTINGS.get()
        self._batchings = [each.resumption() for each in current_mode().interpreters if isinstance(each, Batching)]
        self._ops = _describe(first.nodes)
        self._time = tick()
        self._twins: dict[int, Node] = {}

    def twin(self, index: int) -> Node:
        """Hand over the recomputed node, so that its values are freed with the gradient rule that used them."""
        if index not in self._twins:
            with ExitStack() as stack:
                for resume in self._batchings:  # Backward may run outside a `vmap` that the call was in.
                    stack.enter_context(resume())
                self._twins = dict(enumerate(self._recompute()))
        twin = self._twins.pop(index)
        return twin if twin.recompute is None else twin.recompute()  # a checkpoint within this one

    def _recompute(self) -> list[Node]:
        for memory in self._read:
            if id(memory) not in self._written and written_since(memory, self._time):
                raise RuntimeError(
                    f"checkpoint: backward needs a tensor of shape {memory.shape} that the function read, "
                    "but that was changed in place afterwards"
                )
        second = Run()
        with no_grad():
            present = [copy(target) for target, _ in self._overwritten]
        restore(self._overwritten)
        try:
            with ExitStack() as stack, enable_grad(), interpreting(second):
                for interpreter in current_mode().interpreters:
                    stack.enter_context(interpreter.recomputing())
                for setting in self._settings:
                    stack.enter_context(setting())
                self._call()
        finally:
            with no_grad():
                for (target, _), value in zip(self._overwritten, present, strict=True):
                    assign_(target, value)
        if _describe(second.nodes) != self._ops:
            raise RuntimeError("checkpoint: the function ran other ops in backward than it did in forward")
        if last_rebinding[0] > self._time and not all(map(_same_values, self._read, second.read.values())):
            raise RuntimeError("checkpoint: a tensor that the function read was given other `data` before backward")
        if not current_mode().recording:
            for node in second.nodes:
                node.parents = ()  # a twin must not keep the earlier twins' values alive
        return second.nodes


def _same_values(first: Array, second: Array) -> bool:
    return first is second or np.array_equal(first, second, equal_nan=True)


def _describe(nodes: list[Node]) -> list[tuple[str, tuple[int, ...]]]:
    return [(node.operation.name, node.operation.output.shape) for node in nodes]
