"""Losses. A prediction and its target must have the same shape: they are never broadcast.

Each returns a 0-d tensor, or with `reduction="none"` one loss for each element of the target.
"""

import math
from collections.abc import Sequence

from shapegrad.core.dtypes import kind_of
from shapegrad.core.tensor import Tensor
from shapegrad.ops import loss as primitives
from shapegrad.ops.creation import zeros
from shapegrad.ops.ctc import ctc
from shapegrad.ops.elementwise import abs, clip, exp, log, log1p, square, where
from shapegrad.ops.fusing import fused
from shapegrad.ops.gathering import scatter, take_along_axis
from shapegrad.ops.inspection import asarray
from shapegrad.ops.loss import class_indices, require_paired
from shapegrad.ops.manipulation import broadcast_to, moveaxis

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "ctc_loss",
    "gaussian_nll_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "poisson_nll_loss",
    "smooth_l1_loss",
]


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the mean squared difference."""
    require_paired(input, target)
    return reduced(square(input - target), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the mean absolute difference."""
    require_paired(input, target)
    return reduced(abs(input - target), reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Return the mean of half the squared difference, which goes on as a straight line beyond `delta`."""
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be above 0, not {delta}")
    require_paired(input, target)
    return reduced(_huber(input - target, delta), reduction)


@fused
def _huber(difference: Tensor, delta: float) -> Tensor:
    slope = clip(difference, -delta, delta)
    return slope * (difference - 0.5 * slope)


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
    return reduced(_weigh(primitives.binary_cross_entropy(input, target), weight), reduction)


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
    losses = _logistic_loss(input, target, 1 if pos_weight is None else broadcast_to(pos_weight, input.shape))
    return reduced(_weigh(losses, weight), reduction)


@fused
def _logistic_loss(input: Tensor, target: Tensor, pos_weight: Tensor | int) -> Tensor:
    # Both `logsigmoid(input)` and `logsigmoid(-input)`, from the logarithm that they share.
    negative = input < 0
    shared = log1p(exp(where(negative, input, -input)))
    yes, no = where(negative, input, 0.0) - shared, where(negative, 0.0, -input) - shared
    return (target - 1) * no - target * yes * pos_weight


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Return `target * (log(target) - input)`, for log-probabilities `input`.

    The divergence proper is `reduction="batchmean"`: the sum, divided by the size of axis 0.
    """
    require_paired(input, target)
    terms = exp(target) * (target - input) if log_target else _divergence(input, target)
    if reduction == "batchmean":
        return terms.sum() / (input.shape[0] if input.ndim else 1)
    return reduced(terms, reduction)


@fused
def _divergence(input: Tensor, target: Tensor) -> Tensor:
    impossible = target == 0
    return target * (log(where(impossible, 1.0, target)) - where(impossible, 0.0, input))


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Return the mean of minus the log-probability of each label: `(n, classes, *rest)` goes with `(n, *rest)`."""
    scores = moveaxis(input, 1, -1) if input.ndim > 2 else input
    require_paired(scores[..., 0], target)
    if weight is None and input.ndim == 2 and reduction in ("mean", "sum") and kind_of(input.dtype) == "f":
        return primitives.likelihood(input, target, ignore_index=ignore_index, mean=reduction == "mean")
    labels = class_indices(target, scores.shape[-1], ignore_index)
    counted = target != ignore_index
    shares = counted.astype(input.dtype)
    if weight is not None:
        shares = shares * broadcast_to(weight, scores.shape[-1:])[labels]
    picked = take_along_axis(scores, labels[..., None])[..., 0]
    losses = where(counted, -picked, 0.0) * shares
    return losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)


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
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of minus the log-probability of counts `target`, for rates that are `input` or its exponential.

    Only `full` adds the constant term, by Stirling's formula.
    """
    require_paired(input, target)
    losses = exp(input) - target * input if log_input else input - target * log(input + eps)
    if full:
        counts = clip(target, 1)
        losses = losses + where(target > 1, counts * log(counts) - counts + 0.5 * log(2 * math.pi * counts), 0.0)
    return reduced(losses, reduction)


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
    return reduced(losses[0] if log_probs.ndim == 2 else losses, reduction)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Return int64 rows with a 1 at each label: `(*batch,)` gives `(*batch, num_classes)`.

    Without `num_classes` the largest label decides, which neither the checker nor `compile` can follow.
    """
    classes = int(tensor.amax().item()) + 1 if num_classes == -1 else num_classes
    columns = class_indices(tensor, classes)[..., None]
    return scatter(broadcast_to(zeros((), dtype="int64"), (*tensor.shape, classes)), -1, columns, 1)


def _weigh(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * broadcast_to(weight, losses.shape)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
