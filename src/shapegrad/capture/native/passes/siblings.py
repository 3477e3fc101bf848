"""Joins the quantized products of one input, such as a query's, a key's and a value's, into one step.

With int8 weights and few rows, handing a product to the threads takes a good part of its time.
"""

from shapegrad.backends.native.narrow_matmul import MOST_PRODUCTS, is_served
from shapegrad.backends.native.view import View
from shapegrad.capture.native.schedule import Call, Schedule


def join_siblings(schedule: Schedule) -> list[Call]:
    groups: list[list[Call]] = []
    readers: dict[View, list[Call]] = {}
    for call in schedule.calls:
        if schedule.changes(call):
            readers.clear()
        if not _can_move_up(schedule, call):
            groups.append([call])
        elif len(group := readers.get(call.inputs[0], [])) in range(1, MOST_PRODUCTS):
            group.append(call)
        else:
            groups.append([call])
            readers[call.inputs[0]] = groups[-1]
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _can_move_up(schedule: Schedule, call: Call) -> bool:
    return (
        call.name == "quantized_linear"
        and call.native
        and is_served(*call.inputs[:2])
        and all(schedule.is_shared(view.buffer) for view in call.inputs[1:])
    )


def _joined(calls: list[Call]) -> Call:
    return Call(
        "quantized_linears",
        (calls[0].inputs[0], *(view for call in calls for view in call.inputs[1:])),
        tuple(call.outputs[0] for call in calls),
        {"counts": tuple(len(call.inputs) - 1 for call in calls)},
        flops=lambda: sum(call.flops() for call in calls),
    )
