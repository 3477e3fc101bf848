"""The parts of the losses that check shapes or values, and so cannot be written in other ops."""

from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import no_flops
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import zeros_like
from shapegrad.ops.elementwise import clip, log, log1p, where
from shapegrad.ops.fusing import by_definition
from shapegrad.ops.gathering import scatter, take_along_axis
from shapegrad.ops.inspection import finfo
from shapegrad.ops.manipulation import broadcast_to
from shapegrad.shapes.rules import loss as rules

LOWEST_LOG = -100.0
"""Keeps the loss of a certain and wrong prediction finite, at PyTorch's value."""
_SMALLEST_VARIANCE = 1e-12
NO_PROBABILITIES = (
    "binary_cross_entropy: probabilities must lie between 0 and 1; for logits there is binary_cross_entropy_with_logits"
)


def _binary_cross_entropy(probabilities: Array, target: Array) -> Any:
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise ValueError(NO_PROBABILITIES)
    log_yes, log_no = np.maximum(np.log(probabilities), LOWEST_LOG), np.maximum(np.log1p(-probabilities), LOWEST_LOG)
    return -target * log_yes - (1 - target) * log_no


def _binary_cross_entropy_gradient(ctx: GradContext) -> Tensor:
    probabilities, target = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        floor = max(_SMALLEST_VARIANCE, finfo(target).smallest_normal)
        return ctx.backward_input * (probabilities - target) / clip(probabilities * (1 - probabilities), floor)
    return ctx.backward_input * (clip(log1p(-probabilities), LOWEST_LOG) - clip(log(probabilities), LOWEST_LOG))


def _class_indices(labels: Array, *, classes: int, ignore_index: int | None) -> Any:
    kept = labels if ignore_index is None else np.where(labels == ignore_index, 0, labels)
    if (wrong := kept[(kept < 0) | (kept >= classes)]).size:
        raise IndexError(f"label {wrong[0]} is out of range for {classes} classes")
    return kept


def _count(labels: Tensor, like: Tensor, *, ignore_index: int, mean: bool) -> Tensor | int:
    """Return what the total is divided by, in a dtype that can count."""
    return (labels != ignore_index).sum().astype("float64" if like.dtype == "float64" else "float32") if mean else 1


def _likelihood(scores: Tensor, labels: Tensor, *, ignore_index: int, mean: bool) -> Tensor:
    picked = take_along_axis(scores, class_indices(labels, scores.shape[-1], ignore_index)[:, None])[:, 0]
    total = where(labels != ignore_index, -picked, 0).sum(dtype="float64" if scores.dtype == "float64" else "float32")
    return (total / _count(labels, scores, ignore_index=ignore_index, mean=mean)).astype(scores.dtype, copy=False)


def _likelihood_gradient(ctx: GradContext) -> Tensor:
    (scores, labels), ignore_index = ctx.forward_inputs, ctx.arguments["ignore_index"]
    share = (-ctx.backward_input / _count(labels, scores, **ctx.arguments)).astype(scores.dtype, copy=False)
    columns = class_indices(labels, scores.shape[-1], ignore_index)[:, None]
    nothing = broadcast_to(zeros_like(share), scores.shape)
    return scatter(nothing, 1, columns, where(labels != ignore_index, share, 0)[:, None])


likelihood = Primitive(
    "likelihood",
    rules.likelihood,
    by_definition(_likelihood),
    _likelihood_gradient,
    saves=Saves.INPUTS,
    unfused=_likelihood,
    may_raise=True,
)
"""The mean or the sum of minus each label's score, for (rows, classes) and (rows,)."""
_PAIRED = Primitive("loss", rules.paired, lambda prediction, target: (), exact=True, flops=no_flops)
_BINARY_CROSS_ENTROPY = Primitive(
    "binary_cross_entropy",
    rules.binary_cross_entropy,
    _binary_cross_entropy,
    _binary_cross_entropy_gradient,
    saves=Saves.INPUTS,
    may_raise=True,
)
_CLASS_INDICES = Primitive("class_indices", rules.class_indices, _class_indices, may_raise=True)


def require_paired(prediction: Tensor, target: Tensor) -> None:
    """Raise `ShapeError` unless both have the same shape."""
    _PAIRED.all(prediction, target)


def binary_cross_entropy(probabilities: Tensor, target: Tensor) -> Tensor:
    """Return each element's `-target * log(p) - (1 - target) * log(1 - p)`."""
    return _BINARY_CROSS_ENTROPY(probabilities, target)


def class_indices(labels: Tensor, classes: int, ignore_index: int | None = None) -> Tensor:
    """Return `labels` as int64, with 0 for `ignore_index`. Raises IndexError for any other that names no class."""
    return _CLASS_INDICES(labels, classes=classes, ignore_index=ignore_index)
