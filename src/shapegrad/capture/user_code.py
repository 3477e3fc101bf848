"""Records the forward or backward of a custom op: as its primitives, or if it reads values, as one call of Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.capture.errors import CaptureError
from shapegrad.capture.graph import Call
from shapegrad.core.context import GradContext
from shapegrad.core.graph import Node
from shapegrad.core.hollow import Hollow
from shapegrad.core.mode import current_mode, no_grad, use_backend
from shapegrad.core.tensor import Tensor, wrap

if TYPE_CHECKING:
    from shapegrad.capture.recorder import Recorder


def record(recorder: Recorder, name: str, function: Callable[..., Tensor], arguments: Sequence[Any]) -> Tensor:
    """Return `function(*arguments)`, which takes either tensors or one `GradContext`."""
    if recorder.reads is not None:
        return function(*arguments)
    tensors, call = _unpack(function, arguments)
    inputs = tuple(recorder.view_of(tensor._data) for tensor in tensors)
    first = len(recorder.calls)
    reads: list[View] = []
    recorder.reads = reads
    try:
        result = function(*arguments)
    finally:
        recorder.reads = None
    inner = recorder.calls[first:]
    if not isinstance(result, Tensor) or (not reads and recorder.view_of(result._data).buffer not in recorder.outside):
        return result

    del recorder.calls[first:]
    own = {view.buffer for view in inputs} | {view.buffer for each in inner for view in each.outputs}
    used = [*reads, *(view for each in inner for view in each.inputs)]
    if any(view.buffer not in own and view.buffer not in recorder.outside for view in used):
        recorder.refuse(f"the custom op `{name}` uses a computed tensor that is not among its inputs")
    written = {view.buffer for each in inner for view in each.written}
    state = tuple(dict.fromkeys(view for view in used if view.buffer in recorder.outside))
    result = wrap(result._data.copy())
    output = recorder.add_owned(result._data)
    scope, count = use_backend(current_mode().backend), len(inputs)  # type: ignore[arg-type]

    def forward(*arrays: Array) -> Array:
        # Copies, since the user's code may keep what it is given.
        with scope, no_grad():
            given = [wrap(array.copy()) for array in arrays[:count]]
            found = call(given)
        for array, tensor, view in zip(arrays, given, inputs, strict=False):
            if view.buffer in written and array.flags.writeable:
                array[...] = tensor._data
        if not isinstance(found, Tensor) or found.shape != output.shape or found.dtype != output.dtype:
            raise CaptureError(f"compile: `{name}` must give {output.dtype} of shape {output.shape} on every call")
        return found._data

    operands = inputs + state
    writes = tuple(index for index, view in enumerate(operands) if view.buffer in written)
    recorder.calls.append(Call(name, operands, (output,), {}, forward, writes, native=False, pure=False))
    return result


def _unpack(
    function: Callable[..., Tensor], arguments: Sequence[Any]
) -> tuple[list[Tensor], Callable[[list[Tensor]], Tensor]]:
    """Return the tensors that `function` is given, and a function that calls it with others in their places."""
    if not arguments or not isinstance(arguments[0], GradContext):
        return list(arguments), lambda tensors: function(*tensors)
    ctx: GradContext = arguments[0]
    operation, needed, index = ctx._node.operation, ctx.needs_gradient, ctx.backward_output_index
    given = [ctx.backward_input, ctx.forward_output, *ctx.forward_inputs]
    lost = [value if isinstance(value, Hollow) else None for value in given]

    def call(tensors: list[Tensor]) -> Tensor:
        remaining = iter(tensors)
        gradient, output, *inputs = (next(remaining) if hollow is None else hollow for hollow in lost)
        node = Node(operation, (), tuple(inputs), None if isinstance(output, Hollow) else output._data)
        twin = GradContext(node, gradient, needed)
        twin.backward_output_index = index
        return function(twin)

    return [value for value in given if not isinstance(value, Hollow)], call
