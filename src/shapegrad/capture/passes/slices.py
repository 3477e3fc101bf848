"""Joins the gradients of slices.

Each slice's gradient is padded with zeros to the size of the whole, and these are added up. For a tensor that is split
into n parts, as a fused query, key and value or an unrolled sequence is, that is n times the work of placing the parts.
"""

from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture import memory
from shapegrad.capture.graph import Call, Graph


def join_slice_gradients(graph: Graph) -> list[Call]:
    """Return the calls with each such sum as one `place_slices`, whose `keys` say where its inputs are added."""
    readers = graph.readers()
    exposed = {view.buffer for view in graph.outputs}
    changing = {region for call in graph.calls for region in graph.changes(call)}
    placements: dict[Buffer, Call] = {}
    calls: dict[Call, None] = {}

    def is_steady(view: View) -> bool:
        return graph.region(view.buffer) not in changing

    def placement(view: View) -> Call | None:
        call = placements.get(view.buffer)
        is_private = len(readers[view.buffer]) == 1 and view.buffer not in exposed
        return call if call is not None and is_private and call.outputs[0] == view else None

    for call in graph.calls:
        if not call.native or not call.pure or call.name not in ("add", "slice_gradient"):
            pass
        elif call.name == "slice_gradient":
            if call.outputs[0].dtype == "float32" and is_steady(call.inputs[0]):
                placements[call.outputs[0].buffer] = call
        elif (
            all(memory.same_layout(view, call.outputs[0]) for view in call.inputs)
            and len({view.buffer for view in call.inputs}) == 2
        ):
            left, right = call.inputs
            if placement(right) is None or len(placement(right).inputs) > 1:  # type: ignore[union-attr]
                left, right = right, left
            first, last = placement(left), placement(right)
            # Only one part joins at a time, which keeps the order of the additions.
            if last is not None and len(last.inputs) == 1 and (first is not None or is_steady(left)):
                inputs, keys = ((left,), ((...,),)) if first is None else (first.inputs, _keys(first))
                for part in filter(None, (first, last)):
                    del calls[part]
                call = Call("place_slices", inputs + last.inputs, call.outputs, {"keys": keys + _keys(last)})
                placements[call.outputs[0].buffer] = call
        calls[call] = None
    return list(calls)


def _keys(call: Call) -> tuple[tuple[object, ...], ...]:
    return (call.arguments["key"],) if call.name == "slice_gradient" else call.arguments["keys"]
