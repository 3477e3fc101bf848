"""Dropout layers."""

from jaxtyping import Inexact

from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.ops.dropout import dropout, dropout1d, dropout2d
from shapegrad.shapes.rules.dropout import require_probability


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        require_probability(p, "the dropout probability")
        self.p = p
        self.inplace = inplace

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout(_Dropout):
    """While training, zeroes each element with probability `p` and divides the rest by `1 - p`. Keeps the shape."""

    def forward(self, input: Inexact[Tensor, "*shape"]) -> Inexact[Tensor, "*shape"]:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `(n, channels, length)` signals. Keeps the shape."""

    def forward(self, input: Inexact[Tensor, "*shape"]) -> Inexact[Tensor, "*shape"]:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `(n, channels, height, width)` images. Keeps the shape."""

    def forward(self, input: Inexact[Tensor, "*shape"]) -> Inexact[Tensor, "*shape"]:
        return dropout2d(input, self.p, self.training, self.inplace)
