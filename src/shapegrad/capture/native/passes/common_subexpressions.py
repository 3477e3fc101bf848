"""Drops copies that nothing needs, and calls that were made before."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call, Schedule, copy_call, rehomed
from shapegrad.core.dtypes import NAMES
from shapegrad.formulas.environment import terms_in
from shapegrad.formulas.numbers import to_terms


def eliminate_common_subexpressions(schedule: Schedule) -> list[Call]:
    written = schedule.written()
    writes_left = Counter(region for call in schedule.calls for region in schedule.changes(call))
    homes = _equal_scalars(schedule)
    earlier: dict[Hashable, Call] = {}
    kept = []

    def moved(view: View) -> View:
        return rehomed(view, homes[view.buffer]) if view.buffer in homes else view

    for recorded in schedule.calls:
        call = _as_copy(replace(recorded, inputs=tuple(map(moved, recorded.inputs))))
        writes_left.subtract(schedule.changes(call))
        if call.pure and not call.writes and written.isdisjoint(view.buffer for view in call.outputs):
            versions = tuple(writes_left[schedule.region(view.buffer)] for view in call.inputs)
            if call.name == "copy" and call.inputs[0].is_laid_out_as(call.outputs[0]) and versions == (0,):
                homes[call.outputs[0].buffer] = call.inputs[0]
                continue
            key = call.name, call.native, call.inputs, versions, _spelled(call)
            first = call if call.recomputed else earlier.setdefault(key, call)
            if first is not call and all(map(View.is_laid_out_as, first.outputs, call.outputs)):
                homes.update((view.buffer, home) for view, home in zip(call.outputs, first.outputs, strict=True))
                continue
        kept.append(call)
    schedule.outputs = list(map(moved, schedule.outputs))
    return kept


def _spelled(call: Call) -> Hashable:
    """Unlike `==`, `repr` tells 1 from 1.0, and 0.0 from -0.0. Two symbols may have one name."""
    arguments = to_terms([*call.arguments.items()])
    return repr(arguments), *terms_in(arguments)


def _equal_scalars(schedule: Schedule) -> dict[Buffer, View]:
    """Each Python number became a constant of its own. Give those of one value one home."""
    firsts: dict[Hashable, View] = {}
    homes = {}
    for buffer, array in schedule.constants.items():
        if not array.ndim:
            view = View(buffer, NAMES[array.dtype], (), ())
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
