"""Lowerings of products with weights of 8 or 16 bits, which are read as they are and never widened as a whole."""

from __future__ import annotations

from math import prod

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.shapes.dtypes import NARROW


@lowering("quantized_linear")
def _quantized_linear(
    program: Builder, results: Results, x: View, values: View, scales: View, bias: View | None = None
) -> View | None:
    if x.dtype not in ("float32", *NARROW) or not (x.size and values.size):
        return None
    scales = scales.restride(scales.shape[:1], scales.strides[:1])
    return convert(program, _multiply(program, x, program.dense(values), scales, bias), x.dtype)


def multiply_by_narrow(
    program: Builder,
    results: Results,
    a: View,
    b: View,
    bias: View | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str | None = None,
) -> View | None:
    """Lower a product with one float16 or bfloat16 matrix: on the right, or before a vector. Decline any other."""
    if b.ndim == 1:
        a, b, transpose_a, transpose_b = b, a, False, not transpose_a
    if b.dtype not in NARROW or b.ndim != 2 or 1 not in b.strides or transpose_a or activation is not None:
        return None
    weights = b if transpose_b else b.mT
    if not (a.size and b.size) or (bias is not None and bias.shape != weights.shape[:1]):
        return None
    return convert(program, _multiply(program, a, weights, None, bias), results[0].dtype)


def _multiply(program: Builder, x: View, weights: View, scales: View | None, bias: View | None) -> View:
    """Append `x @ weights.T * scales + bias` in float32, for weights that are adjacent along one of their axes."""
    rows, (columns, depth) = prod(x.shape[:-1]), weights.shape
    product = program.allocate((*x.shape[:-1], columns))
    left = program.dense(convert(program, x, "float32"))
    vectors = [each and program.dense(convert(program, each, "float32")) for each in (scales, bias)]
    matrices = [program.reshape(product, (rows, columns)), program.reshape(left, (rows, depth)), weights]
    program.emit("narrow_matmul", [*matrices, *vectors])
    return product
