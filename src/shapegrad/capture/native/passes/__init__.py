"""Rewrites a schedule into one that computes the same with less work. Only fused attention changes any bit.

A pass takes a schedule and returns its new list of calls. It may add constants, and exchange the schedule's outputs.
"""

from dataclasses import replace

from shapegrad.capture.native.passes.attention import fuse_attention
from shapegrad.capture.native.passes.common_subexpressions import eliminate_common_subexpressions
from shapegrad.capture.native.passes.constants import fold_constants
from shapegrad.capture.native.passes.fusion import fuse_elementwise
from shapegrad.capture.native.passes.images import fuse_images
from shapegrad.capture.native.passes.in_place import functionalise_writes
from shapegrad.capture.native.passes.messages import fuse_messages
from shapegrad.capture.native.passes.sequence import merge_into_gradients
from shapegrad.capture.native.passes.siblings import join_siblings
from shapegrad.capture.native.schedule import Schedule

PASSES = (
    functionalise_writes,
    eliminate_common_subexpressions,
    fuse_messages,
    fold_constants,
    fuse_attention,
    fuse_images,
    merge_into_gradients,
    join_siblings,
    fuse_elementwise,
)


def optimise(schedule: Schedule) -> Schedule:
    schedule = replace(schedule, constants=dict(schedule.constants))
    for rewrite in PASSES:
        schedule.calls = rewrite(schedule)
    used = {view.buffer for view in schedule.outputs} | schedule.readers().keys()
    schedule.constants = {buffer: array for buffer, array in schedule.constants.items() if buffer in used}
    return schedule
