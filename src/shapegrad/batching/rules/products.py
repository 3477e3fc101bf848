"""Matrix products, `einsum` and linear algebra."""

from typing import Any

from shapegrad.batching.operands import Mapped
from shapegrad.batching.rules.axes import leading
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.primitive import Primitive
from shapegrad.ops.manipulation import expand_dims, squeeze
from shapegrad.shapes.rules import einsum, linalg, matmul

batches(linalg)(leading)


@batches(matmul.matmul, matmul.mixed_matmul)
def _matmul(
    op: Primitive, a: Mapped, b: Mapped, *bias: Mapped, transpose_a: bool, transpose_b: bool, activation: str | None
) -> Results:
    # Vectors that meet one shared matrix or vector are the rows of a single product.
    if a.ndim == 1 and a.is_batched and b.ndim <= 2 and not b.is_batched:
        shifts = [each.aligned(b.ndim - 1) for each in bias]
        return op(a.value, b.value, *shifts, transpose_a=False, transpose_b=transpose_b, activation=activation)
    if b.ndim == 1 and b.is_batched and a.ndim <= 2 and not a.is_batched:
        return _matmul(op, b, a, *bias, transpose_a=False, transpose_b=not transpose_a, activation=activation)
    if not bias and a.ndim == 2 and not a.is_batched and b.ndim == 2 and b.shape[0 if transpose_b else 1] == 1:
        rows = squeeze(b.value, -2 if transpose_b else -1)
        return expand_dims(op(rows, a.value, transpose_a=False, transpose_b=not transpose_a, activation=activation), -1)

    # Otherwise a vector becomes a matrix of one row or column, whose axis the result must not have.
    missing = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    if a.ndim == 1:
        a, transpose_a = a.holding(expand_dims(a.value, -2)), False
    if b.ndim == 1:
        b, transpose_b = b.holding(expand_dims(b.value, -1)), False
    ndim = max(a.ndim, b.ndim)
    if not (a.is_batched or b.is_batched):  # The bias may not be larger than the product.
        a = a.repeated()
    shifts = [each.aligned(ndim - len(missing)) for each in bias]
    shifts = [expand_dims(each, missing) if missing and each.ndim else each for each in shifts]
    left, right = a.aligned(ndim), b.aligned(ndim)
    product = op(left, right, *shifts, transpose_a=transpose_a, transpose_b=transpose_b, activation=activation)
    return squeeze(product, missing) if missing else product


@batches(matmul.quantized_linear)
def _quantized_linear(op: Primitive, x: Mapped, *parameters: Mapped) -> Results:
    return None if any(each.is_batched for each in parameters) else op(x.value, *[each.value for each in parameters])


@batches(einsum.einsum)
def _einsum(op: Primitive, *inputs: Mapped, equation: str) -> Results:
    spelled = einsum.parse(equation, [x.ndim for x in inputs])
    batch = next(einsum.unused_letters(str(spelled)))
    terms = [batch * x.is_batched + term for x, term in zip(inputs, spelled.inputs, strict=True)]
    return op(*[x.value for x in inputs], equation=str(einsum.Equation(tuple(terms), batch + spelled.output)))


@batches(linalg.solve, linalg.solve_triangular)
def _solve(op: Primitive, a: Mapped, b: Mapped, **arguments: Any) -> Results:
    columns = b.holding(expand_dims(b.value, -1)) if b.ndim == 1 else b
    ndim = max(a.ndim, columns.ndim)
    solution = op(a.aligned(ndim), columns.aligned(ndim), **arguments)
    return squeeze(solution, -1) if b.ndim == 1 else solution


@batches(linalg.pinv)
def _pinv(op: Primitive, x: Mapped, rtol: Mapped) -> Results:
    return op(x.full(), rtol.aligned(x.ndim - 2))
