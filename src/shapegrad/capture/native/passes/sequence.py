"""Has the backward kernels of a transformer block write their results where, and as, they are needed next."""

from dataclasses import replace

import numpy as np

from shapegrad.backends.native.builder import PRECISIONS
from shapegrad.backends.native.indexing import is_partition, sliced
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call, Schedule

_MOST_AXES = 6
"""With more, a kernel might refuse the call, and a rewritten one has no NumPy form."""


def merge_into_gradients(schedule: Schedule) -> list[Call]:
    """Return the calls, with those that only join or add to such a kernel's results merged into it."""
    readers, exposed = schedule.readers(), {view.buffer for view in schedule.outputs}
    positions = {view.buffer: position for position, call in enumerate(schedule.calls) for view in call.outputs}
    changing = {region for call in schedule.calls for region in schedule.changes(call)}
    calls: list[Call | None] = list(schedule.calls)

    def is_private(view: View) -> bool:
        return len(readers[view.buffer]) == 1 and view.buffer not in exposed and view.is_whole()

    def is_ready(buffer: Buffer, position: int) -> bool:
        return positions.get(buffer, -1) < position and schedule.region(buffer) not in changing

    for position, call in enumerate(schedule.calls):
        if call.name not in ("add", "place_slices") or not _is_plain(call):
            continue
        for view in filter(is_private, call.inputs):
            origin = positions.get(view.buffer)
            if origin is None or calls[origin] is not schedule.calls[origin] or not _is_plain(schedule.calls[origin]):
                continue
            source, merged = schedule.calls[origin], None
            if source.name == "attention_gradient" and call.name == "place_slices":
                merged = _joined(source, call) if all(map(is_private, call.inputs)) else None
            elif source.name in ("layer_norm_gradient", "rms_norm_gradient") and call.name == "add":
                addend = call.inputs[call.inputs[0] == view]
                merged = _added(source, call, view, addend) if is_ready(addend.buffer, origin) else None
            if merged is not None:
                calls[origin], calls[position] = merged, None
                break
    return [call for call in calls if call is not None]


def _is_plain(call: Call) -> bool:
    return (
        call.native
        and call.pure
        and all(view.dtype in PRECISIONS for view in call.outputs)
        and all(view.size and view.ndim <= _MOST_AXES for view in call.inputs)
    )


def _added(norm: Call, add: Call, gradient: View, addend: View) -> Call | None:
    """The norm's gradient plus that of the residual connection around it."""
    (total,) = add.outputs
    if gradient != norm.outputs[0] or not (gradient.is_laid_out_as(total) and addend.shape == total.shape):
        return None
    arguments = {**norm.arguments, "added": True}
    outputs = (total, *norm.outputs[1:])
    return replace(norm, inputs=(*norm.inputs, addend), outputs=outputs, arguments=arguments, forward=None)


def _joined(attention: Call, placement: Call) -> Call | None:
    """The gradients of a query, key and value that were split off one tensor, as the gradient of that tensor."""
    (whole,) = placement.outputs
    parts = {part.buffer: (part, key) for part, key in zip(placement.inputs, placement.arguments["keys"], strict=True)}
    if parts.keys() != {view.buffer for view in attention.outputs} or (len(parts), len(placement.inputs)) != (3, 3):
        return None
    if not is_partition(placement.arguments["keys"], whole.shape):
        return None
    places = []
    for output in attention.outputs:
        part, key = parts[output.buffer]
        place = sliced(whole, key)
        # The part and the output are the same memory in the same order, under two shapes.
        heads = place.permute(part.order).reshape(output.permute(output.order).shape)
        if heads is None or place.shape != part.shape:
            return None
        heads = heads.permute(np.argsort(output.order).tolist())
        if heads.shape[-1] > 1 and heads.strides[-1] != 1:
            return None
        places.append((heads.shape, heads.strides, heads.offset))
    arguments = {**attention.arguments, "joined": (whole.strides, tuple(places))}
    return replace(attention, outputs=(whole,), arguments=arguments, forward=None)
