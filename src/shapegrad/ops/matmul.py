"""Matrix products, with transposes, bias and activation fused into one primitive."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import NAMES
from shapegrad.core.flops import Shapes
from shapegrad.core.memory import array_of
from shapegrad.core.mode import is_grad_enabled
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.activation import GRADIENTS_FROM_OUTPUT, REFERENCES, gelu, silu
from shapegrad.ops.conversion import astype, conj
from shapegrad.ops.manipulation import expand_dims, matrix_transpose, reshape
from shapegrad.ops.reduction import sum_to_shape
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.rules import matmul as rules

Activation: TypeAlias = Literal["relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh"]


def _matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    activation: str | None,
) -> Any:
    result = np.matmul(a.mT if transpose_a and a.ndim > 1 else a, b.mT if transpose_b and b.ndim > 1 else b)
    if bias is not None:
        result += bias
    return result if activation is None else REFERENCES[activation](result)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _MATMUL(a, b, transpose_a=transpose_a, transpose_b=transpose_b, activation=None)


def _before_activation(ctx: GradContext) -> Tensor:
    return GRADIENTS_FROM_OUTPUT[ctx.arguments["activation"]](ctx.backward_input, ctx.forward_output)


def _matmul_gradient(ctx: GradContext) -> Tensor:
    arguments, inputs, index = ctx.arguments, ctx.forward_inputs, ctx.backward_output_index
    gradient = ctx.backward_input if arguments["activation"] is None else ctx.once(_before_activation)
    if index == 2:
        return sum_to_shape(gradient, inputs[2].shape)
    a, b, transpose_a, transpose_b = inputs[0], inputs[1], arguments["transpose_a"], arguments["transpose_b"]
    if a.ndim > 1 and b.ndim > 1:
        return _matrix_gradient(gradient, a, b, transpose_a, transpose_b, index)
    # A vector is a matrix of one column on the right, and of one row on the left.
    if b.ndim == 1:
        b, gradient, transpose_b = expand_dims(b, -1), expand_dims(gradient, -1), False
    if a.ndim == 1:
        a, gradient, transpose_a = expand_dims(a, 0), expand_dims(gradient, -2), False
    return reshape(_matrix_gradient(gradient, a, b, transpose_a, transpose_b, index), inputs[index].shape)


def _matrix_gradient(
    gradient: Tensor, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, index: int
) -> Tensor:
    """Return `gradient @ adjoint(b)` or `adjoint(a) @ gradient`, laid out in memory as that operand is."""
    if index == 0:
        operand, transposed = a, transpose_a
        left, right, transpose_left, transpose_right = gradient, conj(b), False, not transpose_b
    else:
        operand, transposed = b, transpose_b
        left, right, transpose_left, transpose_right = conj(a), gradient, not transpose_a, False
    if operand.ndim == 2 and gradient.ndim > 2:
        # The sum over the batch joins the contraction, which makes one large product of many small ones.
        left = _stacked_rows(left if transpose_left else matrix_transpose(left))
        right = _stacked_rows(matrix_transpose(right) if transpose_right else right)
        transpose_left, transpose_right = True, False
    column_major = _is_column_major(operand)
    if transposed == column_major:
        result = _product(left, right, transpose_left, transpose_right)
    else:
        result = _product(right, left, not transpose_right, not transpose_left)
    return sum_to_shape(matrix_transpose(result) if column_major else result, operand.shape)


def _stacked_rows(x: Tensor) -> Tensor:
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _is_column_major(x: Tensor) -> bool:
    strides = array_of(x).strides
    return 0 < strides[-2] < strides[-1]


def _flops(inputs: Shapes, outputs: Shapes, *, transpose_a: bool, **_: object) -> int:
    left = inputs[0]
    return 2 * math.prod(outputs[0]) * (left[-2] if transpose_a and len(left) > 1 else left[-1])


def _mixed(*inputs: Array, **arguments: Any) -> Any:
    return _matmul(*[each.astype(np.float32, copy=False) for each in inputs], **arguments)


def _unfused_mixed(*inputs: Tensor, **arguments: Any) -> Tensor:
    return _MATMUL(*[astype(each, "float32", copy=False) for each in inputs], **arguments)


def _mixed_gradient(ctx: GradContext) -> Tensor:
    return astype(_matmul_gradient(ctx), ctx.forward_inputs[ctx.backward_output_index].dtype, copy=False)


def _uncast(*inputs: object) -> Primitive | None:
    """A float32 copy of narrow weights would take longer than the product of a few rows."""
    dtypes = {NAMES[each.dtype] if isinstance(each, Tensor) else None for each in inputs}
    return _MIXED_MATMUL if dtypes.difference(NARROW) == {"float32"} else None


_MATMUL = Primitive("matmul", rules.matmul, _matmul, _matmul_gradient, saves=Saves.INPUTS, uncast=_uncast, flops=_flops)
_MIXED_MATMUL = Primitive(
    "mixed_matmul",
    rules.mixed_matmul,
    _mixed,
    _mixed_gradient,
    saves=Saves.INPUTS,
    unfused=_unfused_mixed,
    exact=True,
    flops=_flops,
)
# The same op, but only an activation's gradient needs the output to be kept.
_ACTIVATED_MATMUL = Primitive("matmul", rules.matmul, _matmul, _matmul_gradient, saves=Saves.ALL, flops=_flops)


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return `x1 @ x2`: `(..., m, k)` and `(..., k, n)` give `(..., m, n)`.

    Batch axes broadcast. A vector operand has no `m` or no `n`, and neither has the result.
    """
    return _MATMUL(x1, x2, transpose_a=False, transpose_b=False, activation=None)


def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bias: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Return `activation(a @ b + bias)`, of shape `(..., m, n)`, computed in one kernel.

    `transpose_a` and `transpose_b` swap an operand's last two axes first, without a copy. Batch axes broadcast, and
    `bias` broadcasts to the product. `activation` names a function of `F`, at its default settings.
    """
    if activation in ("gelu", "silu") and is_grad_enabled():
        # These two are differentiated from their input, so it has to be stored.
        product = fused_matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b, bias=bias)
        return gelu(product) if activation == "gelu" else silu(product)
    primitive = _MATMUL if activation is None else _ACTIVATED_MATMUL
    if bias is None:
        return primitive(a, b, transpose_a=transpose_a, transpose_b=transpose_b, activation=activation)
    return primitive(a, b, bias, transpose_a=transpose_a, transpose_b=transpose_b, activation=activation)
