"""Turns a write over a whole temporary, as in `out += x`, into a new value, which the other passes can fuse."""

from dataclasses import replace

from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call, Schedule, copy_call


def functionalise_writes(schedule: Schedule) -> list[Call]:
    successors: dict[Buffer, Buffer] = {}

    def latest(view: View) -> View:
        return replace(view, buffer=successors[view.buffer]) if view.buffer in successors else view

    calls = []
    for recorded in schedule.calls:
        call = replace(recorded, inputs=tuple(map(latest, recorded.inputs))) if successors else recorded
        if _replaces_all(call):
            target, value = recorded.inputs[0], call.inputs[1]
            successors[target.buffer] = Buffer("temporary", target.buffer.nbytes)
            call = copy_call(value.broadcast(target.shape), latest(target))
        calls.append(call)
    schedule.outputs = list(map(latest, schedule.outputs))
    return calls


def _replaces_all(call: Call) -> bool:
    if call.name != "assign" or not call.native or not call.pure:
        return False
    target, value = call.inputs
    fits = value.dtype == target.dtype and value.ndim <= target.ndim
    return fits and target.buffer.kind == "temporary" and target.is_whole()
