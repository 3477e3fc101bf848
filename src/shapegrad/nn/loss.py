"""Losses as layers. Each is the function of the same name in `nn.functional`, with its settings kept."""

from collections.abc import Sequence

from jaxtyping import Float, Inexact, Integer, Real, Shaped

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional import loss, margin_loss
from shapegrad.nn.module import Module
from shapegrad.ops.cross_entropy import cross_entropy

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "NLLLoss",
    "SmoothL1Loss",
    "TripletMarginLoss",
]


class _Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction


class MSELoss(_Loss):
    """The mean squared difference."""

    def forward(self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """The mean absolute difference."""

    def forward(self, input: Inexact[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_Loss):
    """Half the squared difference, which goes on as a straight line beyond `delta`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """The absolute difference, rounded off within `beta` of 0."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.beta = beta

    def forward(self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCELoss(_Loss):
    """The binary cross-entropy of probabilities."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)

    def forward(self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_Loss):
    """The binary cross-entropy of `sigmoid(input)`, without overflow."""

    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence of log-probabilities from a target; `reduction="batchmean"` is the proper one."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.log_target = log_target

    def forward(self, input: Float[Tensor, "*shape"], target: Float[Tensor, "*shape"]) -> Float[Tensor, "..."]:
        return loss.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class CrossEntropyLoss(_Loss):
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
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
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


class NLLLoss(_Loss):
    """Minus the log-probability of each label: `(n, classes, *rest)` goes with `(n, *rest)`."""

    def __init__(self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index

    def forward(self, input: Float[Tensor, "..."], target: Integer[Tensor, "..."]) -> Float[Tensor, "..."]:
        return loss.nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class GaussianNLLLoss(_Loss):
    """Minus the log-density of a target under normals with predicted means and variances."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full = full
        self.eps = eps

    def forward(
        self, input: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"], var: Float[Tensor, "..."]
    ) -> Float[Tensor, "..."]:
        return loss.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class MarginRankingLoss(_Loss):
    """`max(0, margin - target * (input1 - input2))`, where `target` is 1 or -1."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(
        self, input1: Float[Tensor, "*shape"], input2: Float[Tensor, "*shape"], target: Shaped[Tensor, "*shape"]
    ) -> Float[Tensor, "..."]:
        return margin_loss.margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(_Loss):
    """`1 - cosine` where `target` is 1, and `max(0, cosine - margin)` where it is -1."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(
        self, input1: Float[Tensor, "*batch d"], input2: Float[Tensor, "*batch d"], target: Shaped[Tensor, "*batch"]
    ) -> Float[Tensor, "..."]:
        return margin_loss.cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


class TripletMarginLoss(_Loss):
    """How far `positive` falls short of being `margin` nearer to `anchor` than `negative` is."""

    def __init__(self, margin: float = 1.0, p: float = 2.0, eps: float = 1e-6, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin
        self.p = p
        self.eps = eps

    def forward(
        self,
        anchor: Float[Tensor, "*batch d"],
        positive: Float[Tensor, "*batch d"],
        negative: Float[Tensor, "*batch d"],
    ) -> Float[Tensor, "..."]:
        return margin_loss.triplet_margin_loss(
            anchor, positive, negative, self.margin, self.p, self.eps, reduction=self.reduction
        )


class CTCLoss(_Loss):
    """The loss of sequences of labels whose alignment with the steps is not known."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank = blank
        self.zero_infinity = zero_infinity

    def forward(
        self,
        log_probs: Float[Tensor, "steps *batch classes"],
        targets: Integer[Tensor, "..."],
        input_lengths: Tensor | Sequence[int] | int,
        target_lengths: Tensor | Sequence[int] | int,
    ) -> Float[Tensor, "..."]:
        return loss.ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )
