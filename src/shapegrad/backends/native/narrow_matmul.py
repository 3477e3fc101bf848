"""Lowerings of products with weights of 8 or 16 bits, which are read as they are and never widened as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import NamedTuple

from shapegrad.backends.native import _runtime
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.shapes.dtypes import NARROW

MOST_PRODUCTS = 4
"""In one step, as in csrc/basic/narrow_matmul.c."""


class _Layer(NamedTuple):
    weights: View
    """`(outputs, inputs)`, and adjacent along one of those axes."""
    scales: View | None
    bias: View | None


def is_served(x: View, values: View) -> bool:
    return x.dtype in ("float32", *NARROW) and x.ndim <= _runtime.MAX_RANK and bool(x.size and values.size)


@lowering("quantized_linear", "quantized_linears")
def _quantized_linear(
    program: Builder, results: Results, x: View, *parameters: View, counts: Sequence[int] = ()
) -> tuple[View, ...] | None:
    """A compiled graph may give the parameters of several layers, with how many each has."""
    if not is_served(x, parameters[0]):
        return None
    layers, rest = [], iter(parameters)
    for count in counts or [len(parameters)]:
        values, scales, *bias = islice(rest, count)
        scales = scales.restride(scales.shape[:1], scales.strides[:1])
        layers.append(_Layer(program.dense(values), scales, bias[0] if bias else None))
    return _multiply(program, x, layers, x.dtype)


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
    return _multiply(program, a, [_Layer(weights, None, bias)], results[0].dtype)[0]


def _multiply(program: Builder, x: View, layers: Sequence[_Layer], dtype: str) -> tuple[View, ...]:
    """Append one step that computes each `x @ weights.T * scales + bias` in float32, and return them in `dtype`."""
    rows = prod(x.shape[:-1])
    left = program.reshape(program.dense(convert(program, x, "float32")), (rows, x.shape[-1]))
    products = [program.allocate((*x.shape[:-1], layer.weights.shape[0]), "float32") for layer in layers]
    operands: list[View | None] = []
    for product, (weights, scales, bias) in zip(products, layers, strict=True):
        operands += program.reshape(product, (rows, product.shape[-1])), left, weights
        operands += [each and program.dense(convert(program, each, "float32")) for each in (scales, bias)]
    program.emit("narrow_matmul", operands)
    return tuple(convert(program, product, dtype) for product in products)
