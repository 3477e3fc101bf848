"""Lowerings of indexing, gathers and scatters. Boolean masks, whose results have no fixed size, are left to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, cast

from shapegrad.backends.native.builder import PRECISIONS, Builder, Unsupported
from shapegrad.backends.native.chain import Term, convert, evaluate
from shapegrad.backends.native.elementwise import INTEGRAL
from shapegrad.backends.native.layout import stretched, with_adjacent_rows, zeros
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.scattering import NARROWEST_ROW, ROW_OR_NONE, Rows, can_link, link, scatter_rows
from shapegrad.backends.native.view import Sizes, Span, View, common_shape, from_front, merge_axes, span
from shapegrad.formulas.numbers import minimum
from shapegrad.shapes.dtypes import widened
from shapegrad.shapes.rules.indexing import TENSOR, Slice

_FEW_REPEATS, _SOME_REPEATS, _MANY_REPEATS = 64, 1024, 16 * 1024
"""How many terms an element may get in float32: in a small tensor, in one as large as the values, and in any."""


class _Action(IntEnum):
    TAKE = 0
    PUT = 1
    CHECK = 2
    ADD = 3
    MAXIMUM = 4
    MINIMUM = 5


class _Index(NamedTuple):
    """Positions along one axis of a tensor, whose number, size and stride follow."""

    positions: View
    axis: int
    """Or what else they are held to."""
    size: int
    stride: int


class _Selection(NamedTuple):
    """Elements of a tensor: `origin` holds those that the indices would pick if all were 0, and has their shape."""

    origin: View
    indices: Sequence[_Index]


def _select(x: View, key: Sequence[Any], tensors: Sequence[View] = ()) -> _Selection:
    """Return `x[key]`, by NumPy's rules."""
    kept: list[tuple[int, int]] = []  # (size, stride)
    picked: list[tuple[View, int]] = []
    places: list[tuple[int, int]] = []  # Where each integer or tensor stands in the key, and in `kept`.
    axes = list(zip(x.shape, x.strides, strict=True))
    skipped = x.ndim - sum(item is not None and item is not Ellipsis for item in key)
    axis = shift = 0
    for position, item in enumerate(key):
        if item is None:
            kept.append((1, 0))
            continue
        if item is Ellipsis:
            kept += axes[axis : axis + skipped]
            axis += skipped
            continue
        size, stride = axes[axis]
        if isinstance(item, Slice):
            chosen = span(size, *cast(Any, item))
            kept.append((chosen.length, stride * chosen.step))
            shift += chosen.first * stride
        elif item == TENSOR:
            picked.append((tensors[len(picked)], axis))
        else:
            shift += from_front(item, size) * stride
        places += [] if isinstance(item, Slice) else [(position, len(kept))]
        axis += 1
    kept += axes[axis:]

    block = common_shape(*(positions.shape for positions, _ in picked))
    place = places[0][1] if picked and places[-1][0] - places[0][0] == len(places) - 1 else 0
    after = len(kept) - place
    kept[place:place] = [(size, 0) for size in block]
    origin = x.restride([size for size, _ in kept], [stride for _, stride in kept], shift)
    return _Selection(origin, [_Index(_before_axes(each, after), axis, *axes[axis]) for each, axis in picked])


def _select_along(x: View, axis: int, positions: View, shape: Sizes) -> _Selection:
    """Return the elements of `x` at `positions` on one axis, and at their own place in `shape` on the others."""
    axis %= x.ndim
    origin = x.restride(shape, (*x.strides[:axis], 0, *x.strides[axis + 1 :]))
    return _Selection(origin, [_Index(_positions(positions), axis, x.shape[axis], x.strides[axis])])


def _positions(view: View) -> View:
    if view.dtype == "bool" or view.dtype not in INTEGRAL:
        raise Unsupported(f"an index of {view.dtype}")
    return view


def _before_axes(view: View, count: int) -> View:
    return view.restride(view.shape + (1,) * count, view.strides + (0,) * count)


def _select_rows(table: View, ids: View, axis: int) -> _Selection:
    origin = table.restride((*ids.shape, table.shape[1]), (0,) * ids.ndim + table.strides[1:])
    return _Selection(origin, [_Index(_before_axes(_positions(ids), 1), axis, table.shape[0], table.strides[0])])


def _merged(values: View, selection: _Selection) -> list[View]:
    """Return the values, the origin and each index at one shape, of as few axes as will do, but two at least."""
    origin, indices = selection
    if not origin.size:
        raise Unsupported("the kernel checks only the indices that it uses")
    views = [stretched(view, origin.shape) for view in (values, origin, *(index.positions for index in indices))]
    return [view.broadcast((1,) * (2 - view.ndim) + view.shape) for view in merge_axes(views)]


def _emit(program: Builder, action: _Action, values: View, selection: _Selection) -> View:
    (first, table, *positions), indices = _merged(values, selection), selection.indices
    is_by_rows = table.strides[-1] == 1 and not any(each.strides[-1] for each in positions)
    if is_by_rows and action != _Action.CHECK and not any(first.strides):
        first = with_adjacent_rows(program, first)
    table = table.restride(
        (*table.shape, *(index.size for index in indices)), (*table.strides, *(index.stride for index in indices))
    )
    program.emit("indexed", [first, table, *positions], [action, *(index.axis for index in indices)])
    return values


def _take(program: Builder, selection: _Selection) -> View:
    return _emit(program, _Action.TAKE, program.allocate(selection.origin.shape, selection.origin.dtype), selection)


def take_rows(program: Builder, table: View, ids: View, axis: int) -> View:
    return _take(program, _select_rows(table, ids, axis))


def put_rows(program: Builder, table: View, ids: View, entries: View) -> None:
    _emit(program, _Action.PUT, entries, _select_rows(table, ids, ROW_OR_NONE))


def reduce_rows(program: Builder, table: View, ids: View, axis: int, entries: View) -> View:
    return _reduce(program, _Action.ADD, table, entries, lambda total: _select_rows(total, ids, axis))


def _reduce(program: Builder, action: _Action, x: View, values: View, select: Callable[[View], _Selection]) -> View:
    """Return `x`, which is dense and may be overwritten, with `values` reduced into the elements that are selected."""
    selection = select(x)
    entries, origin, *positions = _merged(values, selection)
    (count, width), index = entries.shape[-2:], selection.indices[0]
    is_by_rows = (
        widened(x.dtype) in PRECISIONS
        and len(positions) == 1
        and origin.strides == (0, 1)
        and not positions[0].strides[1]
        and width >= NARROWEST_ROW
        and x.size == index.size * width
        and (index.size == 1 or index.stride == width)
        and can_link(count, index.size)
    )
    if is_by_rows:
        table = x.restride((index.size, width), (width, 1))
        _reduce_by_rows(program, action, table, positions[0].select(1, 0), index.axis, entries)
        return x
    if x.dtype not in PRECISIONS and (x.dtype, action) != ("int64", _Action.ADD):
        raise Unsupported(f"reducing {x.dtype}")
    # Float64 is exact enough for any number of repeats, but costs a pass over the whole tensor.
    repeats = prod(size for size, stride in zip(origin.shape, origin.strides, strict=True) if not stride)
    is_worthwhile = repeats > _MANY_REPEATS or (
        repeats > _FEW_REPEATS and repeats * entries.size > _SOME_REPEATS * x.size
    )
    if (x.dtype, action) != ("float32", _Action.ADD) or not is_worthwhile:
        _emit(program, action, values, selection)
        return x
    (total,) = evaluate(program, x.shape, [Term("astype", (x,), "float64")])
    _emit(program, action, values, select(total))
    return evaluate(program, x.shape, [Term("astype", (total,))], [x])[0]


def _reduce_by_rows(program: Builder, action: _Action, table: View, ids: View, axis: int, entries: View) -> None:
    rows, reduction = Rows(entries.unsqueeze(1)), action - _Action.ADD
    if table.dtype in PRECISIONS:
        scatter_rows(program, table, link(program, ids, table.shape[0], axis), rows, reduction)
        return
    # Of a narrow table, only the rows that change are widened.
    distinct = program.allocate((minimum(ids.size, table.shape[0]),), "int64")
    links = link(program, ids, table.shape[0], axis, distinct)
    changed = convert(program, take_rows(program, table, distinct, ROW_OR_NONE), "float32")
    scatter_rows(program, changed, links, rows, reduction)
    put_rows(program, table, distinct, convert(program, changed, table.dtype))


def sliced(x: View, key: Sequence[Any]) -> View:
    return _select(x, key).origin


@lowering("slice")
def _slice(program: Builder, results: Results, x: View, *, key: Sequence[Any]) -> View:
    return sliced(x, key)


@lowering("index")
def _index(program: Builder, results: Results, x: View, *tensors: View, key: Sequence[Any]) -> View:
    return _take(program, _select(x, key, [_positions(each) for each in tensors]))


@lowering("slice_gradient")
def _slice_gradient(program: Builder, results: Results, values: View, *, key: Sequence[Any], shape: Sizes) -> View:
    result = zeros(program, shape, values.dtype, values.order if values.ndim == len(shape) else None)
    program.copy(sliced(result, key), values)
    return result


@lowering("place_slices")
def _place_slices(
    program: Builder, results: Results, *parts: View, keys: Sequence[Sequence[Any]], shape: Sizes
) -> View | None:
    if not all_real(*parts):
        return None
    order = parts[0].order if parts[0].ndim == len(shape) else None
    copied = _leading_cover(parts, keys, shape)
    result = program.allocate(shape, order=order) if copied else zeros(program, shape, program.precision, order)
    for index, (part, key) in enumerate(zip(parts, keys, strict=True)):
        place = sliced(result, key)
        if index < copied:
            program.copy(place, part)
        else:
            evaluate(program, place.shape, [Term("add", (place, part))], [place])
    return result


def _leading_cover(parts: Sequence[View], keys: Sequence[Sequence[Any]], shape: Sizes) -> int:
    """Return how many of the first slices hold each element exactly once, or 0. Those need no zeros under them."""
    size, totals = prod(shape), accumulate(part.size for part in parts)
    count = next((index + 1 for index, total in enumerate(totals) if total == size), 0)
    return count if count and is_partition(keys[:count], shape) else 0


def is_partition(keys: Sequence[Sequence[Any]], shape: Sizes) -> bool:
    """Tell whether slices cut one axis into runs, or deal out its positions in turn, and keep all of the others."""
    by_axis = zip(*(_spans(key, shape) for key in keys), strict=True)
    cut = [(size, spans) for size, spans in zip(shape, by_axis, strict=True) if any(s.length != size for s in spans)]
    if len(cut) != 1:
        return not cut and len(keys) == 1
    ((size, spans),) = cut
    firsts, lengths, steps = zip(*sorted(spans), strict=True)
    if set(steps) == {1}:
        return (*firsts, size) == (0, *accumulate(lengths))
    return set(steps) == {len(keys)} and firsts == tuple(range(len(keys))) and sum(lengths) == size


def _spans(key: Sequence[Any], shape: Sizes) -> list[Span]:
    items = [item for item in key if item is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [Slice()] * (len(shape) - len(items) + (at < len(items)))
    return [
        span(size, *cast(Any, item)) if isinstance(item, Slice) else Span(from_front(item, size), 1, 1)
        for item, size in zip(items, shape, strict=True)
    ]


@lowering("index_gradient")
def _index_gradient(
    program: Builder, results: Results, values: View, *tensors: View, key: Sequence[Any], shape: Sizes
) -> View:
    positions = [_positions(each) for each in tensors]
    total = zeros(program, shape, values.dtype)
    return _reduce(program, _Action.ADD, total, values, lambda x: _select(x, key, positions))


@lowering("assign_at")
def _assign_at(
    program: Builder, results: Results, x: View, value: View, *tensors: View, key: Sequence[Any]
) -> tuple[()]:
    # An index could be part of `x`, and a bad one must leave `x` as it was.
    selection = _select(x, key, [program.duplicate(_positions(each)) for each in tensors])
    _emit(program, _Action.CHECK, value, selection)
    _emit(program, _Action.PUT, value, selection)
    return ()


@lowering("gather", "take_along_axis")
def _gather(program: Builder, results: Results, x: View, index: View, *, axis: int) -> View:
    return _take(program, _select_along(x, axis, index, results[0].shape))


def _corner(source: View, shape: Sizes) -> View:
    return source.restride(shape, source.strides) if source.ndim else source.broadcast(shape)


@lowering("scatter")
def _scatter(program: Builder, results: Results, x: View, index: View, source: View, *, axis: int) -> View:
    result = program.duplicate(x)
    _emit(program, _Action.PUT, _corner(source, index.shape), _select_along(result, axis, index, index.shape))
    return result


def _reduce_along(program: Builder, action: _Action, x: View, index: View, source: View, axis: int) -> View:
    select = partial(_select_along, axis=axis, positions=index, shape=index.shape)
    return _reduce(program, action, program.duplicate(x), _corner(source, index.shape), select)


@lowering("scatter_add")
def _scatter_add(program: Builder, results: Results, x: View, index: View, source: View, *, axis: int) -> View:
    return _reduce_along(program, _Action.ADD, x, index, source, axis)


@lowering("scatter_extreme")
def _scatter_extreme(
    program: Builder, results: Results, x: View, index: View, source: View, *, axis: int, largest: bool
) -> View:
    return _reduce_along(program, _Action.MAXIMUM if largest else _Action.MINIMUM, x, index, source, axis)


@lowering("index_add")
def _index_add(program: Builder, results: Results, x: View, index: View, source: View, *, axis: int) -> View:
    spread = _before_axes(index, x.ndim - 1 - axis % x.ndim).broadcast(source.shape)
    return _scatter_add(program, results, x, spread, source, axis=axis)
