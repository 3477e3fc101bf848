"""Losses. A prediction and its target must have the same shape: they are never broadcast.

Each returns a 0-d tensor, or with `reduction="none"` one loss for each element of the target.
"""

import math
from collections.abc import Sequence

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.activation import logsigmoid
from shapegrad.nn.functional.distance import cosine_similarity, pairwise_distance
from shapegrad.ops import loss as primitives
from shapegrad.ops.activation import relu
from shapegrad.ops.creation import arange
from shapegrad.ops.ctc import ctc
from shapegrad.ops.elementwise import abs, clip, exp, log, square, where
from shapegrad.ops.gathering import take_along_axis
from shapegrad.ops.inspection import asarray
from shapegrad.ops.loss import class_indices, require_paired
from shapegrad.ops.manipulation import broadcast_to, moveaxis

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "ctc_loss",
    "gaussian_nll_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "smooth_l1_loss",
    "triplet_margin_loss",
]


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the mean squared difference."""
    require_paired(input, target)
    return _reduce(square(input - target), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the mean absolute difference."""
    require_paired(input, target)
    return _reduce(abs(input - target), reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Return the mean of half the squared difference, which goes on as a straight line beyond `delta`."""
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be above 0, not {delta}")
    require_paired(input, target)
    difference = input - target
    slope = clip(difference, -delta, delta)
    return _reduce(slope * (difference - 0.5 * slope), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Return the mean absolute difference, rounded off within `beta` of 0: the Huber loss divided by `beta`."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must be at least 0, not {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the mean of `-target * log(input) - (1 - target) * log(1 - input)`, for probabilities `input`."""
    return _reduce(_weigh(primitives.binary_cross_entropy(input, target), weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the binary cross-entropy of `sigmoid(input)`, without overflow. `pos_weight` scales the positive term."""
    require_paired(input, target)
    target = target.astype(input.dtype, copy=False)
    positive = _weigh(target * logsigmoid(input), pos_weight)
    return _reduce(_weigh((target - 1) * logsigmoid(-input) - positive, weight), reduction)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Return `target * (log(target) - input)`, for log-probabilities `input`.

    The divergence proper is `reduction="batchmean"`: the sum, divided by the size of axis 0.
    """
    require_paired(input, target)
    if log_target:
        terms = exp(target) * (target - input)
    else:
        impossible = target == 0
        terms = target * (log(where(impossible, 1.0, target)) - where(impossible, 0.0, input))
    if reduction == "batchmean":
        return terms.sum() / (input.shape[0] if input.ndim else 1)
    return _reduce(terms, reduction)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Return the mean of minus the log-probability of each label: `(n, classes, *rest)` goes with `(n, *rest)`."""
    scores = moveaxis(input, 1, -1) if input.ndim > 2 else input
    require_paired(scores[..., 0], target)
    labels = class_indices(target, scores.shape[-1], ignore_index)
    counted = target != ignore_index
    shares = counted.astype(input.dtype)
    if weight is not None:
        shares = shares * broadcast_to(weight, scores.shape[-1:])[labels]
    picked = take_along_axis(scores, labels[..., None])[..., 0]
    losses = where(counted, -picked, 0.0) * shares
    return losses.sum() / shares.sum() if reduction == "mean" else _reduce(losses, reduction)


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Return the mean of minus the log-density of `target` under normals with means `input` and variances `var`.

    `var` may lack the last axis, and counts as at least `eps`. Only `full` adds the constant term.
    """
    require_paired(input, target)
    var = broadcast_to(var[..., None] if var.ndim < input.ndim else var, input.shape)
    var = clip(var.detach(), eps) + (var - var.detach())  # The floor does not cut off the gradient.
    losses = 0.5 * (log(var) + square(input - target) / var)
    return _reduce(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return the mean of `max(0, margin - target * (input1 - input2))`, where `target` is 1 or -1."""
    require_paired(input1, input2)
    require_paired(input1, target)
    return _reduce(clip(margin - target * (input1 - input2), 0.0), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return the mean of `1 - cosine` where `target` is 1, and of `max(0, cosine - margin)` where it is -1."""
    require_paired(input1, input2)
    cosine = cosine_similarity(input1, input2, axis=-1)
    require_paired(cosine, target)
    return _reduce(where(target == 1, 1 - cosine, where(target == -1, relu(cosine - margin), 0.0)), reduction)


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
    lead = pairwise_distance(anchor, negative, p, eps) - pairwise_distance(anchor, positive, p, eps)
    return _reduce(relu(margin - lead), reduction)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int] | int,
    target_lengths: Tensor | Sequence[int] | int,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the connectionist temporal classification loss of `log_probs`, which are `(steps, batch, classes)`.

    `targets` are padded to `(batch, longest)`, or joined in a row. The mean divides each loss by its target's length.
    A target that needs more steps than there are has an infinite loss, or with `zero_infinity` none, and no gradient.
    """
    steps, lengths = asarray(input_lengths), asarray(target_lengths)
    if log_probs.ndim == 2:
        steps, lengths = steps.reshape(-1), lengths.reshape(-1)
        losses = ctc(log_probs[:, None], targets.reshape(1, -1), steps, lengths, blank=blank)
    else:
        losses = ctc(log_probs, targets, steps, lengths, blank=blank)
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / clip(lengths, 1)
    return _reduce(losses[0] if log_probs.ndim == 2 else losses, reduction)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Return int64 rows with a 1 at each label: `(*batch,)` gives `(*batch, num_classes)`.

    Without `num_classes` the largest label decides, which neither the checker nor `compile` can follow.
    """
    classes = int(tensor.amax().item()) + 1 if num_classes == -1 else num_classes
    return (class_indices(tensor, classes)[..., None] == arange(classes)).astype("int64")


def _weigh(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * broadcast_to(weight, losses.shape)


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
