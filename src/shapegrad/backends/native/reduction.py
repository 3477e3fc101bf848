"""Lowerings of reductions. How one is cut up depends on its layout alone, so its bits do not depend on threads."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from math import prod

from shapegrad.backends.native.builder import PRECISIONS, Builder, Unsupported
from shapegrad.backends.native.chain import Term, Value, convert, evaluate
from shapegrad.backends.native.elementwise import INTEGRAL
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View, merge_axes
from shapegrad.formulas.numbers import maximum
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.dtypes import NARROW, widened

_KINDS = {"sum": 0, "mean": 0, "max": 1, "any": 1, "min": 2, "all": 2}
_FEW_TERMS = 4
_PART_ELEMENTS = 32 * 1024
_SHORTEST_PART = 128
"""With fewer rows to a part, the partial results would be a large share of the work."""


def reduce(program: Builder, name: str, x: View, axes: Iterable[int]) -> View:
    """Append the "sum", "mean", "max" or "min" of `x` over `axes`, and return it without those axes.

    Narrow floats give float32.
    """
    axes, dtype = {axis % x.ndim for axis in axes}, widened(x.dtype)
    if not x.size or dtype not in (*INTEGRAL, *PRECISIONS):
        raise Unsupported(f"{name}: no elements, or {x.dtype}")
    dtype = "int64" if name == "sum" and dtype not in PRECISIONS else dtype
    count = prod(x.shape[axis] for axis in axes)
    # Where a kept axis is broadcast, as gradients often are, one result serves for all.
    distinct = [size if axis in axes or x.strides[axis] else 1 for axis, size in enumerate(x.shape)]
    if tuple(distinct) != x.shape:
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        return program.duplicate(reduce(program, name, x.restride(distinct, x.strides), axes).broadcast(shape))
    kept = [axis for axis in x.order if axis not in axes]
    # The kept axes come first, and the others are reduced from the innermost outwards.
    rest = merge_axes([x.permute([*kept, *(axis for axis in x.order if axis in axes)])], len(kept))[0]
    rest = rest if rest.ndim > len(kept) else rest.unsqueeze(-1)
    if dtype in PRECISIONS and 1 < count == rest.shape[-1] <= _FEW_TERMS:
        rest = _combine_slices(program, name, rest)
    while rest.ndim > len(kept):
        parts = _parts(rest)
        is_last = parts == 1 and rest.ndim == len(kept) + 1
        rest = _reduce_last_axis(program, name, rest, parts, dtype, count if is_last and name == "mean" else 1)
        rest = rest if parts > 1 else rest.select(-1, 0)
    return rest.permute(sorted(range(len(kept)), key=kept.__getitem__))


def _combine_slices(program: Builder, name: str, x: View) -> View:
    """Reduce a very short last axis with a chain, whose vectors run along the other axes."""
    total: Value = x.select(-1, 0)
    for index in range(1, x.shape[-1]):
        total = Term(("add", "maximum", "minimum")[_KINDS[name]], (total, x.select(-1, index)))
    return evaluate(program, x.shape[:-1], [Term("divide", (total, x.shape[-1])) if name == "mean" else total])[0]


def _parts(x: View) -> int:
    """Return into how many parts to cut the last axis, so that a few long results still make many tasks."""
    length = x.shape[-1]
    columns = x.size // length if x.strides[-1] != 1 else 1
    return maximum(1, length // maximum(_SHORTEST_PART, _PART_ELEMENTS // columns))


def _reduce_last_axis(program: Builder, name: str, x: View, parts: int, dtype: str, divisor: int) -> View:
    last = x.ndim - 1
    outer = x.select(last, 0).order
    result = program.allocate((*x.shape[:-1], parts), dtype, (last, *outer))
    merged = merge_axes([view.select(last, 0).permute(outer) for view in (result, x)])
    operands = []
    for whole, others in zip((result, x), merged, strict=True):
        shape, strides = others.shape or (1,), others.strides or (0,)
        operands.append(
            others.restride((*shape[:-1], whole.shape[-1], shape[-1]), (*strides[:-1], whole.strides[-1], strides[-1]))
        )
    program.emit("reduce", operands, [_KINDS[name]], [divisor])
    return result


def _reduction(name: str, program: Builder, results: Results, x: View, *, axis: Axes, keepdims: bool) -> View | None:
    if name in ("any", "all") and widened(x.dtype) in PRECISIONS:
        (x,) = evaluate(program, x.shape, [Term("astype", (x,), "bool")])
    if results[0].dtype not in (x.dtype, "int64"):
        return None
    total = reduce(program, name, x, normalize_axes(axis, x.ndim))
    return program.reshape(convert(program, total, x.dtype) if x.dtype in NARROW else total, results[0].shape)


def _position(
    largest: bool, program: Builder, results: Results, x: View, *, axis: int | None, keepdims: bool
) -> View | None:
    if x.dtype not in PRECISIONS:
        return None
    if axis is None:
        lines = program.reshape(x, (x.size,))
    else:
        lines = x.permute([*(other for other in range(x.ndim) if other != axis % x.ndim), axis])
    result = program.allocate(results[0].shape, "int64")
    program.emit("locate_extreme", [*merge_axes([result]), *merge_axes([lines], 0, lines.ndim - 1)], [largest])
    return result


for _name in _KINDS:
    lowering(_name)(partial(_reduction, _name))
lowering("argmax")(partial(_position, True))
lowering("argmin")(partial(_position, False))
