"""A reshape is a view at some sizes and a copy at others, which matters where the model writes to one side."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shapegrad.backends.native.view import Buffer, View, dense_strides
from shapegrad.capture.native.buffers import view_of
from shapegrad.formulas.numbers import from_terms
from shapegrad.graph.ir import Graph, Op, Value

_RESHAPES = ("reshape", "flatten")


def branch_on_aliasing(graph: Graph) -> None:
    """Note the conditions under which each such reshape stays what it is. The environment must be open."""
    written, environment = graph.written(), graph.environment
    locate = environment.locate
    for index, op in enumerate(graph.ops):
        is_written = op.name in _RESHAPES and not written.isdisjoint((op.inputs[0].root, op.outputs[0].root))
        if is_written and _may_copy(op.inputs[0]) and _shows(op, graph.ops[index + 1 :], graph.outputs):
            environment.locate = op.line.__str__
            # A layout that a kernel chose counts as row-major.
            for order in (op.inputs[0].root.order or None, None):
                if (source := _layout(graph, op.inputs[0], order)) is not None:
                    _viewed(graph, op, source)
    environment.locate = locate


def _shows(reshape: Op, later: Sequence[Op], outputs: Sequence[Value]) -> bool:
    """Tell whether one side of a reshape is read after the other is written."""

    def sides(values: Iterable[Value]) -> set[bool]:
        found = set()
        for value in values:
            while value is not reshape.outputs[0] and value.view is not None:
                value = value.view.inputs[0]
            if value is reshape.outputs[0] or value is reshape.inputs[0].root:
                found.add(value is reshape.outputs[0])
        return found

    stale: set[bool] = set()
    for op in later:
        if stale & sides(op.inputs):
            return True
        stale |= {not side for side in sides(op.inputs[position] for position in op.writes)}
    return bool(stale & sides(outputs))


def _may_copy(value: Value) -> bool:
    if value.view is None:
        return list(value.order) != sorted(value.order)
    return value.view.name not in _RESHAPES or _may_copy(value.view.inputs[0])


def _layout(graph: Graph, value: Value, order: Sequence[int] | None) -> View | None:
    if value.view is not None:
        source = _layout(graph, value.view.inputs[0], order)
        return source and _viewed(graph, value.view, source)
    shape = from_terms(graph.environment, value.shape)
    return View(Buffer("temporary", 0), value.dtype, shape, dense_strides(shape, order))


def _viewed(graph: Graph, op: Op, source: View) -> View | None:
    arguments = {name: from_terms(graph.environment, each) for name, each in op.arguments.items()}
    return view_of(op, from_terms(graph.environment, op.outputs[0].shape), (source,), arguments)
