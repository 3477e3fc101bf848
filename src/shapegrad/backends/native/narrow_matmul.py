"""Lowerings of products with weights of 8 or 16 bits, which are read as they are and never widened as a whole."""

from __future__ import annotations

from math import prod

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View


@lowering("quantized_linear")
def _quantized_linear(
    program: Builder, results: Results, x: View, values: View, scales: View, bias: View | None = None
) -> View | None:
    if x.dtype != "float32" or not (x.size and values.size):
        return None
    return _multiply(program, x, program.dense(values), scales.restride(scales.shape[:1], scales.strides[:1]), bias)


def _multiply(program: Builder, x: View, weights: View, scales: View | None, bias: View | None) -> View:
    """Append `x @ weights.T * scales + bias`, for weights that are adjacent along one of their two axes."""
    rows, (columns, depth) = prod(x.shape[:-1]), weights.shape
    product = program.allocate((*x.shape[:-1], columns))
    left = program.dense(x)
    vectors = [each and program.dense(each) for each in (scales, bias)]
    matrices = [program.reshape(product, (rows, columns)), program.reshape(left, (rows, depth)), weights]
    program.emit("narrow_matmul", [*matrices, *vectors])
    return product
