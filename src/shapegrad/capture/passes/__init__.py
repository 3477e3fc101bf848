"""Rewrites a graph into one that computes the same bits with less work.

A pass takes a graph and returns its new list of calls. It may add constants, and exchange the graph's outputs.
"""

from dataclasses import replace

from shapegrad.capture.graph import Graph
from shapegrad.capture.passes.constants import fold_constants
from shapegrad.capture.passes.dead_work import drop_dead_work
from shapegrad.capture.passes.fusion import fuse_elementwise
from shapegrad.capture.passes.images import fuse_images
from shapegrad.capture.passes.repeats import drop_repeats
from shapegrad.capture.passes.sequence import merge_into_gradients

PASSES = (
    drop_repeats,
    drop_dead_work,
    fold_constants,
    fuse_images,
    merge_into_gradients,
    fuse_elementwise,
)


def optimise(graph: Graph) -> Graph:
    graph = replace(graph, constants=dict(graph.constants))
    for rewrite in PASSES:
        graph.calls = rewrite(graph)
    used = {view.buffer for view in graph.outputs} | graph.readers().keys()
    graph.constants = {buffer: array for buffer, array in graph.constants.items() if buffer in used}
    return graph
