"""Fuses a graph network's gather, scaling and scatter, so that no tensor has a row for each edge.

Each scatter or sum of such rows reads them from where they were gathered, and an index is sorted once for all of its
scatters. What nothing reads any more is dropped.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.native.builder import PRECISIONS, describe
from shapegrad.backends.native.elementwise import INTEGRAL
from shapegrad.backends.native.scattering import NARROWEST_ROW, ROW_OF_TABLE, can_link
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call, Schedule
from shapegrad.formulas.numbers import are_identical
from shapegrad.shapes.axes import normalize_axes
from shapegrad.shapes.rules.indexing import TENSOR, Slice

_NARROWEST_HEAD, _WIDEST_HEAD = 8, 4096
_MOST_FACTORS = 2


class _Messages(NamedTuple):
    """`source[lookup]`, times the factors, which is what a buffer holds in C order."""

    source: View
    """`(rows, width)`."""
    lookup: View
    axis: int
    factors: tuple[View, ...] = ()
    """Each `(edges, heads)`, where a row is cut into that many heads."""


class _Known(NamedTuple):
    """What a buffer holds, for as long as nothing writes to it or to what it was made from."""

    meaning: _Messages | tuple[_Messages, _Messages] | View
    """Messages, the product of two, or one value throughout."""
    calls: tuple[Call, ...]


def fuse_messages(schedule: Schedule) -> list[Call]:
    fusion = _Fusion(schedule)
    calls = [each for call in schedule.calls for each in fusion.rewrite(call)]
    uses = Counter(view.buffer for view in (*schedule.outputs, *(view for call in calls for view in call.inputs)))
    kept = []
    for call in reversed(calls):
        if call in fusion.absorbed and not uses[call.outputs[0].buffer]:
            uses.subtract(view.buffer for view in call.inputs)
        else:
            kept.append(call)
    return kept[::-1]


class _Fusion:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.absorbed: set[Call] = set()
        """Those whose work, and whose checks of an index, another call does too."""
        self._known: dict[Buffer, _Known] = {}
        self._links: list[Call] = []

    def rewrite(self, call: Call) -> list[Call]:
        if changed := self.schedule.changes(call):
            self._forget(changed)
        elif call.native and len(call.outputs) == 1 and call.outputs[0].dtype in PRECISIONS and call.outputs[0].size:
            if fused := self._scatter(call) or self._dots(call):
                return fused
            if known := self._meaning(call):
                self._known[call.outputs[0].buffer] = known
        return [call]

    def _forget(self, changed: set[Buffer | None]) -> None:
        def holds(*calls: Call) -> bool:
            views = (view for call in calls for view in (*call.inputs, *call.outputs))
            return changed.isdisjoint(self.schedule.region(view.buffer) for view in views)

        self._known = {buffer: known for buffer, known in self._known.items() if holds(*known.calls)}
        self._links = list(filter(holds, self._links))

    def _held_by(self, view: View) -> Any:
        """Return what is known of a view that is all of its buffer, in C order."""
        known = self._known.get(view.buffer)
        return known.meaning if known and view.is_whole() and view.is_dense() else None

    def _absorb(self, view: View) -> None:
        self.absorbed.update(self._known[view.buffer].calls)

    def _meaning(self, call: Call) -> _Known | None:
        (result,) = call.outputs
        if call.name == "copy" and not any(call.inputs[0].strides):
            return _Known(call.inputs[0].restride((), ()), (call,))
        if call.name != "multiply":
            messages = _gathered(call)
            return messages and _Known(messages, (call,))
        operands = [view for view in call.inputs if type(self._held_by(view)) is _Messages and view.size == result.size]
        if not operands or not result.is_dense():
            return None
        held = [self._held_by(view) for view in operands]
        calls = (*(each for view in operands for each in self._known[view.buffer].calls), call)
        if len(held) == 2:
            is_plain = held[0].lookup.size == held[1].lookup.size and not (held[0].factors or held[1].factors)
            return _Known((held[0], held[1]), calls) if is_plain else None
        factor = call.inputs[call.inputs[0] is operands[0]]
        scaled = _scaled(held[0], factor.broadcast(result.shape))
        return scaled and _Known(scaled, calls)

    def _scatter(self, call: Call) -> list[Call] | None:
        if (found := _scattered(call)) is None:
            return None
        (base, index, axis, values), (result,) = found, call.outputs
        if base is None:
            zero = np.zeros((), result.dtype)
            base = describe(zero, Buffer("constant", zero.nbytes))
            self.schedule.constants[base.buffer] = zero
        elif type(fill := self._held_by(base)) is View:
            self._absorb(base)
            base = fill
        operands, arguments = [values], {"axis": ROW_OF_TABLE}
        messages = self._held_by(values)
        if type(messages) is _Messages and messages.lookup.size == index.size:
            self._absorb(values)
            operands, arguments = [messages.source, messages.lookup, *messages.factors], {"axis": messages.axis}
        links, sorting = self._linked(index, result.shape[0], axis)
        inputs = (base, links, *operands)
        return [*sorting, replace(call, name="scatter_rows", inputs=inputs, arguments=arguments, forward=None)]

    def _linked(self, index: View, rows: int, axis: int) -> tuple[View, list[Call]]:
        """Return the sorted index, and the call that sorts it unless an earlier one has."""
        for call in self._links:
            if call.inputs == (index,) and are_identical([*call.arguments.values()], [rows, axis]):
                return call.outputs[0], []
        links = View(Buffer("temporary", 8 * index.size), "uint64", index.shape, (1,))
        self._links.append(Call("link_rows", (index,), (links,), {"rows": rows, "axis": axis}))
        return links, self._links[-1:]

    def _dots(self, call: Call) -> list[Call] | None:
        if call.name != "sum" or type(pair := self._held_by(product := call.inputs[0])) is not tuple:
            return None
        (first, second), width = pair, product.shape[-1]
        is_by_head = _NARROWEST_HEAD <= width <= _WIDEST_HEAD and first.source.shape[1] % width == 0
        if not is_by_head or tuple(normalize_axes(call.arguments["axis"], product.ndim)) != (product.ndim - 1,):
            return None
        self._absorb(product)
        inputs = first.source, first.lookup, second.source, second.lookup
        arguments = {"width": width, "axes": (first.axis, second.axis)}
        return [replace(call, name="dot_rows", inputs=inputs, arguments=arguments, forward=None)]


def _scaled(messages: _Messages, factor: View) -> _Messages | None:
    edges, total, width = messages.lookup.size, messages.source.shape[1], 1
    for size, stride in zip(factor.shape[::-1], factor.strides[::-1], strict=True):
        if stride or width >= total:
            break
        width *= size
    if len(messages.factors) == _MOST_FACTORS or width < _NARROWEST_HEAD or total % width:
        return None
    by_head = factor.reshape((edges, total // width, width))
    if by_head is None or factor.dtype != messages.source.dtype:
        return None
    factors = (*messages.factors, by_head.select(2, 0))
    heads = max(each.shape[1] for each in factors)
    if any(each.shape[1] not in (1, heads) for each in factors):
        return None
    return messages._replace(factors=tuple(each.broadcast((edges, heads)) for each in factors))


def _picks_rows(key: tuple[Any, ...]) -> bool:
    return key[0] == TENSOR and all(item is Ellipsis or item == Slice() for item in key[1:])


def _index_of_rows(index: View, table: View, axis: int) -> View | None:
    """Return the vector that the index of a `gather` or `scatter_add` only repeats along each of the table's rows."""
    if axis % table.ndim or index.shape[1:] != table.shape[1:] or any(index.strides[1:]):
        return None
    return index.restride(index.shape[:1], index.strides[:1])


def _as_vector(index: View | None, table: View) -> View | None:
    """Return `index` as a vector, if the kernels take it and the rows of `table`."""
    if index is None or index.dtype == "bool" or index.dtype not in INTEGRAL or not (index.size and table.size):
        return None
    is_served = prod(table.shape[1:]) >= NARROWEST_ROW and can_link(index.size, table.shape[0])
    return index.reshape((index.size,)) if is_served else None


def _gathered(call: Call) -> _Messages | None:
    index: View | None
    if call.name == "embedding":
        (index, table), axis = call.inputs, ROW_OF_TABLE
    elif call.name == "index" and _picks_rows(call.arguments["key"]):
        (table, index), axis = call.inputs, 0
    elif call.name == "gather":
        (table, spread), axis = call.inputs, 0
        index = _index_of_rows(spread, table, call.arguments["axis"])
    else:
        return None
    if (lookup := _as_vector(index, table)) is None or not call.outputs[0].is_dense():
        return None
    source = table.reshape((table.shape[0], prod(table.shape[1:])))
    return _Messages(source, lookup, axis) if source and source.strides[1] == 1 else None


def _scattered(call: Call) -> tuple[View | None, View, int, View] | None:
    """Return what a call adds rows to, if not zeros; its index and what that is held to; and the rows, as a matrix."""
    base: View | None = None
    index: View | None
    (result,), axis = call.outputs, 0
    if call.name == "embedding_gradient" and call.arguments["padding_idx"] is None:
        (values, index), axis = call.inputs, ROW_OF_TABLE
    elif call.name == "index_gradient" and _picks_rows(call.arguments["key"]):
        values, index = call.inputs
    elif call.name == "index_add" and call.arguments["axis"] % result.ndim == 0:
        base, index, values = call.inputs
    elif call.name == "scatter_add" and call.inputs[1].shape == call.inputs[2].shape:
        base, spread, values = call.inputs
        index = _index_of_rows(spread, result, call.arguments["axis"])
    else:
        return None
    if (index := _as_vector(index, result)) is None or not values.is_dense():
        return None
    rows = values.reshape((index.size, prod(result.shape[1:])))
    return None if rows is None else (base, index, axis, rows)
