"""Trainable tables of vectors."""

from typing import Self

from jaxtyping import Float, Integer

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.creation import zeros
from shapegrad.ops.embedding import embedding
from shapegrad.ops.embedding_bag import embedding_bag
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules.embedding import require_bag_mode


class _Table(Module):
    sparse = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is out of range for {num_embeddings} rows")
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.sparse = sparse
        self.weight = Parameter(zeros((num_embeddings, embedding_dim), dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table anew from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with no_grad():
                self.weight[self.padding_idx] = 0

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}{', sparse=True' if self.sparse else ''}"


class Embedding(_Table):
    """Maps integer indices of any shape to `(*shape, embedding_dim)` rows of `weight`.

    `weight` is `(num_embeddings, embedding_dim)`. Row `padding_idx` starts as zeros and gets no gradient. With
    `sparse`, the gradient holds only the rows that were looked up, for `optim.SparseAdam`, `SGD` or `Adagrad`.
    """

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, *, sparse: bool = False
    ) -> Self:
        """Return a layer whose table is `embeddings`, of shape `(rows, width)`. With `freeze` it is not trained."""
        require_rank(embeddings.ndim, (2,), "the table")
        # No table is drawn only to be dropped, unless a subclass may need its width.
        layer = cls(embeddings.shape[0], 0 if cls is Embedding else embeddings.shape[1], padding_idx)
        layer.embedding_dim, layer.sparse = embeddings.shape[1], sparse
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def forward(self, input: Integer[Tensor, "*shape"]) -> Float[Tensor, "*shape width"]:
        return embedding(input, self.weight, self.padding_idx, sparse=self.sparse)


class EmbeddingBag(_Table):
    """`F.embedding_bag` with a table like `Embedding`'s. Returns one row for each bag, `(bags, embedding_dim)`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sparse: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=sparse, dtype=dtype)
        require_bag_mode(mode)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: Integer[Tensor, "*shape"],
        offsets: Integer[Tensor, "_"] | None = None,
        per_sample_weights: Float[Tensor, "*shape"] | None = None,
    ) -> Float[Tensor, "bags width"]:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
            sparse=self.sparse,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
