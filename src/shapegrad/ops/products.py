"""Einstein summation, and the other products that contract chosen axes."""

from collections.abc import Sequence

import numpy as np

from shapegrad.backends.contraction import Algebra
from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.arguments import unpacked
from shapegrad.ops.conversion import conj
from shapegrad.ops.creation import eye
from shapegrad.ops.manipulation import broadcast_to, moveaxis, permute_dims, reshape, stack, unstack
from shapegrad.ops.matmul import fused_matmul
from shapegrad.ops.patterns import diagonal
from shapegrad.ops.reduction import accumulator, sum
from shapegrad.shapes.axes import normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import einsum as rules

_NUMPY = Algebra[Array](
    permute=np.transpose,
    reshape=np.reshape,
    diagonal=np.linalg.diagonal,
    sum=lambda x, axes: np.add.reduce(x, axes, accumulator(x)).astype(x.dtype),
    multiply=np.multiply,
    matmul=np.matmul,
)


def _einsum(*arrays: Array, equation: str) -> Array:
    return _NUMPY.einsum(equation, arrays)


def _einsum_gradient(ctx: GradContext) -> Tensor:
    """The same sum, with the output's gradient in the place of the operand, and the operand's letters as the output."""
    inputs, index = ctx.forward_inputs, ctx.backward_output_index
    x, equation = inputs[index], rules.parse(ctx.arguments["equation"], [each.ndim for each in inputs])
    terms = [equation.output, *equation.inputs[:index], *equation.inputs[index + 1 :]]
    operands = [ctx.backward_input, *map(conj, inputs[:index] + inputs[index + 1 :])]
    letters, spare = list(equation.inputs[index]), rules.unused_letters(str(equation))
    for axis, letter in enumerate(letters):
        if letter in letters[:axis]:  # Only the diagonal was read.
            letters[axis] = next(spare)
            terms.append(letter + letters[axis])
            operands.append(eye(x.shape[axis], dtype=x.dtype))
    # The gradient is constant along an axis that was only summed, and adds up along one that was stretched.
    kept = [letter for letter, size in zip(letters, x.shape, strict=True) if size != 1 and letter in "".join(terms)]
    result = _EINSUM(*operands, equation=str(rules.Equation(tuple(terms), "".join(kept))))
    if result.shape == x.shape:
        return result
    sizes = dict(zip(kept, result.shape, strict=True))
    return broadcast_to(reshape(result, [sizes.get(letter, 1) for letter in letters]), x.shape)


_EINSUM = Primitive("einsum", rules.einsum, _einsum, _einsum_gradient, saves=Saves.INPUTS)


def einsum(equation: str, /, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Return the product of `operands`, summed over the letters that the output lacks: "ij,jk->ik" is `a @ b`.

    `...` stands for any further axes, and sizes of 1 broadcast. Without `->`, the output has the letters that occur
    once, in alphabetical order. Operands are multiplied two at a time as matrices, in an order that saves memory.
    They may also come as one list. An equation that only permutes axes, or takes a diagonal, gives a view.
    """
    tensors = unpacked(operands)
    moves = rules.moves(equation, tensors[0].ndim) if len(tensors) == 1 and isinstance(tensors[0], Tensor) else None
    if moves is None:
        return _EINSUM(*tensors, equation=equation)
    x, (diagonals, axes) = tensors[0], moves
    for first, second in diagonals:
        if x.shape[first] != x.shape[second]:
            return _EINSUM(*tensors, equation=equation)  # Its rule words the error.
        x = diagonal(x, 0, first, second)
    return permute_dims(x, axes)


def tensordot(x1: Tensor, x2: Tensor, /, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Return the sum of products over paired axes, with the other axes of `x1` and then those of `x2`.

    `axes` is a list of axes for each operand, or a number: that many last axes of `x1` and first axes of `x2`.
    """
    if isinstance(axes, int):
        if not 0 <= axes <= min(x1.ndim, x2.ndim):
            raise ShapeError(f"tensordot: {x1.shape} and {x2.shape} have no {axes} axes to pair")
        axes = (tuple(range(-axes, 0)), tuple(range(axes)))
    first, second = normalize_axes(axes[0], x1.ndim), normalize_axes(axes[1], x2.ndim)
    _require_paired("tensordot", x1, x2, first, second)
    return _EINSUM(x1, x2, equation=rules.tensordot_equation((x1.ndim, x2.ndim), first, second))


def _require_paired(name: str, x1: Tensor, x2: Tensor, first: Sequence[int], second: Sequence[int]) -> None:
    mine, theirs = tuple([x1.shape[axis] for axis in first]), tuple([x2.shape[axis] for axis in second])
    if mine != theirs:
        raise ShapeError(f"{name}: sizes of the paired axes differ: {x1.shape}, {x2.shape}; {mine} against {theirs}")


def vecdot(x1: Tensor, x2: Tensor, /, axis: int = -1) -> Tensor:
    """Return `sum(conj(x1) * x2)` over `axis`. The other axes broadcast."""
    _require_paired("vecdot", x1, x2, (normalize_axis(axis, x1.ndim),), (normalize_axis(axis, x2.ndim),))
    return _EINSUM(conj(moveaxis(x1, axis, -1)), moveaxis(x2, axis, -1), equation="...i,...i->...")


def dot(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return `sum(x1 * x2)` of two vectors. For matrices use `@`."""
    _require_vectors("dot", x1, x2)
    _require_paired("dot", x1, x2, (0,), (0,))
    return _EINSUM(x1, x2, equation="i,i->")


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the matrix of all products of two vectors: `(m,)` and `(n,)` give `(m, n)`."""
    _require_vectors("outer", x1, x2)
    return x1[:, None] * x2[None, :]


def _require_vectors(name: str, x1: Tensor, x2: Tensor) -> None:
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"{name}: each operand must have 1 axis: {x1.shape}, {x2.shape}")


def cross(x1: Tensor, x2: Tensor, /, axis: int = -1) -> Tensor:
    """Return the cross products of the vectors along `axis`, which has size 3. The other axes broadcast."""
    if x1.shape[normalize_axis(axis, x1.ndim)] != 3 or x2.shape[normalize_axis(axis, x2.ndim)] != 3:
        raise ShapeError(f"cross: axis {axis} must have size 3: {x1.shape}, {x2.shape}")
    a, b = unstack(x1, axis), unstack(x2, axis)
    return stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]], axis)


def addmm(x: Tensor, a: Tensor, b: Tensor, /, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * x + alpha * (a @ b)`. With `beta=0`, `x` is not read, so its NaNs do not spread."""
    if alpha == 1 and beta == 1:
        return fused_matmul(a, b, bias=x)
    product = (a @ b) * alpha
    return product if beta == 0 else product + broadcast_to(x, product.shape) * beta


def kron(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the Kronecker product: a block `x1[i, j] * x2` for each element of `x1`, on any number of axes."""
    ndim = max(x1.ndim, x2.ndim)
    x1, x2 = x1[(None,) * (ndim - x1.ndim)], x2[(None,) * (ndim - x2.ndim)]
    blocks = x1[(slice(None), None) * ndim] * x2[(None, slice(None)) * ndim]
    return reshape(blocks, [x1.shape[axis] * x2.shape[axis] for axis in range(ndim)])


def trace(x: Tensor, /, offset: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return the sum of each matrix's diagonal, `offset` above the main one: `(..., m, n)` gives `(...)`."""
    return sum(diagonal(x, offset), -1, dtype=dtype)
