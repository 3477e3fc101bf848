"""Gives a graph's values their buffers. Its sizes become numbers, plain or symbolic, and its views become strides."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from shapegrad.backends import native
from shapegrad.backends.eager import BACKENDS
from shapegrad.backends.native.builder import Builder, describe
from shapegrad.backends.native.registry import lower
from shapegrad.backends.native.view import Buffer, View, dense_strides
from shapegrad.backends.reference import Array
from shapegrad.capture.native.schedule import Call, Schedule
from shapegrad.core.dtypes import as_dtype
from shapegrad.formulas.numbers import example
from shapegrad.graph.ir import Graph, Op, Value
from shapegrad.shapes.spec import Spec


class OtherAliasing(Exception):
    """At these sizes a reshape is a view where the graph has a copy, or the other way round."""


def assign_buffers(graph: Graph, numbers: Callable[[Any], Any], *, as_recorded: bool) -> Schedule:
    """`numbers` replaces the polynomials in nested tuples. `as_recorded` says that the sizes are the examples."""
    views: dict[Value, View] = {}

    def fresh(value: Value, kind: Any) -> View:
        shape = numbers(value.shape)
        strides = dense_strides(shape, value.order) if value.strides is None else numbers(value.strides)
        views[value] = View(Buffer(kind, prod(shape) * np.dtype(value.dtype).itemsize), value.dtype, shape, strides)
        return views[value]

    def held(arrays: dict[Value, Array]) -> dict[Buffer, Array]:
        views.update({value: describe(array, Buffer("constant", array.nbytes)) for value, array in arrays.items()})
        return {views[value].buffer: array for value, array in arrays.items()}

    inputs = [fresh(value, "input") for value in (*graph.inputs, *graph.numbers)]
    schedule = Schedule(inputs, [], [], held(graph.state), held(graph.constants))
    exposed = {*graph.outputs, *graph.written()}
    for op in graph.ops:
        operands = tuple([views[value] for value in op.inputs])
        arguments = {name: numbers(each) for name, each in op.arguments.items()}
        if op.is_view or (op.primitive.view and not as_recorded and {op.inputs[0].root, *op.outputs} & exposed):
            view = view_of(op, numbers(op.outputs[0].shape), operands, arguments)
            if (view is not None) != op.is_view:
                raise OtherAliasing(f"`{op.name}` at {op.line} is a view at some sizes only")
            if view is not None:
                views[op.outputs[0]] = view
                continue
        schedule.calls.append(_call(op, operands, tuple([fresh(each, "temporary") for each in op.outputs]), arguments))
    schedule.outputs = [views[value] for value in graph.outputs]
    return schedule


def allocator(value: Value, shape: tuple[int, ...]) -> Callable[[], Array]:
    """Return what gives new memory for a result, laid out as it was in the recording."""
    dtype = as_dtype(value.dtype)
    strides = None if 0 in shape else tuple(step * dtype.itemsize for step in dense_strides(shape, value.order))
    return lambda: np.ndarray(shape, dtype, strides=strides)


def view_of(op: Op, shape: tuple[int, ...], operands: tuple[View, ...], arguments: dict[str, Any]) -> View | None:
    """Return the result of an op that may be a view, or None where it must copy."""
    program = Builder()
    views = lower(program, op.name, [Spec(shape, op.outputs[0].dtype)], operands, arguments)
    return None if views is None or program.steps else views[0].restride(shape, views[0].strides)


def _call(op: Op, inputs: tuple[View, ...], outputs: tuple[View, ...], arguments: dict[str, Any]) -> Call:
    def flops() -> int:
        shapes = [[example(view.shape) for view in views] for views in (inputs, outputs)]
        return op.primitive.flops(*shapes, **{name: example(each) for name, each in arguments.items()})

    traits = {"native": BACKENDS[op.backend] is native, "pure": not op.is_opaque, "recomputed": op.is_recomputed}
    dtypes = [view.dtype for view in inputs], [view.dtype for view in outputs]
    forward = op.primitive.numpy_form(*dtypes, op.writes, op.backend)
    return Call(op.name, inputs, outputs, arguments, forward, op.writes, flops=flops, **traits)  # type: ignore[arg-type]
