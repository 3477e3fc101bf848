"""How many floating-point operations a primitive takes. A multiply-add counts as two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

Shape = tuple[int, ...]

_MOVES = frozenset({
    *("arange", "assign", "assign_at", "astype", "broadcast_to", "concat", "copy", "embedding", "expand_dims"),
    *("expect_shape", "eye", "flatten", "flip", "full", "index", "loss", "next_key", "pad", "permute_dims", "reshape"),
    *("place_slices", "slice", "slice_gradient", "split", "squeeze", "stack"),
})  # fmt: skip
_POOLED_OPERANDS = {"conv_max_pool": (-1, 1), "pooled_conv_transpose": (0, 2), "pooled_conv_weight_gradient": (1, 3)}
"""Among the inputs and outputs of a convolution that is fused with pooling: the pooled image, and the weight."""


def flops(name: str, inputs: Sequence[Shape], outputs: Sequence[Shape], arguments: Mapping[str, Any]) -> int:
    """Return the exact count for products. Any other op counts one per element, and one that only moves data none."""
    if name == "matmul":
        left = inputs[0]
        inner = left[-2] if arguments["transpose_a"] and len(left) > 1 else left[-1]
        return 2 * prod(outputs[0]) * inner
    if name == "conv":
        return 2 * prod(outputs[0]) * prod(inputs[1][1:])
    if name == "conv_transpose":
        return 2 * prod(inputs[0]) * prod(inputs[1][1:])
    if name in _POOLED_OPERANDS:
        shapes = (*inputs, *outputs)
        pooled, weight = (shapes[index] for index in _POOLED_OPERANDS[name])
        return 2 * prod((*pooled[:2], *arguments["unpooled"], *weight[1:]))
    if name == "conv_weight_gradient":
        return 2 * prod(inputs[1]) * prod(outputs[0][1:])
    if name == "attention":
        return _attention([outputs[0], *inputs[:3]], arguments)
    if name == "attention_gradient":
        return _attention(inputs[:4], arguments) * 5 // 2  # five products, as it works the scores out again
    if name in ("recurrence", "recurrence_gradient"):
        drive, weight = (inputs[0], inputs[2]) if name == "recurrence" else (inputs[1], inputs[4])
        return 2 * prod(drive) * weight[-1]
    if name.endswith("_update"):
        return sum(map(prod, inputs[1:]))
    return 0 if name in _MOVES else max(map(prod, (*inputs, *outputs)), default=0)


def _attention(shapes: Sequence[Shape], arguments: Mapping[str, Any]) -> int:
    result, query, key, value = shapes
    queries, keys = query[-2], key[-2]
    pairs = sum(min(row + 1, keys) for row in range(queries)) if arguments["causal"] else queries * keys
    return 2 * prod(result[:-2]) * pairs * (query[-1] + value[-1])
