"""Looking up groups of rows of a table, and reducing each group to one row."""

from collections.abc import Callable

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.flops import Shapes
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, gathering, manipulation
from shapegrad.ops.conversion import conj
from shapegrad.ops.embedding import embedding, may_be_sparse, require_rows
from shapegrad.ops.expectation import expect_shape
from shapegrad.ops.reduction import accumulator
from shapegrad.ops.sparse import SparseGradient
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules import embedding as rules


def _bag_of_each(offsets: Array, ids: Array) -> Array:
    sizes = np.diff(offsets, append=len(ids))
    if (sizes < 0).any() or sizes.sum() != len(ids):
        raise ValueError(f"embedding_bag: offsets must rise from 0 to at most the {len(ids)} indices, not {offsets}")
    return np.repeat(np.arange(len(offsets)), sizes)


def _bag_sums(table: Array, ids: Array, places: Array, *factors: Array, bags: int, padding_idx: int | None) -> Array:
    require_rows(ids, len(table))
    found = table[ids] * factors[0][:, None] if factors else table[ids]
    sums = np.zeros((bags, table.shape[1]), accumulator(table) or table.dtype)
    np.add.at(sums, places, found.astype(sums.dtype))
    return sums


def _unfused(
    table: Tensor, ids: Tensor, places: Tensor, *factors: Tensor, bags: int, padding_idx: int | None
) -> Tensor:
    return _sums(embedding(ids, table, padding_idx), places, factors, bags)


def _scaled(rows: Tensor, factors: tuple[Tensor, ...]) -> Tensor:
    return rows * factors[0][:, None] if factors else rows


def _sums(rows: Tensor, places: Tensor, factors: tuple[Tensor, ...], bags: int) -> Tensor:
    rows = _scaled(rows, factors)
    return gathering.index_add(creation.zeros((bags, rows.shape[1]), dtype=rows.dtype), 0, places, rows)


def _gradient(ctx: GradContext) -> Tensor:
    """The table's is the same sum the other way round. Padding is in a bag that gets no gradient."""
    (table, ids, places), factors = ctx.forward_inputs[:3], tuple(map(conj, ctx.forward_inputs[3:]))
    if ctx.backward_output_index == 0:
        return _BAG_SUMS(ctx.backward_input, places, ids, *factors, bags=table.shape[0], padding_idx=None)
    return (embedding(places, ctx.backward_input) * conj(embedding(ids, table))).sum(-1)


def _sparse_gradient(ctx: GradContext) -> Tensor:
    (table, ids, places), factors = ctx.forward_inputs[:3], tuple(map(conj, ctx.forward_inputs[3:]))
    if ctx.backward_output_index or not may_be_sparse(ctx, ids):
        return _gradient(ctx)
    entries = _scaled(embedding(places, ctx.backward_input), factors)
    return SparseGradient.of_lookup(ids, entries, table.shape[0], ctx.arguments["padding_idx"])


def _flops(inputs: Shapes, outputs: Shapes, **_: object) -> int:
    return inputs[1][0] * outputs[0][1]


def _bag_sums_with(gradient: Callable[[GradContext], Tensor]) -> Primitive:
    return Primitive(
        "bag_sums",
        rules.bag_sums,
        _bag_sums,
        gradient,
        saves=Saves.INPUTS,
        unfused=_unfused,
        may_raise=True,
        flops=_flops,
    )


_BAG_OF_EACH = Primitive("bag_of_each", rules.bag_of_each, _bag_of_each, may_raise=True)
_BAG_SUMS = _bag_sums_with(_gradient)
_SPARSE_BAG_SUMS = _bag_sums_with(_sparse_gradient)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the "sum", "mean" or "max" of each bag of rows of a `(rows, width)` table, as `(bags, width)`.

    `input` is `(bags, count)`, or `(total,)` with `offsets` that say where each bag starts; `include_last_offset` says
    that they end with `total`. `per_sample_weights`, in the shape of `input`, scale the rows of a sum. An index equal
    to `padding_idx` counts for nothing, and an empty bag gives zeros. The last four options are `embedding`'s.
    """
    rules.require_bag_mode(mode)
    factors: tuple[Tensor, ...] = ()
    if per_sample_weights is not None:
        if mode != "sum":
            raise ValueError(f"per_sample_weights need the mode 'sum', not {mode!r}")
        factors = (expect_shape(per_sample_weights, input.shape, "per_sample_weights").flatten(),)
    if offsets is None:
        require_rank(input.ndim, (2,), "an input without offsets")
        bags = input.shape[0]
        places = manipulation.broadcast_to(creation.arange(bags)[:, None], input.shape)
    else:
        places = _BAG_OF_EACH(offsets, input)
        bags = offsets.shape[0] - 1 if include_last_offset else offsets.shape[0]
    # What counts for nothing goes to one more bag, which is dropped.
    if padding_idx is not None:
        places = elementwise.where(input == padding_idx % weight.shape[0], bags, places)
    ids, places = input.flatten(), places.flatten()
    promotes = per_sample_weights is not None and per_sample_weights.dtype != weight.dtype
    if mode == "max" or max_norm is not None or scale_grad_by_freq or promotes:
        found = embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        if mode == "max":
            return _largest(found, places, bags + 1)[:bags]
        sums = _sums(found, places, factors, bags + 1)
    elif sparse:
        sums = _SPARSE_BAG_SUMS(weight, ids, places, *factors, bags=bags + 1, padding_idx=padding_idx)
    else:
        sums = _BAG_SUMS(weight, ids, places, *factors, bags=bags + 1, padding_idx=padding_idx)
    if mode == "sum":
        return sums[:bags]
    counts = gathering.scatter_add(creation.zeros((bags + 1,), dtype="int64"), 0, places, 1)
    return (sums / counts.clip(1)[:, None])[:bags]


def _largest(rows: Tensor, places: Tensor, bags: int) -> Tensor:
    blank = creation.zeros((bags, rows.shape[1]), dtype=rows.dtype)
    index = manipulation.broadcast_to(places[:, None], rows.shape)
    return gathering.scatter_reduce(blank, 0, index, rows, "amax", include_self=False)
