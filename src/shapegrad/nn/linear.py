"""Fully connected layers."""

import math

from jaxtyping import Inexact

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.functional.linear import bilinear, linear
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.creation import empty


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of shape `(out_features, in_features)`."""

    weight: Parameter
    bias: Parameter
    """None with `bias=False`. Its type leaves that out, so that code which reads it need not narrow it first."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = Parameter(empty((out_features, in_features), dtype=dtype))
        self.bias = Parameter(empty((out_features,), dtype=dtype)) if bias else None  # type: ignore[assignment]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within `1 / sqrt(in_features)` of 0."""
        _draw(self.weight, self.bias, self.in_features)

    def forward(self, x: Inexact[Tensor, "*batch {self.in_features}"]) -> Inexact[Tensor, "*batch {self.out_features}"]:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Bilinear(Module):
    """`x1 @ weight[k] @ x2 + bias[k]` for each output `k`."""

    weight: Parameter
    bias: Parameter
    """None with `bias=False`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self.weight = Parameter(empty((out_features, in1_features, in2_features), dtype=dtype))
        self.bias = Parameter(empty((out_features,), dtype=dtype)) if bias else None  # type: ignore[assignment]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within `1 / sqrt(in1_features)` of 0."""
        _draw(self.weight, self.bias, self.in1_features)

    def forward(
        self, x1: Inexact[Tensor, "*batch {self.in1_features}"], x2: Inexact[Tensor, "*batch {self.in2_features}"]
    ) -> Inexact[Tensor, "*batch {self.out_features}"]:
        return bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in1_features}, {self.in2_features}, {self.out_features}, bias={self.bias is not None}"


def _draw(weight: Parameter, bias: Parameter | None, inputs: int) -> None:
    bound = 1 / math.sqrt(max(inputs, 1))
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)
