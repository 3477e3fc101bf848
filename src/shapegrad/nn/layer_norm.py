"""Norms over each sample's last axes."""

from collections.abc import Sequence

from jaxtyping import Float

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.arguments import as_tuple
from shapegrad.ops.creation import full
from shapegrad.ops.layer_norm import layer_norm, rms_norm


def _filled(shape: tuple[int, ...], value: float, dtype: DTypeLike | None, wanted: bool) -> Parameter:
    return Parameter(full(shape, value, dtype=dtype)) if wanted else None  # type: ignore[return-value]


class LayerNorm(Module):
    """Gives the last axes mean 0 and variance 1, then applies `weight` and `bias`. Keeps the shape.

    Those axes, `weight` and `bias` have `normalized_shape`.
    """

    # None where the options say so. As with `Linear.bias`, the types leave that out.
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_tuple(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight = _filled(self.normalized_shape, 1.0, dtype, elementwise_affine)
        self.bias = _filled(self.normalized_shape, 0.0, dtype, elementwise_affine and bias)

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, input: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class RMSNorm(Module):
    """Divides the last axes by their root mean square, then applies `weight`. Keeps the shape.

    Those axes and `weight` have `normalized_shape`. `eps` defaults to the machine epsilon of the computation.
    """

    weight: Parameter

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_tuple(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.weight = _filled(self.normalized_shape, 1.0, dtype, elementwise_affine)

    def reset_parameters(self) -> None:
        """Set the weight to ones."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, input: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
