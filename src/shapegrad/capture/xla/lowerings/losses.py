"""Losses, and the ops that only check values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.activations import log_softmax, softmax
from shapegrad.capture.xla.lowerings.table import Array, Call, is_integer, is_traced, like, lowering
from shapegrad.ops.ctc import NEVER
from shapegrad.ops.loss import LOWEST_LOG, NO_PROBABILITIES
from shapegrad.shapes.errors import BoundsError
from shapegrad.shapes.rules.cross_entropy import class_axis


def _labels(call: Call, labels: Array, classes: int, ignore_index: int | None, prefix: str = "") -> Array:
    """Return the labels with 0 for each that is ignored."""
    labels = labels.astype("int64")
    kept = labels if ignore_index is None else jnp.where(labels == ignore_index, 0, labels)
    message = f"{prefix}label {{}} is out of range for {classes} classes"
    call.require((kept >= 0) & (kept < classes), BoundsError, message, kept)
    return kept


@lowering("class_indices")
def _class_indices(call: Call, labels: Array, *, classes: int, ignore_index: int | None) -> Array:
    return _labels(call, labels, classes, ignore_index)


def _shares(
    call: Call, logits: Array, target: Array, weight: Array, ignore_index: int, smoothing: Any
) -> tuple[Array, Array, Any]:
    """Return the shares, as `ops/cross_entropy.py` defines them, their sum for each sample, and the mean's divisor."""
    classes = logits.shape[-1]
    weight = jnp.ones(classes, logits.dtype) if weight is None else weight
    kept, spread = like(logits, 1 - smoothing), like(logits, smoothing / max(classes, 1))
    if not is_integer(target):
        shares = (kept * jnp.moveaxis(target, class_axis(target.ndim), -1) + spread) * weight
        return shares, shares.sum(-1, keepdims=True), math.prod(logits.shape[:-1])
    labels = _labels(call, target, classes, ignore_index, "cross_entropy: ")[..., None]
    counted = (target.astype("int64") != ignore_index)[..., None]
    own = jnp.where(counted, weight[labels], 0)
    shares = jnp.where(labels == jnp.arange(classes), kept * own, 0) + jnp.where(counted, spread * weight, 0)
    return shares, kept * own + jnp.where(counted, spread * weight.sum(), 0), own.sum()


@lowering("cross_entropy", varying=("label_smoothing",))
def _cross_entropy(
    call: Call,
    logits: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: Any,
) -> Array:
    logits = jnp.moveaxis(logits, class_axis(logits.ndim), -1)
    shares, total, divisor = _shares(call, logits, target, weight, ignore_index, label_smoothing)
    surprise = -log_softmax(logits, -1)
    if is_integer(target) and not is_traced(label_smoothing) and label_smoothing == 0:  # One class has all the share.
        shares, surprise = total, jnp.take_along_axis(surprise, target[..., None], -1, mode="clip")
    losses = jnp.where(shares == 0, 0, shares * surprise).sum(-1)
    return losses if reduction == "none" else losses.sum() / (divisor if reduction == "mean" else 1)


@lowering("cross_entropy_gradient", varying=("label_smoothing",))
def _cross_entropy_gradient(
    call: Call,
    gradient: Array,
    logits: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: Any,
) -> Array:
    axis = class_axis(logits.ndim)
    logits = jnp.moveaxis(logits, axis, -1)
    shares, total, divisor = _shares(call, logits, target, weight, ignore_index, label_smoothing)
    scale = gradient / divisor if reduction == "mean" else gradient
    counts = total != 0 if is_integer(target) else (shares != 0).any(-1, keepdims=True)
    return jnp.moveaxis(jnp.where(counts, (softmax(logits, -1) * total - shares) * scale[..., None], 0), -1, axis)


@lowering("binary_cross_entropy")
def _binary_cross_entropy(call: Call, p: Array, target: Array) -> Array:
    call.require(~((p < 0) | (p > 1)), ValueError, NO_PROBABILITIES)
    return -target * jnp.maximum(jnp.log(p), LOWEST_LOG) - (1 - target) * jnp.maximum(jnp.log1p(-p), LOWEST_LOG)


@lowering("ctc_states")
def _ctc_states(call: Call, targets: Array, lengths: Array, *, longest: int, blank: int) -> Array:
    positions = jnp.arange(longest)
    labels = targets[:, :longest] if targets.ndim == 2 else targets[(lengths.cumsum() - lengths)[:, None] + positions]
    labels = jnp.where(positions < lengths[:, None], labels.astype("int64"), blank)
    return jnp.full((len(lengths), 2 * longest + 1), blank, "int64").at[:, 1::2].set(labels)


@lowering("ctc_loss")
def _ctc_loss(
    call: Call, log_probs: Array, targets: Array, steps: Array, lengths: Array, *, blank: int
) -> tuple[Array, Array]:
    (most, _, classes), room = log_probs.shape, targets.shape[-1]
    for name, each, limit in (("input_lengths", steps, most), ("target_lengths", lengths, room)):
        message = f"ctc_loss: each of {name} must be from 0 to {limit}, not {{}}"
        call.require((each >= 0) & (each <= limit), ValueError, message, each)
    if targets.ndim == 1:
        message = f"ctc_loss: target_lengths add up to {{}}, but there are {room} targets"
        call.require(lengths.sum() == room, ValueError, message, lengths.sum())
    states = _ctc_states(call, targets, lengths, longest=min(room, most), blank=blank)
    _labels(call, states, classes, None, "ctc_loss: ")
    totals, pull_back = jax.vjp(lambda x: _log_chances(x, states, steps, lengths), log_probs.astype("float64"))
    is_possible = totals > NEVER / 2
    return jnp.where(is_possible, -totals, math.inf), pull_back(is_possible.astype("float64"))[0]


def _log_chances(log_probs: Array, states: Array, steps: Array, lengths: Array) -> Array:
    """Return the logarithm of each target's chance, over all its alignments."""
    positions, margin = jnp.arange(states.shape[1]), ((0, 0), (2, 0))
    skips = states != jnp.pad(states, margin)[:, :-2]

    def advance(last: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        emission, is_real = step
        padded = jnp.pad(last, margin, constant_values=NEVER)
        arrivals = jax.nn.logsumexp(jnp.stack([last, padded[:, 1:-1], jnp.where(skips, padded[:, :-2], NEVER)]), 0)
        return jnp.where(is_real, arrivals + jnp.maximum(jnp.where(is_real, emission, 0), NEVER), last), None

    start = jnp.broadcast_to(jnp.where(positions == 0, 0, NEVER), states.shape).astype("float64")
    emitted = jnp.take_along_axis(log_probs, states[None], 2, mode="clip")
    last, _ = lax.scan(advance, start, (emitted, (jnp.arange(len(log_probs))[:, None] < steps)[..., None]))
    ends = 2 * lengths[:, None] - positions
    return jax.nn.logsumexp(jnp.where((ends == 0) | (ends == 1), last, NEVER), 1)


@lowering("expect_all")
def _expect_all(call: Call, valid: Array, x: Array, *, message: str) -> Array:
    if x.shape == valid.shape:
        call.require(valid, ValueError, f"{message}, but it holds {{}}", x)
    else:
        call.require(valid, ValueError, message)
    return valid


@lowering("expect_lengths")
def _expect_lengths(call: Call, lengths: Array, padded: Array, *, shortest: int, descending: bool) -> Array:
    message = f"a sequence's length must be from {shortest} to the {len(padded)} steps, not {{}}"
    call.require((lengths >= shortest) & (lengths <= len(padded)), ValueError, message, lengths)
    if descending:
        message = "the lengths are not sorted in decreasing order; pass enforce_sorted=False"
        call.require(lengths[1:] <= lengths[:-1], RuntimeError, message)
    return lengths


@lowering("loss", "value", "kl_divergence")
def _only_a_rule(call: Call, *inputs: Array, **_: object) -> tuple[Array, ...]:
    """These are all shape rule, and the trace has applied that."""
    return (jnp.ones(call.shape, call.dtype),) if call.dtype else ()
