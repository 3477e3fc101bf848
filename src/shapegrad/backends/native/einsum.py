"""Lowers einsum to the GEMM, sum and multiply kernels."""

from typing import Any

from shapegrad.backends.contraction import Algebra
from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Results, all_real, lower, lowering
from shapegrad.backends.native.view import Sizes, View, common_shape
from shapegrad.shapes.spec import Spec


@lowering("einsum")
def einsum(program: Builder, results: Results, *operands: View, equation: str) -> View | None:
    if not all_real(*operands):
        return None

    def step(name: str, shape: Sizes, *inputs: View, **arguments: Any) -> View:
        views = lower(program, name, [Spec(shape, operands[0].dtype)], inputs, arguments)
        if views is None:
            raise Unsupported(name)
        return views[0]

    def total(x: View, axes: tuple[int, ...]) -> View:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return step("sum", shape, x, axis=axes, keepdims=False)

    def matmul(a: View, b: View) -> View:
        return step("matmul", (*a.shape[:-1], b.shape[-1]), a, b, transpose_a=False, transpose_b=False, activation=None)

    algebra = Algebra[View](
        permute=View.permute,
        reshape=program.reshape,
        diagonal=lambda x: x.restride(x.shape[:-1], (*x.strides[:-2], sum(x.strides[-2:]))),
        sum=total,
        multiply=lambda a, b: step("multiply", common_shape(a.shape, b.shape), a, b),
        matmul=matmul,
    )
    result = algebra.einsum(equation, operands)
    # An equation that only rearranges still gives a tensor of its own.
    return program.duplicate(result) if any(result.buffer is x.buffer for x in operands) else result
