"""Lowerings of running totals."""

from __future__ import annotations

from functools import partial

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View, merge_axes

_KINDS = ("cumulative_sum", "cumulative_prod", "logcumsumexp", "linear_scan", "largest", "smallest")
"""In the order of scan.c."""


def _scan(kind: str, program: Builder, results: Results, *inputs: View, axis: int) -> View | None:
    x = inputs[0]
    if x.dtype not in ("float32", "float64"):
        return None
    result = program.allocate(*results[0], x.order)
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


@lowering("running_extreme")
def _running_extreme(program: Builder, results: Results, x: View, *, axis: int, largest: bool) -> View | None:
    return _scan("largest" if largest else "smallest", program, results, x, axis=axis)
