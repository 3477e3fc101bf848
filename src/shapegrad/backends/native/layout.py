"""Lowerings of the ops that only move elements: views, which take no step, and joins, fills and writes, which copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import Sizes, View
from shapegrad.formulas.numbers import symbolic_in


@lowering("reshape", "flatten", "expand_dims", "squeeze", "expect_shape")
def _reshape(program: Builder, results: Results, x: View, **arguments: Any) -> View:
    return program.reshape(x, results[0].shape)


@lowering("permute_dims")
def _permute_dims(program: Builder, results: Results, x: View, *, axes: Sizes) -> View:
    return x.permute(axes)


@lowering("broadcast_to")
def _broadcast_to(program: Builder, results: Results, x: View, *, shape: Sizes) -> View:
    return x.broadcast(results[0].shape)


@lowering("unfold")
def _unfold(program: Builder, results: Results, x: View, *, axis: int, size: int, step: int) -> View:
    strides = list(x.strides)
    strides[axis] *= step
    return x.restride(results[0].shape, (*strides, x.strides[axis]))


@lowering("diagonal")
def _diagonal(program: Builder, results: Results, x: View, *, offset: int) -> View:
    *others, down, across = x.strides
    return x.restride(results[0].shape, (*others, down + across), offset * (across if offset > 0 else -down))


@lowering("loss")
def _only_checks_shapes(program: Builder, results: Results, *inputs: View) -> tuple[()]:
    return ()


@lowering("copy")
def _copy(program: Builder, results: Results, x: View) -> View:
    return program.duplicate(x)


@lowering("full")
def _full(program: Builder, results: Results, value: View, **arguments: Any) -> View:
    return program.duplicate(value.broadcast(results[0].shape))


@lowering("triangle")
def _triangle(program: Builder, results: Results, *, rows: int, columns: int, k: int, dtype: str) -> View | None:
    """Each row is the one before, moved on by one place."""
    if symbolic_in([rows, columns, k]) or not rows:
        return None
    diagonals = program.constant(np.arange(1 - rows, columns) <= k)
    return program.duplicate(diagonals.restride((rows, columns), (-1, 1), rows - 1))


def zeros(program: Builder, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None) -> View:
    """Append a fill, and return the new zeros."""
    return program.duplicate(program.constant(np.zeros((), dtype)).broadcast(shape), order)


def with_adjacent_rows(program: Builder, view: View) -> View:
    """Return `view` with its last axis adjacent in memory. A copy leaves out what the other axes only repeat."""
    if view.shape[-1] < 2 or view.strides[-1] == 1:
        return view
    distinct = [size if stride else min(size, 1) for size, stride in zip(view.shape[:-1], view.strides, strict=False)]
    return program.duplicate(view.restride((*distinct, view.shape[-1]), view.strides)).broadcast(view.shape)


def stretched(value: View, shape: Sizes) -> View:
    """Return `value` broadcast as assignment does it, which also drops leading axes of size 1."""
    while value.ndim > len(shape):
        value = value.select(0, 0)
    return value.broadcast(shape)


@lowering("assign")
def _assign(program: Builder, results: Results, x: View, value: View) -> tuple[()]:
    program.copy(x, stretched(value, x.shape))
    return ()


@lowering("concat")
def _concat(program: Builder, results: Results, *parts: View, axis: int) -> View:
    ((shape, dtype),) = results
    result = program.allocate(shape, dtype, max(parts, key=lambda part: part.size).order)
    start = 0
    for part in parts:
        program.copy(result.slice(axis, start, start + part.shape[axis]), part)
        start += part.shape[axis]
    return result


@lowering("stack")
def _stack(program: Builder, results: Results, *parts: View, axis: int) -> View:
    result = program.allocate(*results[0])
    for index, part in enumerate(parts):
        program.copy(result.select(axis, index), part)
    return result


@lowering("roll")
def _roll(program: Builder, results: Results, x: View, *, shift: Sizes, axis: Sizes) -> View | None:
    for places, each in zip(shift * len(axis), axis, strict=False):
        cut = -places % max(x.shape[each], 1)
        x = _concat(program, results, x.slice(each, cut, None), x.slice(each, None, cut), axis=each)
    return x if axis else None


@lowering("pad")
def _pad(
    program: Builder, results: Results, x: View, value: View, *, widths: Sequence[tuple[int, int]], mode: str
) -> View | None:
    ((shape, dtype),) = results
    if mode != "constant" and any(max(pair) >= size for pair, size in zip(widths, x.shape, strict=True) if any(pair)):
        return None
    result = program.allocate(shape, dtype, x.order)
    # Each frame is the one before without the padding of one more axis.
    frames = [result]
    for axis, (before, _) in enumerate(widths):
        frames.append(frames[-1].slice(axis, before, before + x.shape[axis]))
    program.copy(frames[-1], x)
    for axis, (before, after) in reversed(list(enumerate(widths))):
        frame, inside = frames[axis], frames[axis + 1]
        backwards = inside.slice(axis, None, None, -1)
        if before:
            program.copy(frame.slice(axis, before - 1, None, -1), _border(backwards, axis, before, mode, value))
        if after:
            program.copy(frame.slice(axis, -after, None), _border(inside, axis, after, mode, value))
    return result


def _border(x: View, axis: int, width: int, mode: str, value: View) -> View:
    """Return the `width` entries that follow the end of `x` along `axis`."""
    if mode == "constant":
        return value
    if mode == "wrap":
        return x.slice(axis, 0, width)
    skipped = int(mode == "reflect")
    return x.slice(axis, None, None, -1).slice(axis, skipped, 1 if mode == "edge" else skipped + width)
