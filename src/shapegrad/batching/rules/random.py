"""Random ops. A batched key means that each sample draws numbers of its own, and a shared key that all draw the same.

One draw for the whole batch, from the first sample's key, gives each sample its own numbers too.
"""

from typing import Any

from shapegrad.batching.operands import Mapped
from shapegrad.batching.rules.table import Results, batches
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import ones
from shapegrad.ops.random import _RANDINT, _UNIFORM
from shapegrad.ops.searching import argsort
from shapegrad.shapes.rules import creation, dropout


def separate_keys(key: Tensor, size: int) -> Tensor:
    """Return an independent key for each sample."""
    return _RANDINT(key, low=0, high=2**63, shape=(size, 2), dtype="uint64")


@batches(creation.uniform, creation.randint)
def _of_shape(op: Primitive, key: Mapped, *, shape: tuple[int, ...], **arguments: Any) -> Results:
    return op(key.value[0], shape=(key.size, *shape), **arguments)


@batches(creation.randperm)
def _randperm(op: Primitive, key: Mapped, *, n: int) -> Results:
    return argsort(_UNIFORM(key.value[0], shape=(key.size, n), dtype="float64"), axis=-1)


@batches(creation.bernoulli, creation.draw_each, creation.multinomial)
def _of_parameters(op: Primitive, key: Mapped, *parameters: Mapped, **arguments: Any) -> Results:
    if not key.is_batched:
        return None
    ndim = max([x.ndim for x in parameters])
    return op(key.value[0], *[x.repeated().aligned(ndim) for x in parameters], **arguments)


@batches(dropout.dropout)
def _dropout(op: Primitive, x: Mapped, key: Mapped, *, p: float) -> Results:
    if key.is_batched:
        return op(x.full(), key.value[0], p=p), key
    return x.value * op(ones(x.shape, dtype=x.value.dtype), key.value, p=p), key
