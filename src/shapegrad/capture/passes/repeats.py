"""Drops copies that nothing needs, and calls that were made before."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture import memory
from shapegrad.capture.graph import Call, Graph, copy_call, rehomed

_SCALAR_BYTES = 16


def drop_repeats(graph: Graph) -> list[Call]:
    written = graph.written()
    writes_left = Counter(region for call in graph.calls for region in graph.changes(call))
    homes = _equal_scalars(graph)
    earlier: dict[Hashable, Call] = {}
    kept = []

    def moved(view: View) -> View:
        return rehomed(view, homes[view.buffer]) if view.buffer in homes else view

    for recorded in graph.calls:
        call = _as_copy(replace(recorded, inputs=tuple(map(moved, recorded.inputs))))
        writes_left.subtract(graph.changes(call))
        if call.pure and not call.writes and written.isdisjoint(view.buffer for view in call.outputs):
            versions = tuple(writes_left[graph.region(view.buffer)] for view in call.inputs)
            if call.name == "copy" and memory.same_layout(*call.inputs, *call.outputs) and versions == (0,):
                homes[call.outputs[0].buffer] = call.inputs[0]
                continue
            key = call.name, call.native, call.inputs, versions, repr(call.arguments)
            first = call if call.recomputed else earlier.setdefault(key, call)
            if first is not call and all(map(memory.same_layout, first.outputs, call.outputs)):
                homes.update((view.buffer, home) for view, home in zip(call.outputs, first.outputs, strict=True))
                continue
        kept.append(call)
    graph.outputs = list(map(moved, graph.outputs))
    return kept


def _equal_scalars(graph: Graph) -> dict[Buffer, View]:
    """Each Python number became a constant of its own. Give those of one value one home."""
    firsts: dict[Hashable, View] = {}
    homes = {}
    for buffer, array in graph.constants.items():
        if not array.ndim and array.nbytes <= _SCALAR_BYTES:
            view = View(buffer, memory.dtype_name(array), (), ())
            homes[buffer] = firsts.setdefault((view.dtype, array.tobytes()), view)
    return homes


def _as_copy(call: Call) -> Call:
    """Give one spelling to all that only moves elements."""
    if not call.native or not call.pure or call.name not in ("astype", "full", "reshape", "flatten"):
        return call
    (source,), (result,) = call.inputs, call.outputs
    if source.dtype != result.dtype:
        return call
    if call.name in ("astype", "full"):
        return copy_call(source.broadcast(result.shape), result)
    reshaped = result.reshape(source.shape)
    return call if reshaped is None else copy_call(source, reshaped)
