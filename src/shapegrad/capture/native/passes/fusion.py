"""Groups elementwise calls into chains that make one pass over memory, and into the products that feed them.

A product is a matrix product or a convolution. A group runs where its last member stood. So it stops taking members
once something else needs one of its results, or writes to memory that it reads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shapegrad.backends.native.builder import PRECISIONS
from shapegrad.backends.native.chain import is_elementwise, precision_of
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.fused import PRODUCTS
from shapegrad.capture.native.schedule import Call, Schedule

_MOST_MEMBERS = 24
_MOST_OPERANDS = 40
"""Both leave room in the kernel's 59 slots for the terms that one primitive may expand to."""


@dataclass(eq=False)
class _Group:
    members: list[Call]
    """All at one shape. A product can only be the first."""
    position: int
    results: dict[Buffer, View] = field(default_factory=dict)

    @property
    def has_product(self) -> bool:
        return self.members[0].name in PRODUCTS


def fuse_elementwise(schedule: Schedule) -> list[Call]:
    groups: dict[_Group, None] = {}
    open_groups: dict[Buffer, _Group] = {}

    def close(group: _Group) -> None:
        for buffer in group.results:
            open_groups.pop(buffer, None)

    for position, call in enumerate(schedule.calls):
        feeders = list(dict.fromkeys(open_groups[view.buffer] for view in call.inputs if view.buffer in open_groups))
        group = _Group([call], position)
        if _is_term(call):
            # The latest product goes first, since that is the one still in cache.
            for feeder in sorted(feeders, key=lambda each: (each.has_product, each.position), reverse=True):
                if _absorb(group, feeder):
                    del groups[feeder]
        for feeder in feeders:
            close(feeder)
        if changed := schedule.changes(call):
            for other in set(open_groups.values()):
                if any(schedule.region(view.buffer) in changed for member in other.members for view in member.inputs):
                    close(other)
        groups[group] = None
        if _is_term(call) or _is_product(call):
            group.results = {member.outputs[0].buffer: member.outputs[0] for member in group.members}
            open_groups.update(dict.fromkeys(group.results, group))

    uses: dict[Buffer, set[_Group | None]] = {view.buffer: {None} for view in schedule.outputs}
    for group in groups:
        for member in group.members:
            for view in member.inputs:
                uses.setdefault(view.buffer, set()).add(group)
    return [_as_call(group, uses) for group in groups]


def _is_product(call: Call) -> bool:
    return call.name in PRODUCTS and call.native and call.pure and call.outputs[0].dtype in PRECISIONS


def _is_term(call: Call) -> bool:
    if not call.native or not call.pure or len(call.outputs) != 1 or not call.outputs[0].size:
        return False
    name = "astype" if call.name == "copy" else call.name
    return is_elementwise(name, [view.dtype for view in call.inputs], call.outputs[0].dtype)


def _precision(call: Call) -> str | None:
    return precision_of([view.dtype for view in call.inputs], call.outputs[0].dtype)


def _absorb(group: _Group, feeder: _Group) -> bool:
    """Put the members of `feeder` before those of `group`, if each element of one needs only its own of the other."""
    members = group.members
    if (group.has_product and feeder.has_product) or len(members) + len(feeder.members) > _MOST_MEMBERS:
        return False
    if len({view for each in (*members, *feeder.members) for view in (*each.inputs, *each.outputs)}) > _MOST_OPERANDS:
        return False
    if len({_precision(each) for each in (*members, *feeder.members)} - {None}) > 1:
        return False
    shape = members[-1].outputs[0].shape
    seen = next(view for view in members[-1].inputs if view.buffer in feeder.results)
    seen, made = seen.broadcast(shape), feeder.results[seen.buffer]
    # A product fixes the shape that its group works at.
    if feeder.has_product:
        before, after = feeder.members, _reshaped(members, seen, made)
    else:
        before, after = _reshaped(feeder.members, made, seen), members  # type: ignore[assignment]
    if before is None or after is None:
        return False
    joined = [after[0], *before, *after[1:]] if group.has_product else [*before, *after]
    results = {member.outputs[0].buffer: member.outputs[0] for member in joined}
    terms = [member for member in joined if member.name not in PRODUCTS]
    shape = joined[0].outputs[0].shape
    if any(
        view.broadcast(shape) != results[view.buffer]
        for each in terms
        for view in each.inputs
        if view.buffer in results
    ):
        return False
    if len(terms) < len(joined) and any(view.strides != joined[0].outputs[0].strides for view in results.values()):
        return False
    group.members = joined
    return True


def _reshaped(members: Sequence[Call], source: View, target: View) -> list[Call] | None:
    """Return `members` at the shape of `target`, with elements in the order that makes `source` into `target`."""
    if source == target:
        return list(members)
    order, target_order = source.order, target.order
    if (
        source.size != target.size
        or source.offset
        or target.offset
        or not (source.is_dense(order) and target.is_dense(target_order))
    ):
        return None
    sizes = [target.shape[axis] for axis in target_order]
    inverse = sorted(range(target.ndim), key=target_order.__getitem__)
    moved = []
    for member in members:
        views = [
            view.broadcast(source.shape).permute(order).reshape(sizes) for view in (*member.outputs, *member.inputs)
        ]
        if None in views:
            return None
        output, *inputs = (view.permute(inverse) for view in views if view is not None)
        moved.append(replace(member, inputs=tuple(inputs), outputs=(output,)))
    return moved


def _as_call(group: _Group, uses: dict[Buffer, set[_Group | None]]) -> Call:
    first = group.members[0]
    if len(group.members) == 1 and (first.name == "copy" or not _is_term(first)):
        return first
    inputs = dict.fromkeys(view for each in group.members for view in each.inputs if view.buffer not in group.results)
    outputs = [view for buffer, view in group.results.items() if uses.get(buffer, {None}) != {group}]
    return Call("fused", tuple(inputs), tuple(outputs), members=tuple(group.members))
