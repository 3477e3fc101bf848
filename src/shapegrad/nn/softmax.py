"""Softmax and its logarithm as layers."""

from jaxtyping import Float

from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.ops.softmax import log_softmax, softmax


class _AlongAxis(Module):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class Softmax(_AlongAxis):
    """Turns scores into probabilities along `axis`, keeping the shape."""

    def forward(self, input: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return softmax(input, self.axis)


class LogSoftmax(_AlongAxis):
    """Turns scores into log-probabilities along `axis`, keeping the shape."""

    def forward(self, input: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return log_softmax(input, self.axis)
