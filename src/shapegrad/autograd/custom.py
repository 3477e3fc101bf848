"""Ops that users define, with a gradient rule of their own."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec

from shapegrad.backends.reference import Array
from shapegrad.batching.user_code import batched_like, for_each_sample, innermost_batching
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.graph import Node, Operation, announce
from shapegrad.core.hollow import Hollow, unsaved
from shapegrad.core.memory import alias, array_of, may_overlap, memory_of
from shapegrad.core.mode import Interpreter, current_mode, interpreting, no_grad
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.samples import SampleError
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import copy

P = ParamSpec("P")

TRANSPOSING = ContextVar("shapegrad.transposing", default=False)
"""Whether backward runs only so that `jvp` can differentiate it for the output's gradient."""


def custom_op(forward: Callable[P, Tensor], backward: Callable[[GradContext], Tensor]) -> Callable[P, Tensor]:
    """Return a new op, which computes `forward(*tensors, **arguments)` and is differentiated by `backward(ctx)`.

    Pass the op its tensors by position and all else by keyword. `forward` runs unrecorded, and may use NumPy.
    `backward` is called once for each input that needs a gradient, and returns a tensor of that input's shape and
    dtype. If it is written in tensor ops, the op has gradients of every order.
    """
    name = getattr(forward, "__name__", type(forward).__name__)

    def gradient(ctx: GradContext) -> Tensor:
        def for_other(tensors: list[Tensor]) -> GradContext:
            return ctx if all(map(operator.is_, tensors, values)) else ctx._with(*tensors)

        values = [ctx.backward_input, ctx.forward_output, *ctx.forward_inputs]
        if not current_mode().recording:
            result = _run(f"{name} (backward)", backward, values, lambda tensors: [for_other(tensors)])
            return copy(result) if isinstance(result, Tensor) else result  # the rule may keep what it returns
        sources = [each for each in values if each.requires_grad]
        escapes = _Escapes(sources)
        try:
            with interpreting(escapes):
                result = _linear(name, backward, ctx) if TRANSPOSING.get() else backward(ctx)
        except SampleError:
            escapes.happened = True
            with no_grad():
                result = batched_like(gradient(ctx), values)
        if not isinstance(result, Tensor):
            return result
        return _without_higher_order(name, copy(result), sources) if escapes.happened else copy(result)

    @functools.wraps(forward)
    def op(*tensors: Any, **arguments: Any) -> Tensor:
        _check_call(name, tensors, arguments)
        with no_grad():
            result = _run(name, functools.partial(forward, **arguments), list(tensors), list)
            if not isinstance(result, Tensor):
                raise TypeError(f"{name}: forward must return a tensor, not {type(result).__name__}")
            result = batched_like(result, tensors)
            aliased = any(may_overlap(result, each) for each in tensors)
            output = copy(result) if aliased else alias(result)
        return _attach(name, gradient, arguments, tensors, output)

    return op


def _check_call(name: str, tensors: Sequence[object], arguments: Mapping[str, object]) -> None:
    for index, value in enumerate(tensors):
        if not isinstance(value, Tensor):
            raise TypeError(f"{name}: input {index} is {type(value).__name__}; pass all but tensors by keyword")
    for key, value in arguments.items():
        if isinstance(value, Tensor) and value.requires_grad and current_mode().recording:
            raise TypeError(f"{name}: `{key}` requires a gradient, which a keyword cannot get; pass it by position")


def _run(
    name: str, function: Callable[..., Tensor], tensors: list[Tensor], packed: Callable[[list[Tensor]], list[Any]]
) -> Any:
    """Return `function(*packed(tensors))`, which is the user's, and may use NumPy."""
    if (batching := innermost_batching(tensors)) is not None:
        try:
            return function(*packed(tensors))
        except SampleError:
            return for_each_sample(name, batching, lambda sample: _run(name, function, sample, packed), tensors)
    for interpreter in current_mode().interpreters:
        function = interpreter.wrap_user_code(name, function)
    return function(*packed(tensors))


def _attach(
    name: str,
    gradient: Callable[[GradContext], Tensor],
    arguments: Mapping[str, Any],
    inputs: tuple[Tensor, ...],
    output: Tensor,
) -> Tensor:
    parents = tuple(map(edge_of, inputs))
    if current_mode().recording and kind_of(output.dtype) in "fc" and any(parent is not None for parent in parents):
        *hollow_inputs, hollow_output = (unsaved(name, each.shape, each.dtype) for each in (*inputs, output))
        operation = Operation(name, gradient, arguments, tuple(hollow_inputs), hollow_output)
        arrays = tuple(array_of(each) for each in inputs)
        output._node = announce(Node(operation, parents, inputs, array_of(output), (), arrays), output)
    return output


class _Escapes(Interpreter):
    """Notices when values that come from `sources`, even detached, leave for Python, where no gradient can follow."""

    def __init__(self, sources: Sequence[Tensor]) -> None:
        self.happened = False
        self._derived: dict[int, Array] = {}
        self._follow(sources)

    def _follow(self, tensors: Sequence[Tensor]) -> None:
        for each in tensors:
            if kind_of(each.dtype) in "fc" and not isinstance(each, Hollow):
                self._derived[id(memory_of(each))] = array_of(each)

    def _is_derived(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or id(memory_of(tensor)) in self._derived

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        results = primitive.proceed(inputs, arguments)
        if any(self._is_derived(value) for value in inputs if isinstance(value, Tensor)):
            self._follow([*results, *(inputs[index] for index in primitive.written(len(inputs), arguments))])
        return results

    def will_read(self, tensor: Tensor, call: str) -> None:
        self.happened |= self._is_derived(tensor) and call not in ("repr()", "str()", "format()")


class _Linearity(_Escapes):
    """Notices when values that come from a gradient lose their history, or meet an op that cannot be linear."""

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        # A write records itself afterwards, by way of detached views of its target.
        written = primitive.written(len(inputs), arguments)
        read = [] if primitive.view else [x for index, x in enumerate(inputs) if index not in written]
        derived = [x for x in read if isinstance(x, Tensor) and self._is_derived(x)]
        results = super().process(primitive, inputs, arguments)
        if derived:
            is_tracked = current_mode().recording and all(x.requires_grad for x in (*derived, *results[:1]))
            self.happened |= not is_tracked or (len(inputs) == 1 and primitive.saves is not Saves.SHAPES)
        return results

    def _is_derived(self, tensor: Tensor) -> bool:
        return id(memory_of(tensor)) in self._derived

    def will_read(self, tensor: Tensor, call: str) -> None:
        """`_Escapes` sees to this."""


def _linear(name: str, backward: Callable[[GradContext], Tensor], ctx: GradContext) -> Tensor:
    ctx.backward_input = copy(ctx.backward_input)  # Memory of its own tells what comes from it.
    linearity = _Linearity([ctx.backward_input])
    with interpreting(linearity):
        result = backward(ctx)
    if linearity.happened or (
        isinstance(result, Tensor) and linearity._is_derived(result) and not result.requires_grad
    ):
        raise RuntimeError(f"{name}: jvp needs a backward that is linear in `backward_input`, and does not detach that")
    return result


def _without_higher_order(name: str, gradient: Tensor, sources: list[Tensor]) -> Tensor:
    def refuse(ctx: GradContext) -> Tensor:
        raise RuntimeError(
            f"{name}: no gradient of a gradient or jvp, since its backward reads values outside tensor ops"
        )

    return _attach(name, refuse, {}, (gradient, *sources), alias(gradient))
