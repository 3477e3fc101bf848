"""Runs a function of elementwise ops as one kernel, and each of its gradients as another.

The function is traced once, on numbers, and so are the gradient rules of its ops. Only eager calls use the kernels.
An interpreter, such as `sg.compile` or `vmap`, gets the function's own ops, and so does the checker.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term, evaluate
from shapegrad.backends.native.registry import LOWERINGS, Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array, Kernel
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import host_values
from shapegrad.core.mode import Interpreter, Mode, Scope, current_mode
from shapegrad.core.primitive import Primitive, Saves, in_single_precision
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.ops.reduction import sum_to_shape
from shapegrad.shapes.dtypes import widened
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import fusing as rules

_F = TypeVar("_F", bound=Callable[..., Tensor])


def by_definition(definition: Callable[..., Tensor]) -> Kernel:
    """Return the NumPy forward of a primitive that is defined in other ops."""

    def forward(*arrays: Array, **arguments: Any) -> Array:
        with Scope(lambda mode: Mode(False, mode.backend)):
            return definition(*map(wrap, arrays), **arguments).numpy()

    return forward


def fused(definition: _F) -> _F:
    """Decorate a function of tensors and numbers that only calls elementwise ops, and does not branch.

    It is fused where its tensors have one floating dtype. Narrow floats are then rounded only at the end.
    """
    primitive = functools.cache(lambda: _primitive(definition))

    @functools.wraps(definition)
    def call(*inputs: Any) -> Tensor:
        mode = current_mode()
        dtypes = {x.dtype if isinstance(x, Tensor) else None for x in inputs if type(x) not in (int, float)}
        is_eager = not mode.interpreters and mode.backend == "native"
        if len(dtypes) == 1 and is_eager and _is_float(*dtypes) and not (mode.recording and _sums_narrow(inputs)):
            try:
                return primitive()(*inputs)
            except ShapeError:
                pass  # The ops word it as the checker does.
        return in_single_precision(definition, *inputs) if len(dtypes) == 1 else definition(*inputs)

    return cast(_F, call)


def _sums_narrow(inputs: Sequence[Any]) -> bool:
    """Whether a gradient's kernel would round terms that the definition adds up first, to undo broadcasting."""
    narrow = [x for x in inputs if isinstance(x, Tensor) and x.dtype.itemsize == 2]
    return any(x.requires_grad and x.shape != other.shape for x in narrow for other in narrow)


@functools.cache
def _is_float(dtype: Any) -> bool:
    return dtype is not None and kind_of(dtype) == "f"


@dataclass(frozen=True, eq=False)
class _Input:
    index: int


@dataclass(frozen=True, eq=False)
class _Call:
    primitive: Primitive
    inputs: tuple[_Formula, ...]
    arguments: dict[str, Any]
    result: Tensor


_Formula = _Call | _Input | float


class _Tracer(Interpreter):
    """Finds the formula of each tensor that depends on its `inputs`."""

    def __init__(self, count: int) -> None:
        self.inputs = [wrap(np.ones(())) for _ in range(count)]
        self.calls: list[_Call] = []
        self._formulas: dict[int, _Formula] = {id(host_values(x)): _Input(index) for index, x in enumerate(self.inputs)}

    def formula(self, value: Any) -> _Formula:
        if not isinstance(value, Tensor):
            return cast(float, value)
        return self._formulas.get(id(host_values(value)), host_values(value).item())

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        (result,) = primitive.proceed(inputs, arguments)
        formulas = tuple(map(self.formula, inputs))
        if any(isinstance(each, _Call | _Input) for each in formulas):
            self.calls.append(_Call(primitive, formulas, arguments, result))
            self._formulas[id(host_values(result))] = self.calls[-1]
        return (result,)


def _trace(definition: Callable[..., Tensor], index: int | None = None) -> _Formula:
    """Return the formula of the result, or of the gradient for input `index`. The result's gradient is input 0."""
    tracer = _Tracer(1 + definition.__code__.co_argcount)
    seed, *inputs = tracer.inputs
    if index is not None:
        inputs[index].requires_grad_()
    with Scope(lambda _: Mode(True, "numpy", (tracer,))):
        result = definition(*inputs)
    if index is None:
        return tracer.formula(result)
    gradients = {id(result._node): seed}
    with Scope(lambda _: Mode(False, "numpy", (tracer,))):
        for node in [call.result._node for call in reversed(tracer.calls)]:
            if node is None or node.parents is None or id(node) not in gradients:
                continue
            ctx = GradContext(node, gradients[id(node)], tuple(parent is not None for parent in node.parents))
            for ctx.backward_output_index, parent in enumerate(node.parents):
                if parent is not None:
                    part = node.operation.gradient(ctx)
                    gradients[id(parent)] = gradients[id(parent)] + part if id(parent) in gradients else part
    return tracer.formula(gradients.get(id(inputs[index]), 0.0))


def _fold(formula: _Formula, leaf: Callable[[int], Any], apply: Callable[[_Call, list[Any]], Any]) -> Any:
    @functools.cache
    def visit(value: _Call | _Input) -> Any:
        if isinstance(value, _Input):
            return leaf(value.index)
        return apply(value, [visit(each) if isinstance(each, _Call | _Input) else each for each in value.inputs])

    return visit(formula) if isinstance(formula, _Call | _Input) else formula


def _as_primitive(name: str, formula: _Formula, indices: Sequence[int], **traits: Any) -> Primitive:
    """Return the primitive that computes `formula` from those of its inputs that `indices` lists."""

    def replay(*inputs: Tensor) -> Tensor:
        result: Tensor = _fold(
            formula,
            lambda index: inputs[indices.index(index)],
            lambda call, operands: call.primitive(*operands, **call.arguments),
        )
        # Beside narrow floats, numbers are float32.
        return result.astype(min((x.dtype for x in inputs), key=lambda dtype: dtype.itemsize), copy=False)

    @lowering(name)
    def lower(program: Builder, results: Results, *inputs: View) -> View:
        ((shape, dtype),) = results

        def term(call: _Call, operands: list[Any]) -> Term:
            inside = "bool" if call.result.dtype == "bool" else widened(dtype)
            return Term(call.primitive.name, tuple(operands), dtype if call is formula else inside, call.arguments)

        return evaluate(program, shape, [_fold(formula, lambda index: inputs[indices.index(index)], term)])[0]

    return Primitive(name, rules.formula, by_definition(replay), unfused=replay, **traits)


def _primitive(definition: Callable[..., Tensor]) -> Primitive:
    name = f"fused_{definition.__name__.lstrip('_')}"
    while name in LOWERINGS:  # A lowering is found by its name, and two functions may have the same.
        name += "_"

    @functools.cache
    def backward(index: int) -> Callable[..., Tensor]:
        formula, found = _trace(definition, index), {0}
        if not isinstance(formula, _Call):
            return lambda gradient, *_: gradient if formula else gradient.new_zeros(gradient.shape)
        # An input that the gradient does not read may have been changed since.
        _fold(formula, found.add, lambda *_: None)
        read = sorted(found)
        primitive = _as_primitive(f"{name}_gradient_{index}", formula, read)
        return lambda *inputs: primitive(*[inputs[each] for each in read])

    def gradient(ctx: GradContext) -> Tensor:
        index = ctx.backward_output_index
        return sum_to_shape(backward(index)(ctx.backward_input, *ctx.forward_inputs), ctx.forward_inputs[index].shape)

    indices = range(1, 1 + definition.__code__.co_argcount)
    return _as_primitive(name, _trace(definition), indices, gradient=gradient, saves=Saves.INPUTS)
