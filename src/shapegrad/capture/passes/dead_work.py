"""Drops the calls whose results nobody uses."""

from shapegrad.backends.native.chain import PRIMITIVES
from shapegrad.backends.native.registry import LOWERINGS
from shapegrad.capture.graph import Call, Graph


def drop_dead_work(graph: Graph) -> list[Call]:
    needed = {view.buffer for view in graph.outputs}
    kept = []
    for call in reversed(graph.calls):
        if (
            any(view.buffer in needed for view in call.outputs)
            or any(view.buffer in needed or graph.is_shared(view.buffer) for view in call.written)
            or _may_raise(call)
        ):
            kept.append(call)
            needed.update(view.buffer for view in call.inputs)
    return kept[::-1]


def _may_raise(call: Call) -> bool:
    """An index may be out of range, or a matrix singular, and eager code would say so even of an unused result."""
    if not call.pure:
        return True
    if call.name in ("loss", "copy", "astype", "full", "arange", "argmax", "argmin", "sum", "mean"):
        return False
    takes_integers = any(view.dtype.startswith("int") for view in call.inputs)
    if call.name in PRIMITIVES:
        return call.name == "pow" and takes_integers
    return takes_integers or call.name not in LOWERINGS
