"""Losses. Where PyTorch's broadcast a prediction against its target, so do these."""

import math
import warnings
from typing import Any

from shapegrad import ops
from shapegrad.core import tensor as core
from shapegrad.core.dtypes import kind_of
from shapegrad.nn import functional as ours
from shapegrad.nn.functional.loss import reduced
from shapegrad.ops.expectation import expect_shape
from shapegrad.shapes.axes import require_rank
from shapegrad.torch._calls import retyped
from shapegrad.torch._tensor import Tensor
from shapegrad.torch.nn._reduction import reduction_of

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "ctc_loss",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

triplet_margin_with_distance_loss = retyped(ours.triplet_margin_with_distance_loss)


def _broadcast(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if input.shape == target.shape:
        return input, target
    _warn_of_broadcast(input, target)
    return ops.broadcast_arrays(input, target)


def _warn_of_broadcast(input: Tensor, target: Tensor) -> None:
    warnings.warn(
        f"Using a target size ({target.shape}) that is different to the input size ({input.shape}): "
        "the two are broadcast, which is seldom meant",
        stacklevel=4,
    )


def _weighted(losses: core.Tensor, weight: Tensor, reduction: str) -> Tensor:
    losses = losses * expect_shape(weight, losses.shape, "weight")
    return losses.sum() / weight.sum() if reduction == "mean" else reduced(losses, reduction)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    if weight is None:
        return ours.mse_loss(*_broadcast(input, target), reduction=reduction)
    return _weighted(ours.mse_loss(*_broadcast(input, target), reduction="none"), weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    if weight is None:
        return ours.l1_loss(*_broadcast(input, target), reduction=reduction)
    return _weighted(ours.l1_loss(*_broadcast(input, target), reduction="none"), weight, reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    losses = ours.huber_loss(*_broadcast(input, target), reduction="none", delta=delta)
    return reduced(losses if weight is None else losses * expect_shape(weight, losses.shape, "weight"), reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    return ours.smooth_l1_loss(
        *_broadcast(input, target), reduction=reduction_of(size_average, reduce, reduction), beta=beta
    )


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ours.binary_cross_entropy(input, target, weight, reduction=reduction_of(size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    if kind_of(target.dtype) == "f" and target.dtype != input.dtype:
        input = ops.astype(input, target.dtype)
    return ours.binary_cross_entropy_with_logits(input, target, weight, reduction=reduction, pos_weight=pos_weight)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    return ours.cross_entropy(
        input, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
    )


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    return ours.nll_loss(input, target, weight, ignore_index=ignore_index, reduction=reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    terms = ours.kl_div(*ops.broadcast_arrays(input, target), reduction="none", log_target=log_target)
    return (
        terms.sum() / (input.shape[0] if input.ndim else 1) if reduction == "batchmean" else reduced(terms, reduction)
    )


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    input, target = ops.broadcast_arrays(input, target)
    return ours.poisson_nll_loss(
        input, target, log_input, full, eps=eps, reduction=reduction_of(size_average, reduce, reduction)
    )


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    if not isinstance(var, core.Tensor):
        var = ops.full_like(input, var)
    elif var.ndim < input.ndim:
        var = var[..., None]
    input, target = ops.broadcast_arrays(input, target)
    return ours.gaussian_nll_loss(input, target, var[(None,) * (input.ndim - var.ndim)], full, eps, reduction)


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    return ours.soft_margin_loss(
        input, ops.broadcast_to(target, input.shape), reduction=reduction_of(size_average, reduce, reduction)
    )


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    input, target = ops.broadcast_arrays(input, target)
    return ours.hinge_embedding_loss(input, target, margin, reduction=reduction_of(size_average, reduce, reduction))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ours.multi_margin_loss(
        input, target, p, margin, weight, reduction=reduction_of(size_average, reduce, reduction)
    )


def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    return ours.multilabel_margin_loss(input, target, reduction=reduction_of(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    input, target = ops.broadcast_arrays(input, target)
    return ours.multilabel_soft_margin_loss(
        input, target, weight, reduction=reduction_of(size_average, reduce, reduction)
    )


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    for each in (input2, target):
        require_rank(each.ndim, (input1.ndim,), "each tensor of margin_ranking_loss")
    input1, input2, target = ops.broadcast_arrays(input1, input2, target)
    return ours.margin_ranking_loss(
        input1, input2, target, margin, reduction=reduction_of(size_average, reduce, reduction)
    )


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_rank(target.ndim, (0, 1), "the target")
    require_rank(input1.ndim, (target.ndim + 1,), "input1")
    input1, input2, target = ops.broadcast_arrays(input1, input2, target[..., None])
    reduction = reduction_of(size_average, reduce, reduction)
    return ours.cosine_embedding_loss(input1, input2, target[..., 0], margin, reduction=reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return ours.triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: ours.pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_of(size_average, reduce, reduction),
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """PyTorch's gradient has `exp(log_probs)` added, which the `log_softmax` before it takes out again."""
    losses = ours.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, "none")
    steps = ops.arange(log_probs.shape[0]).reshape(-1, *(1,) * losses.ndim)
    mass = ops.where(steps < ops.asarray(input_lengths).reshape(losses.shape), ops.exp(log_probs).sum(-1), 0).sum(0)
    losses = losses + (mass - mass.detach())
    if zero_infinity:
        losses = ops.where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / ops.clip(ops.asarray(target_lengths).reshape(losses.shape), 1)
    return reduced(losses, reduction)
