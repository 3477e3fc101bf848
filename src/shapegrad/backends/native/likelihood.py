"""The lowering of the negative log-likelihood."""

from __future__ import annotations

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.shapes.dtypes import widened


@lowering("likelihood")
def _likelihood(
    program: Builder, results: Results, scores: View, labels: View, *, ignore_index: int, mean: bool
) -> View | None:
    if labels.dtype != "int64":
        return None
    total = program.allocate((1,), "float64")
    program.emit("likelihood", [total, scores, labels], [ignore_index, mean])
    return convert(program, convert(program, total.select(0, 0), widened(scores.dtype)), scores.dtype)
