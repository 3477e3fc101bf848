"""The parts of the losses that check shapes or values, and so cannot be written in other ops."""

from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import no_flops
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.elementwise import clip, log, log1p
from shapegrad.ops.inspection import finfo
from shapegrad.shapes.rules import loss as rules

_LOWEST_LOG = -100.0
"""Keeps the loss of a certain and wrong prediction finite, at PyTorch's value."""
_SMALLEST_VARIANCE = 1e-12


def _binary_cross_entropy(probabilities: Array, target: Array) -> Any:
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise ValueError(
            "binary_cross_entropy: probabilities must lie between 0 and 1; for logits there is "
            "binary_cross_entropy_with_logits"
        )
    log_yes, log_no = np.maximum(np.log(probabilities), _LOWEST_LOG), np.maximum(np.log1p(-probabilities), _LOWEST_LOG)
    return -target * log_yes - (1 - target) * log_no


def _binary_cross_entropy_gradient(ctx: GradContext) -> Tensor:
    probabilities, target = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        floor = max(_SMALLEST_VARIANCE, finfo(target).smallest_normal)
        return ctx.backward_input * (probabilities - target) / clip(probabilities * (1 - probabilities), floor)
    return ctx.backward_input * (clip(log1p(-probabilities), _LOWEST_LOG) - clip(log(probabilities), _LOWEST_LOG))


def _class_indices(labels: Array, *, classes: int, ignore_index: int | None) -> Any:
    kept = labels if ignore_index is None else np.where(labels == ignore_index, 0, labels)
    if (wrong := kept[(kept < 0) | (kept >= classes)]).size:
        raise IndexError(f"label {wrong[0]} is out of range for {classes} classes")
    return kept


_PAIRED = Primitive("loss", rules.paired, lambda prediction, target: (), flops=no_flops)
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
