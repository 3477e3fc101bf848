"""Computes once what depends on constants alone, such as a causal mask or a table of positions."""

from shapegrad.capture.graph import Call, Graph
from shapegrad.capture.lowering import lower_graph

_LARGEST_BYTES = 1 << 22
"""A constant stays in memory for good, where a temporary shares the arena."""


def fold_constants(graph: Graph) -> list[Call]:
    fresh_each_call = graph.written() | {view.buffer for view in graph.outputs}
    known = set(graph.constants)
    folded, kept = [], []
    for call in graph.calls:
        if (
            call.pure
            and call.outputs
            and not call.writes
            and all(view.buffer in known for view in call.inputs)
            and all(
                view.buffer not in fresh_each_call and view.buffer.nbytes <= _LARGEST_BYTES for view in call.outputs
            )
        ):
            folded.append(call)
            known.update(view.buffer for view in call.outputs)
        else:
            kept.append(call)
    used = {view.buffer for call in kept for view in call.inputs}
    outputs = [view for call in folded for view in call.outputs if view.buffer in used]
    if outputs:
        # The kernels compute them, and not NumPy, which might round differently.
        arrays = lower_graph(Graph([], folded, outputs, constants=graph.constants)).program()
        graph.constants.update((view.buffer, array) for view, array in zip(outputs, arrays, strict=True))
    return kept
