"""Lengths and angles of vectors."""

from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import clip
from shapegrad.ops.manipulation import broadcast_arrays
from shapegrad.ops.statistics import cdist, vector_norm
from shapegrad.shapes.axes import require_rank


def normalize(input: Tensor, p: float = 2.0, axis: int = 1, eps: float = 1e-12) -> Tensor:
    """Return `input` divided by its `p`-norm along `axis`, or by `eps` where that is larger."""
    return input / clip(vector_norm(input, p, axis, keepdims=True), eps)


def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between the vectors along `axis`, in the broadcast shape without that axis."""
    x1, x2 = broadcast_arrays(x1, x2)
    return (normalize(x1, 2.0, axis, eps) * normalize(x2, 2.0, axis, eps)).sum(axis)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False) -> Tensor:
    """Return the `p`-norm of `x1 - x2 + eps` along the last axis: `(*batch, d)` gives `(*batch,)`."""
    return vector_norm(x1 - x2 + eps, p, -1, keepdims)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """Return the `p`-norm of the difference of each pair of rows: `(n, d)` gives `(n * (n - 1) // 2,)`."""
    require_rank(input.ndim, (2,), "the input of pdist")
    rows = arange(input.shape[0])
    return cdist(input, input, p)[rows[:, None] < rows]
