"""Layers that compare vectors."""

from jaxtyping import Float

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.distance import cosine_similarity, pairwise_distance
from shapegrad.nn.module import Module


class CosineSimilarity(Module):
    """The cosine of the angle between the vectors along `axis`."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.axis = axis
        self.eps = eps

    def forward(self, x1: Float[Tensor, "..."], x2: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        return cosine_similarity(x1, x2, self.axis, self.eps)


class PairwiseDistance(Module):
    """The `p`-norm of the difference, along the last axis."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False) -> None:
        super().__init__()
        self.p = p
        self.eps = eps
        self.keepdims = keepdims

    def forward(self, x1: Float[Tensor, "..."], x2: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdims)
