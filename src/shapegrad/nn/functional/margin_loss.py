"""Losses that ask for a margin between scores or distances. Each is reduced as those of `loss.py` are."""

from collections.abc import Callable

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.activation import logsigmoid
from shapegrad.nn.functional.distance import cosine_similarity, pairwise_distance
from shapegrad.nn.functional.loss import binary_cross_entropy_with_logits, reduced
from shapegrad.ops.activation import relu
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import clip, minimum, where
from shapegrad.ops.expectation import expect_shape
from shapegrad.ops.gathering import take_along_axis
from shapegrad.ops.loss import class_indices, require_paired
from shapegrad.shapes.axes import require_rank

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return the mean of `max(0, margin - target * (input1 - input2))`, where `target` is 1 or -1."""
    require_paired(input1, input2)
    require_paired(input1, target)
    return reduced(clip(margin - target * (input1 - input2), 0.0), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return the mean of `1 - cosine` where `target` is 1, and of `max(0, cosine - margin)` where it is -1."""
    require_paired(input1, input2)
    cosine = cosine_similarity(input1, input2, axis=-1)
    require_paired(cosine, target)
    return reduced(where(target == 1, 1 - cosine, where(target == -1, relu(cosine - margin), 0.0)), reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of how far `positive` falls short of being `margin` nearer to `anchor` than `negative` is."""
    require_paired(anchor, positive)
    require_paired(anchor, negative)
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        reduction=reduction,
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_loss` by any distance. With `swap`, `negative` must be far from `positive` too."""
    distance = pairwise_distance if distance_function is None else distance_function
    far = distance(anchor, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    return reduced(relu(margin - (far - distance(anchor, positive))), reduction)


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """Return the mean of the distance `input` where `target` is 1, and of `max(0, margin - input)` where it is -1."""
    require_paired(input, target)
    return reduced(where(target != -1, input, 0.0) + where(target != 1, clip(margin - input, 0.0), 0.0), reduction)


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the mean of `log(1 + exp(-target * input))`, where `target` is 1 or -1."""
    require_paired(input, target)
    return reduced(-logsigmoid(target * input), reduction)


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the binary cross-entropy of logits, averaged over the last axis for each sample."""
    return reduced(binary_cross_entropy_with_logits(input, target, weight, reduction="none").mean(-1), reduction)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return how far the other scores of `(n, classes)` come within `margin` of each label's, to the power `p`.

    A sample's sum is divided by `classes`, and multiplied by its label's `weight`.
    """
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p must be 1 or 2, not {p}")
    scores = _as_rows(input)
    labels = class_indices(expect_shape(target.reshape(-1), scores.shape[:1], "the target"), scores.shape[1])
    gaps = relu(margin - take_along_axis(scores, labels[:, None]) + scores)
    losses = where(labels[:, None] == arange(scores.shape[1]), 0.0, gaps**p).mean(-1)
    if weight is not None:
        losses = losses * expect_shape(weight, scores.shape[1:], "weight")[labels]
    return reduced(losses.reshape(target.shape), reduction)


def multilabel_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return `multi_margin_loss` summed over several labels: those in each row of `target` before its first -1."""
    scores, listed = _as_rows(input), _as_rows(target)
    require_paired(scores, listed)
    counted = (listed < 0).cumsum(-1) == 0
    labels = class_indices(where(counted, listed, 0), scores.shape[1])
    is_label = (counted[..., None] & (labels[..., None] == arange(scores.shape[1]))).any(1)
    gaps = relu(1 - take_along_axis(scores, labels)[..., None] + scores[:, None])
    losses = where(counted[..., None] & ~is_label[:, None], gaps, 0.0).sum(1).mean(-1)
    return reduced(losses.reshape(input.shape[:-1]), reduction)


def _as_rows(x: Tensor) -> Tensor:
    require_rank(x.ndim, (0, 1, 2), "the scores")
    return x if x.ndim == 2 else x.reshape(1, -1)
