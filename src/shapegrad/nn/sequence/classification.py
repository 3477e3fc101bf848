"""Softmax and cross-entropy as layers."""

from jaxtyping import Float, Real

from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.ops.cross_entropy import cross_entropy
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


class CrossEntropyLoss(Module):
    """`F.cross_entropy` with its options: a scalar, or with `reduction="none"` one loss per sample."""

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = label_smoothing

    def forward(self, input: Float[Tensor, "..."], target: Real[Tensor, "..."]) -> Float[Tensor, "..."]:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
