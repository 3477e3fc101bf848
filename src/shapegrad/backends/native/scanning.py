"""Lowerings of running totals."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import View, merge_axes
from shapegrad.shapes.axes import Axes, normalize_axes

_KINDS = ("cumulative_sum", "cumulative_prod", "logcumsumexp", "linear_scan", "prod", "largest", "smallest")
"""In the order of scan.c."""


def _scan(kind: str, program: Builder, results: Results, *inputs: View, axis: int) -> View | None:
    return _scan_into(kind, program, program.allocate(*results[0], inputs[0].order), inputs, axis)


def _scan_into(kind: str, program: Builder, result: View, inputs: Sequence[View], axis: int) -> View | None:
    x = inputs[0]
    if not all_real(*inputs):
        return None
    order = [axis, *(other for other in x.order if other != axis % x.ndim)]
    views = merge_axes([view.permute(order) for view in (result, *inputs)], 1)
    views = [view.slice(0, None, None, -1) if kind == "linear_scan" else view for view in views]
    # The kernel scans the rows of each matrix.
    matrices = [
        view.unsqueeze(1) if view.ndim == 1 else view.permute([*range(1, view.ndim - 1), 0, -1]) for view in views
    ]
    program.emit("scan", [*matrices, None][:3], [_KINDS.index(kind)])
    return result


for _name in _KINDS[:4]:
    lowering(_name)(partial(_scan, _name))


@lowering("prod")
def _prod(program: Builder, results: Results, x: View, *, axis: Axes, keepdims: bool) -> View | None:
    axes = normalize_axes(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    if not x.size:
        return None
    result = program.allocate([x.shape[each] for each in kept], results[0].dtype)
    moved = x.permute([*(each for each in x.order if each in axes), *kept])
    lines = program.reshape(moved, (prod(x.shape[each] for each in axes), *result.shape))
    done = _scan_into("prod", program, result.broadcast(lines.shape), [lines], 0)
    return done and program.reshape(result, results[0].shape)


@lowering("running_extreme")
def _running_extreme(program: Builder, results: Results, x: View, *, axis: int, largest: bool) -> View | None:
    return _scan("largest" if largest else "smallest", program, results, x, axis=axis)
