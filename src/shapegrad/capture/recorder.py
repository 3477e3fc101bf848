"""Watches a function run eagerly, and writes down its primitives."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from shapegrad.autograd.accumulation import ACCUMULATING
from shapegrad.backends.native.builder import is_supported
from shapegrad.backends.native.registry import LOWERINGS
from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array, owner
from shapegrad.capture import memory, user_code
from shapegrad.capture.errors import value_read
from shapegrad.capture.graph import Call, copy_call
from shapegrad.core.callers import user_line
from shapegrad.core.clock import tick
from shapegrad.core.graph import Node
from shapegrad.core.hollow import Hollow
from shapegrad.core.mirrors import is_linked
from shapegrad.core.mode import Interpreter, current_mode, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.shapes.solver import DATA_DEPENDENT

_SNAPSHOT_BYTES = 1 << 14
"""Larger memory is not copied before a write: that would double every parameter, and parameters need no copy."""


class Sighting(NamedTuple):
    """A tensor as the function first found it."""

    tensor: weakref.ref[Tensor]
    node: Node | None


class GradUse(NamedTuple):
    """What the function first did with a tensor's `.grad`."""

    tensor: weakref.ref[Tensor]
    reads: bool
    """Whether it read the one that was there, which is then `found`."""
    found: Tensor | None = None
    clears: bool = False


class Recorder(Interpreter):
    """Tells values apart by their arrays, and holds none that was computed, so memory is freed as in eager code."""

    def __init__(self, held: ExitStack) -> None:
        self.start = tick()
        self._held = held
        self._recomputing = False
        self.calls: list[Call] = []
        self.made: dict[Buffer, View] = {}
        """The layout of all memory that was computed."""
        self.outside: dict[Buffer, Array] = {}
        """Memory that no call made and no input brought: state, or constants such as Python's scalars."""
        self.initial: dict[Buffer, Array] = {}
        """What outside memory held before it was first assigned to."""
        self.sightings: dict[int, Sighting] = {}
        self.grads: dict[int, GradUse] = {}
        self._first_data: dict[int, tuple[weakref.ref[Tensor], Array]] = {}
        """The tensors from outside that were given other `data`, and what they had before."""
        self.refusal: str | None = None
        """Why the recording cannot be replayed, to follow "because". The function runs on regardless."""
        self.reads: list[View] | None = None
        """Inside a custom op, where reading values is allowed: those read so far."""
        self._views: dict[int, tuple[weakref.ref[Array], View]] = {}
        self._owners: dict[int, tuple[weakref.ref[Array], Buffer, int]] = {}

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def add_input(self, array: Array) -> View:
        """Note an array that each replay is given afresh. Other views of its memory are not taken for it."""
        if self._find(array) is not None:
            self.refuse("one tensor reaches it in two ways")
        self._require_supported(array)
        return self._place(array, Buffer("input", array.nbytes), memory.address(array))

    def add_owned(self, array: Array) -> View:
        """Note an array that fills new memory."""
        buffer, origin = Buffer("temporary", array.nbytes), memory.address(array)
        self._owners[id(owner(array))] = weakref.ref(owner(array)), buffer, origin
        self.made[buffer] = view = self._place(array, buffer, origin)
        return view

    def view_of(self, array: Array) -> View:
        view = self._find(array)
        if view is not None:
            return view
        base = owner(array)
        known = self._owners.get(id(base))
        if known is None or known[0]() is not base:
            buffer = Buffer("constant", base.nbytes)
            self.outside[buffer] = base
            known = self._owners[id(base)] = weakref.ref(base), buffer, memory.address(base)
        if base is not array or not array.flags.owndata:
            self._require_supported(array, base)
            if (memory.address(array) - known[2]) % array.itemsize:
                self.refuse("it uses memory that is not aligned")
        return self._place(array, known[1], known[2])

    def used(self, value: object) -> bool:
        """Tell whether an op took this tensor, or any memory of this NumPy array."""
        if issubclass(type(value), Tensor) and isinstance(value, Tensor):
            return not isinstance(value, Hollow) and self._find(value._data) is not None
        if type(value) in (np.ndarray, np.memmap) and isinstance(value, np.ndarray):
            known = self._owners.get(id(owner(value)))
            return known is not None and known[0]() is owner(value)
        return False

    def survivors(self) -> set[Buffer]:
        """Return the computed memory that something still holds."""
        return {buffer for base, buffer, _ in self._owners.values() if buffer in self.made and base() is not None}

    def _require_supported(self, *arrays: Array) -> None:
        if not all(map(is_supported, arrays)):
            self.refuse("it uses memory that is not aligned, or is part of a structured array")

    def _find(self, array: Array) -> View | None:
        known = self._views.get(id(array))
        return known[1] if known is not None and known[0]() is array else None

    def _place(self, array: Array, buffer: Buffer, origin: int) -> View:
        view = memory.describe(array, buffer, origin)
        self._views[id(array)] = weakref.ref(array), view
        return view

    def sight(self, tensor: Tensor) -> None:
        known = self.sightings.get(id(tensor))
        if known is None or known.tensor() is not tensor:
            self.sightings[id(tensor)] = Sighting(weakref.ref(tensor), tensor._node)

    def created(self, tensor: Tensor) -> None:
        values = self.view_of(tensor._data.copy("K"))
        self.calls.append(copy_call(values, self._add_result(tensor)))

    def will_write(self, target: Tensor) -> None:
        if is_linked(target._data, before=self.start):
            self.refuse(f"it writes at {user_line()} to memory that an earlier view keeps a copy of")
        buffer = self.view_of(target._data).buffer
        if buffer in self.outside and buffer not in self.initial and buffer.nbytes <= _SNAPSHOT_BYTES:
            self.initial[buffer] = self.outside[buffer].copy("K")

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        if (conversions := primitive.conversions(inputs, *primitive.infer(inputs, arguments))) is not None:
            with interpreting(self):
                if callable(conversions):
                    return (conversions(*inputs, **arguments),)
                inputs = tuple(
                    value if how is None else how(value) if callable(how) else wrap(np.array(value, how))
                    for value, how in zip(inputs, conversions, strict=True)
                )
        for index in primitive.written(len(inputs), arguments):
            self.will_write(inputs[index])
        results = primitive.proceed(inputs, arguments)
        self.ran(primitive, inputs, arguments, results)
        return results

    def ran(
        self, primitive: Primitive, inputs: Sequence[Tensor], arguments: Mapping[str, Any], results: Sequence[Tensor]
    ) -> None:
        views = tuple([self.view_of(value._data) for value in inputs])
        for value, view in zip(inputs, views, strict=True):
            if view.buffer in self.outside:
                self.sight(value if value._window is None else value._window.root)
        if primitive.view and owner(results[0]._data) is owner(inputs[0]._data):
            origin = memory.address(inputs[0]._data) - views[0].offset * inputs[0]._data.itemsize
            self._place(results[0]._data, views[0].buffer, origin)
            return
        if not primitive.writes and _has_data_dependent_shape(primitive, inputs, arguments):
            if self.reads is None:
                self.refuse(f"the shape of `{primitive.name}` at {user_line()} depends on a tensor's values")
            else:
                self.reads.extend(views)
        outputs = tuple(map(self._add_result, results))
        writes = tuple(primitive.written(len(inputs), arguments))
        options = {"writes": writes, "native": current_mode().backend == "native", "recomputed": self._recomputing}
        self.calls.append(Call(primitive.name, views, outputs, dict(arguments), primitive.forward, **options))  # type: ignore[arg-type]

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        outer, self._recomputing = self._recomputing, True
        try:
            yield
        finally:
            self._recomputing = outer

    def _add_result(self, result: Tensor) -> View:
        if not memory.is_compact(result._data):  # NumPy may give a part of something larger
            node, scattered = result._node, result._data
            result._data = scattered.copy("K")
            if getattr(node, "output", None) is scattered:
                node.output = result._data  # type: ignore[union-attr]
        return self.add_owned(result._data)

    def will_differentiate(self, node: Node) -> None:
        if node.time < self.start:
            self.refuse("its backward reaches ops that ran before it was called")

    def will_read(self, tensor: Tensor, call: str) -> None:
        if self.reads is not None:
            self.reads.append(self.view_of(tensor._data))
        elif call not in ("repr()", "str()"):
            raise value_read(call, "compile")

    def will_detach(self, tensor: Tensor) -> None:
        if self.view_of(tensor._data).buffer in self.outside:
            self.sight(tensor)

    def will_rebind(self, tensor: Tensor, value: Tensor) -> None:
        self.will_detach(tensor)
        self.will_detach(value)
        if tensor.shape != value.shape or tensor.dtype != value.dtype:
            self.refuse(f"it gives a tensor data of another shape or dtype at {user_line()}")
        elif self.was_rebound(tensor):
            return
        elif self.view_of(tensor._data).buffer not in self.made:
            self._first_data[id(tensor)] = weakref.ref(tensor), tensor._data
        elif self.view_of(value._data).buffer not in self.made:
            self.refuse(f"it gives a tensor that it computed the `data` of one that it did not, at {user_line()}")

    def was_rebound(self, tensor: Tensor) -> bool:
        known = self._first_data.get(id(tensor))
        return known is not None and known[0]() is tensor

    def moved(self) -> list[Tensor]:
        """Return the tensors from outside that are on other memory than at first."""
        found = [(reference(), first) for reference, first in self._first_data.values()]
        return [tensor for tensor, first in found if tensor is not None and tensor._data is not first]

    def undo_rebinding(self) -> None:
        while self._first_data:
            _, (reference, first) = self._first_data.popitem()
            if (tensor := reference()) is not None:
                tensor._data = first

    def will_set_requires_grad(self, tensor: Tensor) -> None:
        self.sight(tensor)

    def will_get_grad(self, tensor: Tensor) -> None:
        if self._is_first_grad_use(tensor):
            self._held.enter_context(ACCUMULATING)  # A recording takes `.grad` apart, and puts it together again.
            found = tensor._grad
            self.grads[id(tensor)] = GradUse(weakref.ref(tensor), reads=True, found=found)
            if found is not None:
                self.add_input(found._data)
                if found._node is not None:
                    self.refuse("it reads a `.grad` that has a history")

    def will_set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if self._is_first_grad_use(tensor):
            self.grads[id(tensor)] = GradUse(weakref.ref(tensor), reads=False, clears=grad is None)

    def _is_first_grad_use(self, tensor: Tensor) -> bool:
        self.sight(tensor)
        known = self.grads.get(id(tensor))
        return known is None or known.tensor() is not tensor

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *arguments: user_code.record(self, name, function, arguments)


def _has_data_dependent_shape(primitive: Primitive, inputs: Sequence[Tensor], arguments: Mapping[str, Any]) -> bool:
    if primitive.name in LOWERINGS and (primitive.name != "index" or all(each.dtype != bool for each in inputs)):
        return False  # a kernel's sizes are fixed
    return any(size is DATA_DEPENDENT for result in primitive.infer(inputs, arguments)[0] for size in result.shape)
