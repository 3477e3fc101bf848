"""Scaled dot-product attention. Nothing but the inputs is saved: backward works the weights out again."""

import math
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import Shapes
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, manipulation, patterns, reduction
from shapegrad.ops.dropout import DROPOUT, dropout_factors
from shapegrad.ops.random import next_key
from shapegrad.ops.softmax import softmax, softmax_forward
from shapegrad.shapes.rules import attention as rules


class _Options(NamedTuple):
    """The arguments of both primitives."""

    masked: bool
    causal: bool
    scale: float | None
    dropout: float
    grouped: bool

    def factor(self, head_size: int) -> float:
        return 1 / math.sqrt(max(head_size, 1)) if self.scale is None else self.scale


def _weights(q: Array, k: Array, v: Array, extras: tuple[Array, ...], options: _Options) -> tuple[Array, Array | float]:
    """Return the softmax of the scores, and what dropout multiplies it by."""
    batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = np.broadcast_to(q @ k.mT * options.factor(q.shape[-1]), (*batch, q.shape[-2], k.shape[-2]))
    if options.masked:
        bias = np.where(extras[0], 0, -np.inf).astype(q.dtype) if extras[0].dtype == np.bool_ else extras[0]
        scores = np.where(bias == -np.inf, -np.inf, scores + bias)
    if options.causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, softmax_forward(scores, axis=-1))
    return weights, dropout_factors(extras[-1], scores.shape, options.dropout, q.dtype) if options.dropout else 1.0


def _operands(q: Array, k: Array, v: Array, options: _Options) -> list[Array]:
    if options.grouped:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    return [q, k, v]


def _forward(q: Array, k: Array, v: Array, *extras: Array, **arguments: Any) -> Any:
    options = _Options(**arguments)
    q, k, v = _operands(q, k, v, options)
    weights, kept = _weights(q, k, v, extras, options)
    return (weights * kept) @ v


def _backward(
    gradient: Array,
    query: Array,
    key: Array,
    value: Array,
    *extras: Array,
    of_scores: bool,
    **arguments: Any,
) -> tuple[Array, ...]:
    options = _Options(**arguments)
    q, k, v = _operands(query, key, value, options)
    weights, kept = _weights(q, k, v, extras, options)
    d_weights = gradient @ v.mT * kept
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    d_products = d_scores * options.factor(q.shape[-1])
    shared = [d_products.mT @ q, (weights * kept).mT @ gradient]
    if options.grouped:
        groups = (key.shape[-3], query.shape[-3] // key.shape[-3])
        shared = [x.reshape(*x.shape[:-3], *groups, *x.shape[-2:]).sum(-3) for x in shared]
    return (d_products @ k, *shared, *([d_scores] if of_scores else []))


def attention_weights(scores: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """Return the softmax of masked scores, with zeros in each row that may attend to nothing."""
    if mask is not None:
        scores = elementwise.where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + mask
    if causal:
        earlier = creation.arange(scores.shape[-1])[None, :] <= creation.arange(scores.shape[-2])[:, None]
        scores = elementwise.where(earlier, scores, -math.inf)
    if mask is None:
        return softmax(scores)
    blind = reduction.all(scores == -math.inf, axis=-1, keepdims=True)
    return elementwise.where(blind, 0, softmax(elementwise.where(blind, 0, scores)))


def _unfused(q: Tensor, k: Tensor, v: Tensor, *extras: Tensor, **arguments: Any) -> Tensor:
    options = _Options(**arguments)
    if options.grouped:
        k, v = (patterns.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    scores = q @ k.mT * options.factor(q.shape[-1])
    shape = (*np.broadcast_shapes(scores.shape[:-2], v.shape[:-2]), *scores.shape[-2:])
    if scores.shape != shape:
        scores = manipulation.broadcast_to(scores, shape)
    weights = attention_weights(scores, extras[0] if options.masked else None, options.causal)
    return (DROPOUT(weights, extras[-1], p=options.dropout) if options.dropout else weights) @ v


def _all_gradients(ctx: GradContext) -> tuple[Tensor, ...]:
    of_scores = any(ctx.needs_gradient[3:])
    return _ATTENTION_GRADIENT.all(ctx.backward_input, *ctx.forward_inputs, of_scores=of_scores, **ctx.arguments)


def _gradient(ctx: GradContext) -> Tensor:
    index = ctx.backward_output_index
    return reduction.sum_to_shape(ctx.once(_all_gradients)[index], ctx.forward_inputs[index].shape)


def _flops(inputs: Shapes, outputs: Shapes, *, causal: bool, **_: object) -> int:
    query, key, value = inputs[:3]
    queries, keys = query[-2], key[-2]
    pairs = sum(min(row + 1, keys) for row in range(queries)) if causal else queries * keys
    return 2 * math.prod(outputs[0][:-2]) * pairs * (query[-1] + value[-1])


def _gradient_flops(inputs: Shapes, outputs: Shapes, **arguments: Any) -> int:
    return _flops(inputs[1:], inputs[:1], **arguments) * 5 // 2  # five products, as it works the scores out again


_ATTENTION = Primitive(
    "attention", rules.attention, _forward, _gradient, saves=Saves.INPUTS, unfused=_unfused, flops=_flops
)
_ATTENTION_GRADIENT = Primitive("attention_gradient", rules.attention_gradient, _backward, flops=_gradient_flops)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`, of shape `(*batch, targets, value_size)`.

    `query` is `(*batch, targets, size)`, `key` is `(*batch, sources, size)` and `value` is
    `(*batch, sources, value_size)`; batch axes broadcast. `scale` defaults to `1 / sqrt(size)`.

    `attn_mask` broadcasts to `(*batch, targets, sources)`. A float mask is added to the scores; a bool mask is True
    where a target may attend. With `is_causal`, target `i` also sees only sources `0..i`. A target that sees nothing
    gets zeros. With `enable_gqa`, each head (axis -3) of the key and value serves a group of adjacent query heads.
    """
    extras = () if attn_mask is None else (attn_mask,)
    return _ATTENTION(
        query,
        key,
        value,
        *extras,
        *((next_key(),) if dropout_p > 0 else ()),
        masked=attn_mask is not None,
        causal=is_causal,
        scale=scale,
        dropout=dropout_p,
        grouped=enable_gqa,
    )
