"""Lowerings of sorting and selection, which all find the positions of a run of ranks."""

from __future__ import annotations

import numpy as np

from shapegrad.backends.dtypes import named
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View, merge_axes
from shapegrad.shapes.dtypes import kind


def _ranks(program: Builder, results: Results, x: View, axis: int, first: int, descending: bool) -> View | None:
    if x.shape[axis] >= 2**32:
        return None
    result = program.allocate(*results[0])
    order = [*(other for other in range(x.ndim) if other != axis % x.ndim), axis]
    infinity = np.array(np.inf, named(x.dtype)).view(f"i{x.itemsize}").item() if kind(x.dtype) == "float" else 0
    lines = merge_axes([result.permute(order), x.permute(order)], 0, x.ndim - 1)
    program.emit("ranks", lines, [first, descending, infinity])
    return result


@lowering("argsort")
def _argsort(program: Builder, results: Results, x: View, *, axis: int, descending: bool) -> View | None:
    return _ranks(program, results, x, axis, 0, bool(descending))


@lowering("topk")
def _topk(program: Builder, results: Results, x: View, *, k: int, axis: int, largest: bool) -> View | None:
    return _ranks(program, results, x, axis, 0, bool(largest))


@lowering("ranked")
def _ranked(program: Builder, results: Results, x: View, *, first: int, count: int, axis: int) -> View | None:
    return _ranks(program, results, x, axis, first, descending=False)
