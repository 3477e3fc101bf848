"""Ops that treat axes alike, so that the batch is one more: elementwise, reducing, and rearranging."""

import math
from typing import Any

from shapegrad.batching.operands import Mapped
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.primitive import Primitive
from shapegrad.ops.conversion import copy
from shapegrad.ops.manipulation import broadcast_to, expand_dims, flatten, reshape
from shapegrad.shapes.rules import (
    elementwise,
    expectation,
    fourier,
    loss,
    manipulation,
    patterns,
    reduction,
    searching,
    softmax,
)
from shapegrad.shapes.rules.creation import full


def shifted(axis: Any) -> Any:
    """Return where one axis of a sample, or each of several, lies in the batch."""
    if isinstance(axis, tuple):
        return tuple(map(shifted, axis))
    return axis if axis < 0 else axis + 1


@batches(elementwise)
def _broadcasting(op: Primitive, *inputs: Mapped, **arguments: Any) -> Results:
    ndim = max([x.ndim for x in inputs])
    return op.all(*[x.aligned(ndim) for x in inputs], **arguments)


@batches(expectation.expect_all)
@batches(loss.paired, loss.binary_cross_entropy, loss.class_indices, patterns.diagonal, patterns.diagonal_matrix)
def leading(op: Primitive, *inputs: Mapped, **arguments: Any) -> Results:
    """For an op that takes any axes in front as a batch, the same in each input."""
    return op.all(*[x.full() for x in inputs], **arguments)


@batches(expectation.expect_event)
def _checked_already(op: Primitive, x: Mapped, **arguments: Any) -> Results:
    return ()


@batches(fourier, patterns.roll, patterns.unfold, searching.argsort, searching.topk, searching.ranked)
@batches(reduction.cumulative, reduction.logcumsumexp, reduction.running_extreme, reduction.linear_scan)
@batches(manipulation.concat, manipulation.stack, manipulation.expand_dims)
def along_axis(op: Primitive, *inputs: Mapped, axis: Any, **arguments: Any) -> Results:
    return op.all(*[x.full() for x in inputs], axis=shifted(axis), **arguments)


@batches(softmax.softmax, softmax.softmax_gradient)
def _softmax(op: Primitive, *inputs: Mapped, axis: int) -> Results:
    if inputs[0].ndim == 0:
        return op(*[expand_dims(x.full(), 1) for x in inputs], axis=1)[:, 0]
    return along_axis(op, *inputs, axis=axis)


@batches(reduction.total, reduction.mean, reduction.extreme, reduction.truth)
def _reduction(op: Primitive, x: Mapped, *, axis: Any, keepdims: bool) -> Results:
    return op(x.value, axis=shifted(tuple(range(x.ndim)) if axis is None else axis), keepdims=keepdims)


@batches(reduction.position_of_extreme)
def _position_of_extreme(op: Primitive, x: Mapped, *, axis: int | None, keepdims: bool) -> Results:
    if axis is not None:
        return op(x.value, axis=shifted(axis), keepdims=keepdims)
    positions = op(reshape(x.value, (x.size, math.prod(x.shape))), axis=1, keepdims=False)
    return x.holding(positions).aligned(x.ndim if keepdims else 0)


@batches(manipulation.reshape)
def _reshape(op: Primitive, x: Mapped, *, shape: tuple[int, ...]) -> Results:
    return op(x.value, shape=(x.size, *shape))


@batches(manipulation.flatten)
def _flatten(op: Primitive, x: Mapped, *, start: int, end: int) -> Results:
    return op(x.aligned(1), start=shifted(start), end=shifted(end))


@batches(manipulation.squeeze)
def _squeeze(op: Primitive, x: Mapped, *, axis: Any) -> Results:
    if axis is None:
        axis = tuple([position for position, size in enumerate(x.shape) if size == 1])
    return op(x.value, axis=shifted(axis))


@batches(manipulation.permute_dims)
def _permute_dims(op: Primitive, x: Mapped, *, axes: tuple[int, ...]) -> Results:
    return op(x.value, axes=(0, *shifted(axes)))


@batches(manipulation.broadcast_to, expectation.expect_shape)
def _to_shape(op: Primitive, x: Mapped, *, shape: tuple[int, ...], **arguments: Any) -> Results:
    return op(x.aligned(len(shape)), shape=(x.size, *shape), **arguments)


@batches(full)
def _full(op: Primitive, value: Mapped, *, shape: tuple[int, ...], dtype: str) -> Results:
    return copy(broadcast_to(value.aligned(len(shape)), (value.size, *shape)))


@batches(patterns.pad)
def _pad(op: Primitive, x: Mapped, value: Mapped, *, widths: tuple[Any, ...], mode: str) -> Results:
    return None if value.is_batched else op(x.value, value.value, widths=((0, 0), *widths), mode=mode)


@batches(searching.searchsorted)
def _searchsorted(op: Primitive, edges: Mapped, values: Mapped, *, side: str) -> Results:
    if edges.ndim > 1:
        return leading(op, edges, values, side=side)
    if not edges.is_batched:
        return op(edges.value, values.value, side=side)
    each = values.full()
    return reshape(op(edges.value, flatten(expand_dims(each, 1), 1), side=side), each.shape)


@batches(searching.isin)
def _isin(op: Primitive, x: Mapped, members: Mapped) -> Results:
    return None if members.is_batched else op(x.value, members.value)
