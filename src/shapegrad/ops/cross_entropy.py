"""Cross-entropy between logits and either class labels or probabilities.

Every form is `-sum(shares * log_softmax(logits))` over the classes. A sample's *shares* are its target as
probabilities, smoothed, times the class weights; an ignored sample's are zero.
"""

from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import conversion, creation, elementwise, logic, manipulation
from shapegrad.ops import reduction as reductions
from shapegrad.ops.softmax import log_softmax, log_softmax_forward, softmax_forward
from shapegrad.shapes.rules import cross_entropy as rules


def _shares(
    logits: Array, target: Array, weight: Array | None, ignore_index: int, label_smoothing: float
) -> tuple[Array, Any]:
    """Return the shares with their classes last, and what a mean divides by."""
    axis = rules.class_axis(logits.ndim)
    classes = logits.shape[axis]
    dtype = np.result_type(logits, np.float32)
    weight = np.ones(classes, dtype) if weight is None else weight
    if kind_of(target.dtype) == "f":
        probabilities = np.moveaxis(target, axis, -1)
        counted = np.ones(probabilities.shape[:-1], np.bool_)
        divisor = np.float64(counted.size)
    else:
        counted = target != ignore_index
        labels = target[counted]
        stray = labels[(labels < 0) | (labels >= classes)]
        if stray.size:
            raise IndexError(f"cross_entropy: label {stray[0]} is out of range for {classes} classes")
        probabilities = (target[..., None] == np.arange(classes)).astype(dtype)
        divisor = weight[labels].sum(dtype=np.float64)
    smoothed = (1 - label_smoothing) * probabilities + label_smoothing / max(classes, 1)
    return smoothed * weight * counted[..., None], divisor


def _forward(
    logits: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Any:
    shares, divisor = _shares(logits, target, weight, ignore_index, label_smoothing)
    surprise = -log_softmax_forward(np.moveaxis(logits, rules.class_axis(logits.ndim), -1), axis=-1)
    # A class with no share adds nothing, even if its logit is -inf.
    losses = np.where(shares == 0, 0, shares * surprise).sum(-1, dtype=np.float64)
    if reduction == "none":
        return losses
    return losses.sum() / divisor if reduction == "mean" else losses.sum()


def _backward(
    gradient: Array,
    logits: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Array:
    axis = rules.class_axis(logits.ndim)
    shares, divisor = _shares(logits, target, weight, ignore_index, label_smoothing)
    scale = gradient / divisor.astype(shares.dtype) if reduction == "mean" else gradient
    slope = softmax_forward(np.moveaxis(logits, axis, -1), axis=-1) * shares.sum(-1, keepdims=True) - shares
    return np.moveaxis(np.where(shares.any(-1, keepdims=True), slope * scale[..., None], 0), -1, axis)


def _classes_last(x: Tensor) -> Tensor:
    return manipulation.moveaxis(x, rules.class_axis(x.ndim), -1)


def _probabilities(logits: Tensor, target: Tensor, ignore_index: int, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the target as probabilities with their classes last, plain and smoothed. Ignored samples have zeros."""
    classes = logits.shape[rules.class_axis(logits.ndim)]
    if kind_of(target.dtype) == "f":
        plain = _classes_last(target)
        return plain, plain * (1 - smoothing) + smoothing / max(classes, 1)
    labels = target[..., None]
    counted = conversion.astype(labels != ignore_index, logits.dtype)
    plain = conversion.astype(labels == creation.arange(classes), logits.dtype) * counted
    return plain, plain * (1 - smoothing) + counted * (smoothing / max(classes, 1))


def _divisor(plain: Tensor, target: Tensor, weight: Tensor | None) -> Tensor | int:
    if kind_of(target.dtype) == "f":
        return plain.numel() // max(plain.shape[-1], 1)
    return reductions.sum(plain if weight is None else plain * weight)


def _unfused(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    plain, smoothed = _probabilities(logits, target, ignore_index, label_smoothing)
    shares = smoothed if weight is None else smoothed * weight
    # An ignored sample gets no gradient, even if its logits are NaN or the mean is over nothing.
    counted = True if kind_of(target.dtype) == "f" else (target != ignore_index)[..., None]
    surprise = -log_softmax(elementwise.where(counted, _classes_last(logits), 0))
    impossible = (shares == 0) & logic.isinf(surprise)
    losses = reductions.sum(shares * elementwise.where(impossible, 0, surprise), axis=-1)
    if reduction == "none":
        return losses
    total = reductions.sum(losses)
    return total / _divisor(plain, target, weight) if reduction == "mean" else total


def _gradient(ctx: GradContext) -> Tensor:
    if ctx.backward_output_index == 0:
        return _CROSS_ENTROPY_GRADIENT(ctx.backward_input, *ctx.forward_inputs, **ctx.arguments)
    logits, target, *rest = ctx.forward_inputs
    weight = rest[0] if rest else None
    smoothing, mean = ctx.arguments["label_smoothing"], ctx.arguments["reduction"] == "mean"
    plain, smoothed = _probabilities(logits, target, ctx.arguments["ignore_index"], smoothing)
    scale = ctx.backward_input / _divisor(plain, target, weight) if mean else ctx.backward_input
    of_shares = -log_softmax(_classes_last(logits)) * scale[..., None]
    if ctx.backward_output_index == 1:
        of_target = (1 - smoothing) * (of_shares if weight is None else of_shares * weight)
        return manipulation.moveaxis(of_target, -1, rules.class_axis(logits.ndim))
    of_weight = elementwise.where(smoothed == 0, 0, of_shares) * smoothed
    if mean and kind_of(target.dtype) != "f":
        of_weight = of_weight - plain * (scale * _CROSS_ENTROPY(*ctx.forward_inputs, **ctx.arguments))
    return reductions.sum(of_weight, axis=tuple(range(of_weight.ndim - 1)))


_CROSS_ENTROPY = Primitive(
    "cross_entropy", rules.cross_entropy, _forward, _gradient, saves=Saves.INPUTS, unfused=_unfused, may_raise=True
)
_CROSS_ENTROPY_GRADIENT = Primitive("cross_entropy_gradient", rules.cross_entropy_gradient, _backward, may_raise=True)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy of logits: a scalar, or with `reduction="none"` one loss per sample.

    `input` is `(classes,)`, `(n, classes)` or `(n, classes, *more)`. `target` holds integer labels, in that shape
    without `classes`, or float probabilities, in that very shape. `weight` is `(classes,)`. Labels equal to
    `ignore_index` count for nothing; any other outside `range(classes)` raises an IndexError. A mean over labels
    divides by the sum of their weights.
    """
    if weight is None:
        return _CROSS_ENTROPY(
            input, target, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )
    return _CROSS_ENTROPY(
        input, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
    )
