"""Convolution, pooling and the channel norms.

Samples join the op's own batch axis where they share its weights. Otherwise they join the channels, as more groups.
"""

from typing import Any

from shapegrad.batching.operands import Mapped, unfolded
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.primitive import Primitive
from shapegrad.ops.manipulation import view
from shapegrad.shapes.rules import channel_norm, convolution, pooling


@batches(pooling)
def _per_image(op: Primitive, *inputs: Mapped, **arguments: Any) -> Results:
    return [unfolded(result, inputs[0].size) for result in op.all(*[x.folded() for x in inputs], **arguments)]


@batches(convolution.conv, convolution.conv_transpose)
def _convolution(op: Primitive, x: Mapped, *weights: Mapped, groups: int, **arguments: Any) -> Results:
    if not any(each.is_batched for each in weights):
        return unfolded(op(x.folded(), *[each.value for each in weights], groups=groups, **arguments), x.size)
    joined = [each.folded() for each in weights]
    if op.rule is convolution.conv and not x.is_batched and groups == 1:
        return unfolded(op(x.value, *joined, groups=1, **arguments), x.size, 1)
    return unfolded(op(x.folded(1), *joined, groups=x.size * groups, **arguments), x.size, 1)


@batches(convolution.conv_weight_gradient)
def _weight_gradient(op: Primitive, x: Mapped, dy: Mapped, *, groups: int, **arguments: Any) -> Results:
    if not x.is_batched and groups == 1:
        found = op.all(x.value, dy.folded(1), groups=1, **arguments)
    else:
        found = op.all(x.folded(1), dy.folded(1), groups=x.size * groups, **arguments)
    return [unfolded(each, x.size) for each in found]


@batches(channel_norm.batch_norm, channel_norm.batch_norm_inference, channel_norm.group_norm)
def _norm(op: Primitive, x: Mapped, *vectors: Mapped, **arguments: Any) -> Results:
    if op.rule is not channel_norm.batch_norm and not any(each.is_batched for each in vectors):
        return [unfolded(each, x.size) for each in op.all(x.folded(), *[each.value for each in vectors], **arguments)]
    if "groups" in arguments:
        arguments["groups"] *= x.size
    y, *statistics = op.all(x.folded(1), *[each.folded() for each in vectors], **arguments)
    return unfolded(y, x.size, 1), *[unfolded(each, x.size, each.ndim - 1) for each in statistics]


@batches(channel_norm.norm_gradient)
def _norm_gradient(op: Primitive, dy: Mapped, x: Mapped, *others: Mapped, **arguments: Any) -> Results:
    dx, *vectors = op.all(dy.folded(1), x.folded(1), *[each.folded(each.ndim - 1) for each in others], **arguments)
    return unfolded(dx, x.size, 1), *[unfolded(each, x.size) for each in vectors]


@batches(channel_norm.update_statistics)
def _update_statistics(op: Primitive, *inputs: Mapped, count: int) -> Results:
    running, found, momentum = inputs[:2], inputs[2:4], inputs[4]
    if momentum.is_batched:
        return None
    return op.all(*[view(x.value, -1) for x in running], *[x.folded() for x in found], momentum.value, count=count)
