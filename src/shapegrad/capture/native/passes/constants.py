"""Computes once what depends on constants alone, such as a causal mask or a table of positions."""

from shapegrad.capture.native.lowering import lower_schedule
from shapegrad.capture.native.schedule import Call, Schedule
from shapegrad.formulas.numbers import symbolic_in

_LARGEST_BYTES = 1 << 22
"""A constant stays in memory for good, where a temporary shares the arena."""


def fold_constants(schedule: Schedule) -> list[Call]:
    fresh_each_call = schedule.written() | {view.buffer for view in schedule.outputs}
    known = set(schedule.constants)
    folded, kept = [], []
    for call in schedule.calls:
        if (
            call.pure
            and call.outputs
            and not call.writes
            and all(view.buffer in known for view in call.inputs)
            and not _varies(call)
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
        arrays = lower_schedule(Schedule([], folded, outputs, constants=schedule.constants)).program()
        schedule.constants.update((view.buffer, array) for view, array in zip(outputs, arrays, strict=True))
    return kept


def _varies(call: Call) -> bool:
    layouts = [(view.shape, view.strides, view.offset) for view in (*call.inputs, *call.outputs)]
    return bool(symbolic_in([layouts, [*call.arguments.values()]]))
