"""Looking up groups of rows of a table, and reducing each group to one row."""

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, gathering, manipulation
from shapegrad.ops.embedding import embedding
from shapegrad.ops.expectation import expect_shape
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules import embedding as rules


def _bag_of_each(offsets: Array, ids: Array) -> Array:
    sizes = np.diff(offsets, append=len(ids))
    if (sizes < 0).any() or sizes.sum() != len(ids):
        raise ValueError(f"embedding_bag: offsets must rise from 0 to at most the {len(ids)} indices, not {offsets}")
    return np.repeat(np.arange(len(offsets)), sizes)


_BAG_OF_EACH = Primitive("bag_of_each", rules.bag_of_each, _bag_of_each, may_raise=True)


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
) -> Tensor:
    """Return the "sum", "mean" or "max" of each bag of rows of a `(rows, width)` table, as `(bags, width)`.

    `input` is `(bags, count)`, or `(total,)` with `offsets` that say where each bag starts; `include_last_offset` says
    that they end with `total`. `per_sample_weights`, in the shape of `input`, scale the rows of a sum. An index equal
    to `padding_idx` counts for nothing, and an empty bag gives zeros. The last three options are `embedding`'s.
    """
    rules.require_bag_mode(mode)
    found = embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    if per_sample_weights is not None:
        if mode != "sum":
            raise ValueError(f"per_sample_weights need the mode 'sum', not {mode!r}")
        found = found * expect_shape(per_sample_weights, input.shape, "per_sample_weights")[..., None]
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
    return _reduced(found.flatten(0, -2), places.flatten(), bags + 1, mode)[:bags]


def _reduced(rows: Tensor, places: Tensor, bags: int, mode: str) -> Tensor:
    blank = creation.zeros((bags, rows.shape[1]), dtype=rows.dtype)
    if mode == "max":
        index = manipulation.broadcast_to(places[:, None], rows.shape)
        return gathering.scatter_reduce(blank, 0, index, rows, "amax", include_self=False)
    sums = gathering.index_add(blank, 0, places, rows)
    if mode == "sum":
        return sums
    counts = gathering.scatter_add(creation.zeros((bags,), dtype="int64"), 0, places, 1)
    return sums / counts.clip(1)[:, None]
