"""The fully connected layer, and layers that only rearrange."""

import math
from collections.abc import Sequence

from jaxtyping import Inexact, Shaped
from numpy.typing import DTypeLike

from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.functional.linear import linear
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.creation import empty
from shapegrad.ops.manipulation import flatten, unflatten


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
        bound = 1 / math.sqrt(max(self.in_features, 1))
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Inexact[Tensor, "*batch {self.in_features}"]) -> Inexact[Tensor, "*batch {self.out_features}"]:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer's class."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, x: Shaped[Tensor, "*shape"]) -> Shaped[Tensor, "*shape"]:
        return x


class Flatten(Module):
    """Merges the axes from `start` to `end`: by default, all but the batch axis."""

    def __init__(self, start: int = 1, end: int = -1) -> None:
        super().__init__()
        self.start = start
        self.end = end

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        return flatten(x, self.start, self.end)

    def extra_repr(self) -> str:
        return f"start={self.start}, end={self.end}"


class Unflatten(Module):
    """Splits one axis into several, of which one size may be -1."""

    def __init__(self, axis: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.axis = axis
        self.unflattened_size = tuple(unflattened_size)

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        return unflatten(x, self.axis, self.unflattened_size)

    def extra_repr(self) -> str:
        return f"axis={self.axis}, unflattened_size={self.unflattened_size}"
