"""Traces a call for `sg.compile`: ties the tensors that it reaches from outside to the graph's inputs and state."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from shapegrad.backends.native.builder import is_supported
from shapegrad.backends.native.view import dense_strides
from shapegrad.backends.reference import Array
from shapegrad.capture import user_code
from shapegrad.capture.backend import Backend
from shapegrad.capture.errors import no_lowering, value_read
from shapegrad.core import _dispatch
from shapegrad.core.callers import user_line
from shapegrad.core.clock import tick
from shapegrad.core.graph import Edge, Node
from shapegrad.core.hollow import Hollow
from shapegrad.core.memory import alias, array_of
from shapegrad.core.mirrors import is_linked
from shapegrad.core.primitive import Primitive
from shapegrad.core.row_major import is_laid_out_by_kernel
from shapegrad.core.storage import borrow, owner
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import edge_of
from shapegrad.formulas.numbers import from_terms, to_terms
from shapegrad.graph.ir import Op, Value
from shapegrad.graph.python import _reads
from shapegrad.graph.python.control import unobserved
from shapegrad.graph.python.heap import Effect, Found, Heap, History, Read
from shapegrad.graph.python.observer import Observer
from shapegrad.graph.tracer import Tracer
from shapegrad.shapes.annotation import Axis
from shapegrad.shapes.symbolic.sizes import Dim

DATA, GRAD = vars(Tensor)["_array"], vars(Tensor)["_grad"]
set_grad, _set_data = GRAD.__set__, vars(Tensor)["data"].fset


class Refusal(NamedTuple):
    reason: str
    """To follow "because"."""
    guards: int | None
    """How much of the log leads to it. None where the next call may well be different."""
    is_certain: bool = False
    """Whether it is worth a warning at once. Python code often does something at its first call only."""


class Reached(NamedTuple):
    """A tensor from outside, with the history that it came with."""

    found: Found
    edge: Edge
    operation: object


class Recorder(Tracer):
    def __init__(
        self, backend: Backend, history: History, axes: Mapping[int, Sequence[Axis]], *, may_read: bool
    ) -> None:
        """`axes` are those of the annotated arguments, by `id`. Unless `may_read`, reading a tensor's values raises."""
        super().__init__()
        self.backend = backend
        self.start = tick()
        self.history = history
        self.heap = Heap(self.environment, history, self)
        self.observer = Observer(self.heap)
        self.refusal: Refusal | None = None
        self.tensors: list[Reached] = []
        self.arrays: dict[int, Found] = {}
        """Those of the tensors from outside, by `id`."""
        self.sources: dict[Value, Found] = {}
        """Where each call finds the array of each input."""
        self.cleared: list[Found] = []
        """Tensors whose `.grad` the call drops unread."""
        self.flagged: set[Found] = set()
        self.reads_grads = False
        self.custom_op: user_code.Running | None = None
        self._axes, self._may_read = axes, may_read
        self._layouts: dict[Found, tuple[tuple[Dim, ...], tuple[Dim, ...]]] = {}

    # Giving up

    def refuse(self, reason: str, *, is_certain: bool = False) -> None:
        if self.custom_op is not None:
            self.custom_op.meets_python()
        else:
            self.give_up(Refusal(reason, len(self.environment.log), is_certain))

    def postpone(self, reason: str) -> None:
        self.give_up(Refusal(reason, None))

    def give_up(self, refusal: Refusal) -> None:
        """Let the rest of the call run as eager code. Stand-ins that are about must still be kept from C."""
        if self.refusal is None:
            self.refusal, self.is_tracing = refusal, False
            self.environment.close()
            if not self.environment.examples:
                self.observer.rest()

    def refuse_data_dependent(self, op: Op) -> None:
        self.refuse(f"the shape of `{op.name}` at {op.line} depends on a tensor's values", is_certain=True)

    def settle_size(self, size: Dim) -> Dim:
        """Layouts differ at sizes 0 and 1, so a size that varies is above those."""
        size = self.environment.simplified(size)
        return (
            size
            if self.environment.example(size) > 1 and self.environment.is_nonnegative(size - 2)
            else self.environment.pin(size)
        )

    # What comes from outside

    def reached(self, tensor: Found) -> None:
        if not self.is_tracing or type(tensor.value) is Hollow:
            return
        heap, array, edge = self.heap, array_of(tensor.value), edge_of(tensor.value)
        if tensor.varies or type(edge) is Node or tensor.value._window is not None:
            heap.require(_dispatch.tracking, tensor, None, f"{tensor.name}.requires_grad")
        else:  # This is faster to check.
            heap.require(_reads.slot, tensor, vars(Tensor)["_node"], f"{tensor.name}.requires_grad")
        self.tensors.append(Reached(tensor, edge, getattr(edge, "operation", None) if type(edge) is Node else None))
        found = self.arrays.get(id(array))
        if is_new := found is None:
            if self.is_computed(array) and self.find(array) is not None:
                self.postpone(f"it leaves a tensor in `{tensor.name}` by a way that cannot be followed")
                return
            path = hash((tensor.path, "_data"))
            varies = self.history.has_varied(path, array) or tensor.varies
            found = self.arrays[id(array)] = Found(array, tensor.name, path, varies)
        assert found is not None
        outcome: Any = ("object" if is_new else "alias") if found.varies else "same"
        self.environment.log.append(
            Read(_reads.slot, tensor, DATA, outcome, found if found.varies else array, tensor.name)
        )
        if is_new:
            self._bring(array, found, id(tensor.value))

    def share(self, view: Array, array: Found) -> None:
        if self.is_tracing:
            borrow(view)  # Its storage must know that the program can write to it.
            self._bring(view, array, id(array.value))

    def value_of(self, array: Array) -> Value:
        if self.find(array) is None and (found := self.heap.known.get(id(array))) is not None:
            self.share(array, found)
        return super().value_of(array)

    def _bring(self, array: Array, source: Found, identity: int) -> None:
        if not is_supported(array):
            self.heap.require(_reads.layout, source, None, source.name)
            self.refuse("it uses memory that is not aligned, or is part of a structured array", is_certain=True)
        elif source.varies:
            if source not in self._layouts:
                self._layouts[source] = self._layout(source, self._axes.get(identity))
            self.sources[self.add_input(array, *self._layouts[source])] = source
        else:
            self.add_state(array)

    def _layout(self, source: Found, axes: Sequence[Axis] | None) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        """Return an input's sizes and strides, with a symbol for each that is named or has been seen to vary."""
        code, *numbers = _reads.layout(source.value, None)
        rank, history, environment = len(numbers) // 2, self.history, self.environment

        def general(position: int, name: str, *, is_named: bool = False) -> Dim:
            number = numbers[position]
            if number > 1 and (history.has_varied((source.path, rank, position), number) or is_named):
                return environment.new(name, number, least=2)
            return number

        shape = tuple(
            general(axis, f"{source.name}.shape[{axis}]", is_named=bool(axes) and axes[axis].kind == "named")  # type: ignore[index]
            for axis in range(rank)
        )
        order = sorted(range(rank), key=lambda axis: -numbers[rank + axis])
        if tuple(numbers[rank:]) == dense_strides(numbers[:rank], order):
            strides = to_terms(dense_strides(from_terms(environment, shape), order))
        else:
            strides = tuple(general(rank + axis, f"{source.name}.strides[{axis}]") for axis in range(rank))
        environment.log.append(Read(_reads.layout, source, None, "layout", (code, *shape, *strides), source.name))
        if not (source.value.flags.c_contiguous and owner(source.value).flags.c_contiguous):
            self.heap.require(_is_by_kernel, source, None, f"the layout of {source.name}")
        return shape, strides

    def will_read_array(self, array: Array) -> None:
        if self.is_tracing and self.is_computed(array):
            self.refuse(f"NumPy reads memory at {user_line()} that an op has written")

    # Interpreter

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        if self.custom_op is not None:
            unobserved(self.custom_op.uses, primitive, inputs, arguments)
        return super().process(primitive, inputs, arguments)

    def record(
        self, primitive: Primitive, inputs: tuple[Tensor, ...], arguments: dict[str, Any], *, is_data_dependent: bool
    ) -> tuple[Tensor, ...]:
        if not self.backend.supports(primitive):
            raise no_lowering(primitive.name, user_line(), self.backend.name)
        return super().record(primitive, inputs, arguments, is_data_dependent=is_data_dependent)

    def will_write(self, array: Array) -> None:
        super().will_write(array)
        if is_linked(array, before=self.start):
            self.refuse(f"it writes at {user_line()} to memory that an earlier view keeps a copy of", is_certain=True)

    def will_differentiate(self, node: Node) -> None:
        if node.time < self.start:
            self.refuse("its backward reaches ops that ran before it was called", is_certain=True)

    def will_read(self, tensor: Tensor, call: str) -> None:
        if self.custom_op is not None:
            unobserved(self.custom_op.reads, tensor)
        elif call in ("repr()", "str()") or self._may_read:
            self.refuse(f"{call} at {user_line()} reads a tensor's values")
        elif self.is_tracing:
            raise value_read(call, "compile")

    def _outside(self, tensor: Tensor) -> Found | None:
        return self.heap.known.get(id(tensor)) if self.is_tracing else None

    def will_get_grad(self, tensor: Tensor) -> None:
        if (found := self._outside(tensor)) is not None and (_reads.slot, GRAD) not in found.places:
            self.reads_grads = True
            unobserved(self.heap.read, _reads.slot, found, GRAD, f"{found.name}.grad", varies=True)

    def will_set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if (found := self._outside(tensor)) is not None:
            if grad is None and (_reads.slot, GRAD) not in found.places:
                self.cleared.append(found)
            found.places[_reads.slot, GRAD] = grad
            self.heap.effect(Effect(set_grad, (tensor, grad), found), (id(found), GRAD))

    def will_set_requires_grad(self, tensor: Tensor) -> None:
        if (found := self._outside(tensor)) is not None:
            self.flagged.add(found)
            self.heap.effect(Effect(Tensor.requires_grad_, (tensor, not tensor.requires_grad), found))

    def will_rebind(self, tensor: Tensor, value: Tensor) -> None:
        if (found := self._outside(tensor)) is None:
            return
        if tensor.shape != value.shape or tensor.dtype != value.dtype:
            self.refuse(f"it gives a tensor data of another shape or dtype at {user_line()}", is_certain=True)
        self.heap.effect(Effect(_set_data, (tensor, alias(value)), found), (id(found), DATA))

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *arguments: user_code.record(self, name, function, arguments)


def _is_by_kernel(array: Array, key: None) -> bool:
    """That decides whether a reshape which copies passes writes on."""
    return is_laid_out_by_kernel(array)
