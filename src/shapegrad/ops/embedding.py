"""Looking up rows of a table."""

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import no_flops
from shapegrad.core.memory import array_of
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.samples import is_sample
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, gathering
from shapegrad.ops.sparse import SparseGradient
from shapegrad.ops.statistics import vector_norm
from shapegrad.shapes.rules import embedding as rules


def require_rows(ids: Array, rows: int) -> None:
    stray = ids[(ids < 0) | (ids >= rows)]
    if stray.size:
        raise IndexError(f"embedding: index {stray[0]} is out of range for {rows} rows")


def _forward(ids: Array, weight: Array, *, padding_idx: int | None) -> Array:
    require_rows(ids, len(weight))
    return weight.take(ids, axis=0)


def _backward(gradient: Array, ids: Array, *, rows: int, padding_idx: int | None) -> Array:
    require_rows(ids, rows)
    table = np.zeros((rows, gradient.shape[-1]), gradient.dtype)
    np.add.at(table, ids, gradient)
    if padding_idx is not None:
        table[padding_idx] = 0
    return table


def _gradient(ctx: GradContext) -> Tensor:
    ids, weight = ctx.forward_inputs
    return _EMBEDDING_GRADIENT(ctx.backward_input, ids, rows=weight.shape[0], **ctx.arguments)


def may_be_sparse(ctx: GradContext, ids: Tensor) -> bool:
    """A sparse gradient has neither a history nor an axis for the samples of `vmap`."""
    return not (current_mode().recording or is_sample(array_of(ctx.backward_input)) or is_sample(array_of(ids)))


def _sparse_gradient(ctx: GradContext) -> Tensor:
    ids, weight = ctx.forward_inputs
    if not may_be_sparse(ctx, ids):
        return _gradient(ctx)
    return SparseGradient.of_lookup(ids, ctx.backward_input, weight.shape[0], ctx.arguments["padding_idx"])


def _second_gradient(ctx: GradContext) -> Tensor:
    ids, padding_idx = ctx.forward_inputs[1], ctx.arguments["padding_idx"]
    found = embedding(ids, ctx.backward_input)
    if padding_idx is None:
        return found
    return elementwise.where(ids[..., None] == padding_idx % ctx.arguments["rows"], 0, found)


_EMBEDDING = Primitive(
    "embedding", rules.embedding, _forward, _gradient, saves=Saves.INPUTS, exact=True, may_raise=True, flops=no_flops
)
_SPARSE_EMBEDDING = Primitive(
    "embedding",
    rules.embedding,
    _forward,
    _sparse_gradient,
    saves=Saves.INPUTS,
    exact=True,
    may_raise=True,
    flops=no_flops,
)
_EMBEDDING_GRADIENT = Primitive(
    "embedding_gradient", rules.embedding_gradient, _backward, _second_gradient, saves=Saves.INPUTS, may_raise=True
)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of a `(rows, width)` table that `input` names, as `(*input.shape, width)`.

    An index outside `range(rows)`, a negative one included, raises an IndexError. Row `padding_idx` gets no gradient.
    A named row whose norm is above `max_norm` is first scaled down to that, in the table itself. With
    `scale_grad_by_freq`, a row's gradient is divided by how often `input` names it. With `sparse`, the gradient of
    `weight` holds the named rows alone, for `optim.SparseAdam`, `SGD` or `Adagrad`.
    """
    if max_norm is not None:
        _limit_rows(weight.detach(), input, max_norm, norm_type)
    if sparse:
        rows = _SPARSE_EMBEDDING(input, weight, padding_idx=padding_idx)
    else:
        rows = _EMBEDDING(input, weight, padding_idx=padding_idx)
    if not scale_grad_by_freq:
        return rows
    counts = gathering.scatter_add(creation.zeros((weight.shape[0],), dtype="int64"), 0, input.flatten(), 1)
    return rows.detach() + (rows - rows.detach()) / counts[input][..., None]


def _limit_rows(table: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    rows = _EMBEDDING(ids, table, padding_idx=None)
    norms = vector_norm(rows, norm_type, -1, keepdims=True)
    table[ids] = elementwise.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
