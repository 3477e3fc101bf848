"""Linear maps."""

from shapegrad.core.tensor import Tensor
from shapegrad.ops.matmul import fused_matmul
from shapegrad.ops.products import einsum


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`: `(*batch, inputs)` and `(outputs, inputs)` give `(*batch, outputs)`."""
    return fused_matmul(input, weight, transpose_b=True, bias=bias)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[k] @ input2 + bias[k]` for each `k`, of shape `(*batch, outputs)`."""
    product = einsum("...m,kmn,...n->...k", input1, weight, input2)
    return product if bias is None else product + bias
