"""Multi-head attention."""

import math
from collections.abc import Callable

from jaxtyping import Float, Shaped

from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.functional.linear import linear
from shapegrad.nn.linear import Linear
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.attention import attention_weights, scaled_dot_product_attention
from shapegrad.ops.creation import zeros
from shapegrad.ops.dropout import dropout
from shapegrad.ops.elementwise import where
from shapegrad.ops.expectation import expect_shape
from shapegrad.ops.manipulation import broadcast_to, concat
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.rules.dropout import require_probability


class Attention:
    """What `MultiheadAttention` computes, from settings and weights that anything may supply."""

    embed_dim: int
    num_heads: int
    head_dim: int
    dropout: float
    training: bool
    batch_first: bool
    add_zero_attn: bool
    _joint: bool
    """Whether `in_proj_weight` holds all three projections."""
    in_proj_weight: Parameter
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    out_proj: Callable[[Tensor], Tensor]

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        require_rank(query.ndim, (2, 3), "the query")
        require_rank(key.ndim, (query.ndim,), "the key")
        require_rank(value.ndim, (query.ndim,), "the value")
        q, k, v = (self._split_heads(x) for x in self._project(query, key, value))
        batch, sources = q.shape[:-3], k.shape[-2]
        expect_shape(k, (*batch, self.num_heads, sources, self.head_dim), "the key's heads", self._layout(q))
        expect_shape(v, k.shape, "the value's heads")
        mask = self._mask(attn_mask, key_padding_mask, q, sources)
        if self.bias_k is not None and self.bias_v is not None:
            k, v, mask = _with_source(k, v, mask, self.bias_k, self.bias_v)
        if self.add_zero_attn:
            nothing = zeros((self.embed_dim,), dtype=k.dtype)
            k, v, mask = _with_source(k, v, mask, nothing, nothing)
        # Sources added above come last, yet every target sees them: there the given mask must do the work.
        causal = is_causal and (attn_mask is None or k.shape[-2] == sources)
        p = self.dropout if self.training else 0.0
        if not need_weights:
            return self._join_heads(scaled_dot_product_attention(q, k, v, mask, p, causal), query), None
        weights = dropout(attention_weights(q @ k.mT / math.sqrt(self.head_dim), mask, causal), p)
        return self._join_heads(weights @ v, query), weights.mean(-3) if average_attn_weights else weights

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        bias = self.in_proj_bias
        if self._joint and query is key and key is value:
            return list(linear(query, self.in_proj_weight, bias).chunk(3, -1))
        if self._joint:
            weights = list(self.in_proj_weight.chunk(3))
        else:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        biases = (None, None, None) if bias is None else bias.chunk(3)
        return [linear(x, weights[index], biases[index]) for index, x in enumerate((query, key, value))]

    def _split_heads(self, x: Tensor) -> Tensor:
        """Return a sequence as `(*batch, heads, length, head_dim)`."""
        x = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 4 and not self.batch_first:
            return x.permute(1, 2, 0, 3)
        return x.transpose(-3, -2)

    def _join_heads(self, x: Tensor, query: Tensor) -> Tensor:
        x = x.permute(2, 0, 1, 3) if x.ndim == 4 and not self.batch_first else x.transpose(-3, -2)
        return self.out_proj(x.reshape(query.shape))

    def _layout(self, q: Tensor) -> str:
        """Return a hint at the likeliest cause of a wrong size."""
        return (
            "without batch_first=True, sequences are (length, batch, width)"
            if q.ndim == 4 and not self.batch_first
            else ""
        )

    def _mask(self, pairs: Tensor | None, padding: Tensor | None, q: Tensor, sources: int) -> Tensor | None:
        """Return one additive mask that broadcasts to `(*batch, heads, targets, sources)`."""
        batch, targets, layout = q.shape[:-3], q.shape[-2], self._layout(q)
        if pairs is not None:
            if pairs.ndim == 3:
                expect_shape(pairs, (math.prod(batch) * self.num_heads, targets, sources), "attn_mask", layout)
                pairs = pairs.reshape(*batch, self.num_heads, targets, sources)
            else:
                expect_shape(pairs, (targets, sources), "attn_mask", layout)
            pairs = _additive(pairs, q)
        if padding is None:
            return pairs
        expect_shape(padding, (*batch, sources), "key_padding_mask", layout)
        padding = _additive(padding, q)[..., None, None, :]
        return padding if pairs is None else pairs + padding


class MultiheadAttention(Module, Attention):
    """Projects a query, a key and a value, attends in `num_heads` heads, and projects the joined heads.

    Sequences are `(length, batch, width)`, or `(batch, length, width)` with `batch_first`, or `(length, width)`.
    The query's width is `embed_dim`; the key's and the value's are `kdim` and `vdim`, which default to it.
    """

    _Linear = Linear
    out_proj: Linear

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads != 0:
            raise ShapeError(f"embed_dim {embed_dim} does not divide into {num_heads} heads")
        require_probability(dropout, "the dropout probability")
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first

        def parameter(*shape: int) -> Parameter:
            return Parameter(zeros(shape, dtype=dtype))

        self._joint = self.kdim == embed_dim and self.vdim == embed_dim
        if self._joint:
            self.in_proj_weight = parameter(3 * embed_dim, embed_dim)
        else:
            self.q_proj_weight = parameter(embed_dim, embed_dim)
            self.k_proj_weight = parameter(embed_dim, self.kdim)
            self.v_proj_weight = parameter(embed_dim, self.vdim)
        self.in_proj_bias = parameter(3 * embed_dim) if bias else None
        self.bias_k = parameter(1, 1, embed_dim) if add_bias_kv else None
        self.bias_v = parameter(1, 1, embed_dim) if add_bias_kv else None
        self.out_proj = self._Linear(embed_dim, embed_dim, bias=bias, dtype=dtype)
        self._initialize()

    def _initialize(self) -> None:
        if self._joint:
            init.xavier_uniform_(self.in_proj_weight)
        else:
            for weight in (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
                init.xavier_uniform_(weight)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)
        for extra in (self.bias_k, self.bias_v):
            if extra is not None:
                init.xavier_normal_(extra)

    def forward(
        self,
        query: Float[Tensor, "*targets {self.embed_dim}"],
        key: Float[Tensor, "... {self.kdim}"],
        value: Float[Tensor, "... {self.vdim}"],
        key_padding_mask: Shaped[Tensor, "..."] | None = None,
        need_weights: bool = True,
        attn_mask: Shaped[Tensor, "..."] | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Float[Tensor, "*targets {self.embed_dim}"], Float[Tensor, "..."] | None]:
        """Return the result, in the query's shape, and the attention weights if `need_weights`.

        The weights are `(batch, targets, sources)`, or `(batch, heads, targets, sources)` when not averaged. Without
        them the fused kernel runs, which is faster and takes less memory.

        `key_padding_mask` is `(batch, sources)`; `attn_mask` is `(targets, sources)` or
        `(batch * heads, targets, sources)`. A float mask is added to the scores. A bool mask is True where attention
        is *forbidden*, which is the reverse of `F.scaled_dot_product_attention`. `is_causal` needs no mask.
        """
        return self._attend(
            query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        )

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, dropout={self.dropout}, batch_first={self.batch_first}"


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.dtype.kind == "b":
        return where(mask, -math.inf, zeros((), dtype=like.dtype))
    if kind_of(mask.dtype) != "f":
        raise DTypeError(f"an attention mask must be bool or float, not {mask.dtype}")
    return mask


def _with_source(
    k: Tensor, v: Tensor, mask: Tensor | None, new_k: Tensor, new_v: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Append one source, the same throughout the batch, that nothing masks."""
    *batch, heads, _, size = k.shape
    k = concat([k, broadcast_to(new_k.reshape(heads, 1, size), (*batch, heads, 1, size))], axis=-2)
    v = concat([v, broadcast_to(new_v.reshape(heads, 1, size), (*batch, heads, 1, size))], axis=-2)
    if mask is not None:
        mask = concat([mask, zeros((*mask.shape[:-1], 1), dtype=mask.dtype)], axis=-1)
    return k, v, mask
