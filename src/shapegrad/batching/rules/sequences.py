"""The fused ops of sequence models. Where a rule declines, the op's definition in plain ops is batched."""

import math
from typing import Any

from shapegrad.batching.operands import Mapped, unfolded
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops import layer_norm as norms
from shapegrad.ops.conversion import astype
from shapegrad.ops.elementwise import where
from shapegrad.ops.manipulation import broadcast_to, reshape
from shapegrad.ops.reduction import sum as total
from shapegrad.shapes.rules import attention, cross_entropy, layer_norm, loss, recurrence


@batches(layer_norm.norm)
def _layer_norm(op: Primitive, x: Mapped, *parameters: Mapped, **arguments: Any) -> Results:
    if not any(each.is_batched for each in parameters):
        return op(x.value, *[each.value for each in parameters], **arguments)
    y = op(x.value, **arguments) * parameters[0].aligned(x.ndim)
    return y + parameters[1].aligned(x.ndim) if len(parameters) == 2 else y


@batches(layer_norm.norm_gradient)
def _layer_norm_gradient(op: Primitive, dy: Mapped, x: Mapped, *weight: Mapped, **arguments: Any) -> Results:
    if not weight:
        return op.all(dy.full(), x.full(), **arguments)
    dx = op(dy.full() * weight[0].aligned(x.ndim), x.full(), **arguments)
    unit = (norms._LAYER_NORM if op is norms._LAYER_NORM_GRADIENT else norms._RMS_NORM)(x.value, **arguments)
    rows = tuple(range(1, 1 + x.ndim - weight[0].ndim))
    return dx, total(dy.full() * unit, rows), total(dy.full(), rows)


@batches(attention.attention, attention.attention_gradient)
def _attention(op: Primitive, *inputs: Mapped, dropout: float, **arguments: Any) -> Results:
    keys = inputs[-1:] if dropout else ()
    if any(not key.is_batched for key in keys):
        return None
    tensors = inputs[: len(inputs) - len(keys)]
    ndim = max([x.ndim for x in tensors])
    # The first input gives the result its batch axes, and the others broadcast against it.
    aligned = [x.aligned(ndim) for x in (tensors[0].repeated(), *tensors[1:])]
    return op.all(*aligned, *[key.value[0] for key in keys], dropout=dropout, **arguments)


def _as_rows(logits: Mapped, x: Mapped) -> Tensor:
    """Return the logits or the target, with the samples joined along the loss's own batch axis."""
    return x.full() if logits.ndim == 1 else x.folded()


def _divisor(logits: Mapped, target: Mapped, weight: tuple[Mapped, ...], ignore_index: int) -> Tensor | int:
    """Return what each sample's mean divides by."""
    if kind_of(target.value.dtype) == "f":
        classes = cross_entropy.class_axis(logits.ndim)
        return math.prod([size for axis, size in enumerate(logits.shape) if axis != classes])
    counted = target.value != ignore_index
    shares = where(counted, weight[0].value[where(counted, target.value, 0)], 0) if weight else counted
    return astype(total(shares, tuple(range(-target.ndim, 0))), logits.value.dtype, copy=False)


@batches(cross_entropy.cross_entropy)
def _cross_entropy(
    op: Primitive, logits: Mapped, target: Mapped, *weight: Mapped, reduction: str, **options: Any
) -> Results:
    if any(each.is_batched for each in weight):
        return None
    rows = _as_rows(logits, logits), _as_rows(logits, target)
    losses = op(*rows, *[each.value for each in weight], reduction="none", **options)
    losses = losses if logits.ndim == 1 else unfolded(losses, logits.size)
    if reduction == "none":
        return losses
    sums = total(losses, tuple(range(1, losses.ndim)))
    return sums if reduction == "sum" else sums / _divisor(logits, target, weight, options["ignore_index"])


@batches(cross_entropy.cross_entropy_gradient)
def _cross_entropy_gradient(
    op: Primitive, dy: Mapped, logits: Mapped, target: Mapped, *weight: Mapped, reduction: str, **options: Any
) -> Results:
    if any(each.is_batched for each in weight):
        return None
    scale = dy.full() / _divisor(logits, target, weight, options["ignore_index"]) if reduction == "mean" else dy.full()
    losses = () if logits.ndim == 1 else (logits.shape[0], *logits.shape[2:])
    spread = Mapped(broadcast_to(Mapped(scale, True, dy.size).aligned(len(losses)), (dy.size, *losses)), True, dy.size)
    rows = [_as_rows(logits, x) for x in (spread, logits, target)]
    found = op(*rows, *[each.value for each in weight], reduction="none", **options)
    return reshape(found, (dy.size, *logits.shape))


@batches(recurrence.recurrence)
def _recurrence(op: Primitive, drive: Mapped, initial: Mapped, *weights: Mapped, **arguments: Any) -> Results:
    if any(each.is_batched for each in weights):
        return None
    states, feedback = op.all(drive.folded(1), initial.folded(1), *[each.value for each in weights], **arguments)
    return unfolded(states, drive.size, 2), unfolded(feedback, drive.size, 1)


@batches(recurrence.recurrence_gradient)
def _recurrence_gradient(
    op: Primitive, dy: Mapped, drive: Mapped, feedback: Mapped, previous: Mapped, weight: Mapped, **arguments: Any
) -> Results:
    if weight.is_batched:
        return None
    found = op.all(dy.folded(2), drive.folded(1), feedback.folded(1), previous.folded(2), weight.value, **arguments)
    return [unfolded(each, dy.size, 1) for each in found]


@batches(loss.ctc)
def _ctc(op: Primitive, log_probs: Mapped, targets: Mapped, *lengths: Mapped, blank: int) -> Results:
    if targets.ndim == 1:  # Joined further, one sample's lengths could reach into the next one's targets.
        return None
    losses, chances = op.all(log_probs.folded(1), *[x.folded() for x in (targets, *lengths)], blank=blank)
    return unfolded(losses, targets.size), unfolded(chances, targets.size, 1)


@batches(loss.ctc_states)
def _ctc_states(op: Primitive, targets: Mapped, lengths: Mapped, **arguments: Any) -> Results:
    return None if targets.ndim == 1 else unfolded(op(targets.folded(), lengths.folded(), **arguments), targets.size)
