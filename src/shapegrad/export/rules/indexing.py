"""Ops that pick elements, or put them in place."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shapegrad.export.errors import Unsupported
from shapegrad.export.rules.table import rule
from shapegrad.export.sizes import Size
from shapegrad.export.writer import Value
from shapegrad.shapes.rules.indexing import TENSOR, Slice

_END = 2**63 - 1


@rule("slice", "index")
def _index(result: Value, x: Value, *tensors: Value, key: Sequence[Any]) -> Value:
    if any(tensor.dtype == "bool" for tensor in tensors):
        raise Unsupported("with a mask, whose shape depends on values; use sg.where")
    return select(x, x.ndim, tensors, key)


def select(x: Value, rank: int, tensors: Sequence[Value], key: Sequence[Any]) -> Value:
    """Return `x[key]`, by NumPy's rules."""
    remaining = iter(tensors)
    items: list[Any] = []
    for item in key:
        items += _as_indices(next(remaining)) if item == TENSOR else [item]
    picks = [at for at, item in enumerate(items) if not (item is None or item is ... or isinstance(item, Slice))]
    are_adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    if ... in items:
        at, taken = items.index(...), sum(item is not None and item is not ... for item in items)
        items[at : at + 1] = [Slice()] * (rank - taken)
    if new_axes := [axis for axis, item in enumerate(items) if item is None]:
        x, rank = x.op("Unsqueeze", new_axes), rank + len(new_axes)
    x = _sliced(x, {axis: item for axis, item in enumerate(items) if isinstance(item, Slice)})
    picked = {
        axis: item if isinstance(item, Value) else x.writer.scalar(item, "int64")
        for axis, item in enumerate(items)
        if item is not None and not isinstance(item, Slice)
    }
    if tensors and len(picked) > 1:
        return _pick_together(x, rank, picked, are_adjacent)
    for axis in reversed(picked):
        x = x.op("Gather", picked[axis], axis=axis)
    return x


def _as_indices(tensor: Value) -> list[Value]:
    if tensor.dtype != "bool":
        return [tensor.cast("int64")]
    if not tensor.ndim:
        raise Unsupported("with a single truth value as an index")
    found = tensor.op("NonZero")
    return [replace(found.op("Gather", found.like(axis)), shape=(-1,)) for axis in range(tensor.ndim)]


def _sliced(x: Value, slices: dict[int, Any]) -> Value:
    """ONNX clamps a backward slice otherwise than Python does, so such an axis is reversed, and then sliced forward."""
    example = x.writer.formulas.environment.example
    if backward := [axis for axis, item in slices.items() if item.step is not None and example(item.step) < 0]:
        x = x.op("Slice", [-1] * len(backward), [-_END] * len(backward), backward, [-1] * len(backward))
    bounds = {}
    for axis, (start, stop, step) in slices.items():
        if axis in backward:
            start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
            step = -step
        bounds[axis] = 0 if start is None else start, _END if stop is None else stop, 1 if step is None else step
    if not (bounds := {axis: each for axis, each in bounds.items() if each != (0, _END, 1)}):
        return x
    starts, stops, steps = zip(*bounds.values(), strict=True)
    return x.op("Slice", starts, stops, list(bounds), steps)


def _pick_together(x: Value, rank: int, picked: dict[int, Value], are_adjacent: bool) -> Value:
    indices = list(picked.values())
    shape = sum(indices[1:], indices[0]).op("Shape")
    stacked = x.writer.node("Concat", *(each.op("Expand", shape).op("Unsqueeze", [-1]) for each in indices), axis=-1)
    found = x.transpose([*picked, *(axis for axis in range(rank) if axis not in picked)]).op("GatherND", stacked)
    depth, before = max(each.ndim for each in indices), min(picked) if are_adjacent else 0
    return found.transpose(
        [*range(depth, depth + before), *range(depth), *range(depth + before, depth + rank - len(picked))]
    )


def positions_of(x: Value) -> Value:
    """Return each element's position in reading order."""
    count = x.op("Size")
    return replace(
        count.like(0).op("Range", count, count.like(1)).op("Reshape", x.op("Shape"), allowzero=1), shape=x.shape
    )


def written(x: Value, positions: Value, value: Value) -> Value:
    """Return `x` with `value` at these of its `positions_of`."""
    values = value.cast(x.dtype).op("Expand", positions.op("Shape")).reshape([-1])
    flat = x.reshape([-1]).op("ScatterElements", positions.reshape([-1]), values)
    return flat.op("Reshape", x.op("Shape"), allowzero=1)


@rule("embedding")
def _embedding(result: Value, ids: Value, weight: Value, *, padding_idx: int | None) -> Value:
    return weight.op("Gather", ids.cast("int64"))


@rule("gather")
def _gather(result: Value, x: Value, index: Value, *, axis: int) -> Value:
    return x.op("GatherElements", index.cast("int64"), axis=axis)


@rule("take_along_axis")
def _take_along_axis(result: Value, x: Value, index: Value, *, axis: int) -> Value:
    stretched = [1 if each == axis % x.ndim else size for each, size in enumerate(result.shape)]
    return _gather(result, x.op("Expand", stretched), index.op("Expand", stretched), axis=axis)


def _scattered(x: Value, index: Value, source: Value, axis: int, reduction: str) -> Value:
    shape = index.op("Shape")
    used = source.op("Slice", [0] * x.ndim, shape) if source.ndim else source.op("Expand", shape)
    return x.op("ScatterElements", index.cast("int64"), used, axis=axis, reduction=reduction)


@rule("scatter")
def _scatter(result: Value, x: Value, index: Value, source: Value, *, axis: int) -> Value:
    return _scattered(x, index, source, axis, "none")


@rule("scatter_add")
def _scatter_add(result: Value, x: Value, index: Value, source: Value, *, axis: int) -> Value:
    return _scattered(x, index, source, axis, "add")


@rule("scatter_extreme")
def _scatter_extreme(result: Value, x: Value, index: Value, source: Value, *, axis: int, largest: bool) -> Value:
    return _scattered(x, index, source, axis, "max" if largest else "min")


@rule("index_add")
def _index_add(result: Value, x: Value, index: Value, source: Value, *, axis: int) -> Value:
    spread = index.reshape([-1, *[1] * (x.ndim - 1 - axis % x.ndim)]).op("Expand", source.op("Shape"))
    return _scattered(x, spread, source, axis, "add")


@rule("isin")
def _isin(result: Value, x: Value, choices: Value) -> Value:
    matches = x.op("Unsqueeze", [-1]).equals(choices.reshape([-1]))
    return matches.cast("int32").op("ReduceSum", [-1], keepdims=0) > 0


@rule("topk")
def _topk(result: Value, x: Value, *, k: Size, axis: int, largest: bool) -> Value:
    x = x.cast("int32") if x.dtype == "bool" else x
    if k == 0:
        return x.op("Slice", [0], [0], [axis]).cast("int64")
    return replace(x.writer.several("TopK", 2, x, [k], axis=axis, largest=int(largest))[1], dtype="int64")


@rule("argsort")
def _argsort(result: Value, x: Value, *, axis: int, descending: bool) -> Value:
    return _topk(result, x, k=x.shape[axis], axis=axis, largest=descending)
