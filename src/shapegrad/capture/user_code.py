"""Records the forward or backward of a custom op: as its primitives, or if it needs Python, as one call of that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from shapegrad.backends.reference import Array
from shapegrad.capture.errors import CaptureError
from shapegrad.core.callers import user_line
from shapegrad.core.context import GradContext
from shapegrad.core.hollow import Hollow
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.mode import current_mode, no_grad, use_backend
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.formulas.numbers import pinned
from shapegrad.graph.ir import Op, Value
from shapegrad.graph.python.control import intercepted, unobserved
from shapegrad.graph.tracer import examples_of
from shapegrad.shapes.symbolic.sizes import of_atom

if TYPE_CHECKING:
    from shapegrad.capture.recorder import Recorder


class Running:
    """A custom op that is under way."""

    def __init__(self, recorder: Recorder, name: str, inputs: Sequence[Tensor]) -> None:
        self.name = name
        self.is_opaque = name in recorder.history.opaque
        self.strangers = False
        """Whether it used a tensor of this call that is not among its inputs."""
        self.written: set[Value] = set()
        self._recorder = recorder
        self._own = {recorder.value_of(array_of(each)).root for each in inputs}

    def meets_python(self) -> None:
        """The graph cannot follow this op. The next recording knows that from its start."""
        if not self.is_opaque:
            self._recorder.history.opaque.add(self.name)
            self._recorder.postpone(f"the custom op `{self.name}` needs Python")

    def reads(self, tensor: Tensor) -> None:
        self.meets_python()
        value = self._recorder.find(array_of(tensor))
        self.strangers |= value is not None and not (
            value.root in self._own or value.root in self._recorder.graph.state
        )

    def uses(self, primitive: Primitive, inputs: Sequence[object], arguments: dict[str, Any]) -> None:
        if self.is_opaque:
            for tensor in (each for each in inputs if isinstance(each, Tensor)):
                self.reads(tensor)
            for position in primitive.written(len(inputs), examples_of(arguments)):
                self.written.update(self._holding(inputs[position]))  # type: ignore[arg-type]

    def _holding(self, tensor: Tensor) -> list[Value]:
        root = tensor if tensor._window is None else tensor._window.root
        return [value.root for each in (tensor, root) if (value := self._recorder.find(array_of(each))) is not None]


def record(recorder: Recorder, name: str, function: Callable[..., Tensor], arguments: Sequence[Any]) -> Tensor:
    """Return `function(*arguments)`, which takes either tensors or one `GradContext`."""
    if recorder.custom_op is not None:
        return function(*arguments)
    tensors, call = _unpack(function, arguments)
    # A recording that has been given up still finds out which ops need Python.
    running = unobserved(Running, recorder, name, tensors if recorder.is_tracing else ())
    heap, conflicts = recorder.heap, list[str]()
    if is_called_back := running.is_opaque and recorder.is_tracing:
        unobserved(_pin_all_it_may_see, recorder, function, arguments, tensors)
        known, heap.reads_live, recorder.is_tracing = set(heap.known), conflicts, False
    recorder.custom_op = running
    try:
        result: Tensor = intercepted(function, *arguments)
    finally:
        recorder.custom_op = None
        if is_called_back:
            heap.reads_live, recorder.is_tracing = None, recorder.refusal is None
            for identity in heap.known.keys() - known:
                del heap.known[identity]
    if not (is_called_back and recorder.is_tracing and isinstance(result, Tensor)):
        return result
    if running.strangers:
        recorder.refuse(f"the custom op `{name}` uses a computed tensor that is not among its inputs", is_certain=True)
    elif conflicts:
        recorder.refuse(
            f"the custom op `{name}` at {user_line()} needs Python, and `{conflicts[0]}` changes in the call"
        )
    return unobserved(_append_call, recorder, running, tensors, call, result)


def _pin_all_it_may_see(recorder: Recorder, function: Any, arguments: Sequence[Any], tensors: Sequence[Tensor]) -> None:
    """Each replay calls this very function, with the numbers that it holds."""
    ctx = arguments[0] if arguments and isinstance(arguments[0], GradContext) else None
    pinned(
        [[each.shape for each in tensors], [*(ctx.arguments if ctx else getattr(function, "keywords", {})).values()]]
    )
    inner = function.func if type(function) is functools.partial else function
    if (found := recorder.heap.known.get(id(inner))) is not None and found.varies:
        recorder.heap.require(lambda value, _: value, found, None, found.name)
    elif found is None and getattr(inner, "__closure__", True):
        for symbol in list(recorder.environment.examples):
            recorder.environment.pin(of_atom(symbol))


def _append_call(
    recorder: Recorder,
    running: Running,
    tensors: Sequence[Tensor],
    call: Callable[[list[Tensor]], Tensor],
    example: Tensor,
) -> Tensor:
    inputs = tuple(recorder.value_of(array_of(each)) for each in tensors)
    writes = tuple(position for position, value in enumerate(inputs) if value.root in running.written)
    name, shape, dtype = running.name, array_of(example).shape, example.dtype
    scope = use_backend(current_mode().backend)  # type: ignore[arg-type]

    def forward(*arrays: Array) -> Array:
        # Copies, since the user's code may keep what it is given.
        with scope, no_grad():
            given = [wrap(array.copy()) for array in arrays]
            found = call(given)
        for position in writes:
            arrays[position][...] = host_values(given[position])
        if not isinstance(found, Tensor) or found.shape != shape or found.dtype != dtype:
            raise CaptureError(f"compile: `{name}` must give {dtype} of shape {shape} on every call")
        return host_values(found)

    result = wrap(host_values(example).copy())
    primitive = Primitive(name, _has_no_rule, forward, exact=True, may_raise=True)
    outputs = (recorder.add_result(result, shape),)
    recorder.graph.ops.append(Op(primitive, inputs, outputs, {}, writes, user_line(), backend="numpy", is_opaque=True))
    return result


def _has_no_rule(*_: object) -> NoReturn:
    raise NotImplementedError("a custom op has no shape rule")


def _unpack(
    function: Callable[..., Tensor], arguments: Sequence[Any]
) -> tuple[list[Tensor], Callable[[list[Tensor]], Tensor]]:
    """Return the tensors that `function` is given, and a function that calls it with others in their places."""
    if not arguments or not isinstance(arguments[0], GradContext):
        return list(arguments), lambda tensors: function(*tensors)
    ctx: GradContext = arguments[0]
    # The replay keeps this, and must not keep the values of the recording.
    request = ctx._with(ctx._node.operation.output, ctx._node.operation.output, *ctx._node.operation.inputs)
    given = [ctx.backward_input, ctx.forward_output, *ctx.forward_inputs]
    lost = [value if isinstance(value, Hollow) else None for value in given]

    def call(tensors: list[Tensor]) -> Tensor:
        remaining = iter(tensors)
        return function(request._with(*[next(remaining) if hollow is None else hollow for hollow in lost]))

    return [value for value in given if not isinstance(value, Hollow)], call
