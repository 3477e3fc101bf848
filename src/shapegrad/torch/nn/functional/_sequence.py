"""Linear maps, distances, embeddings and attention."""

from typing import Any

from shapegrad.nn import functional as ours
from shapegrad.nn.sequence.attention import Attention
from shapegrad.ops.matmul import fused_matmul
from shapegrad.shapes.axes import require_rank
from shapegrad.torch._calls import retyped, unsupported
from shapegrad.torch._tensor import Tensor

__all__ = [
    "bilinear",
    "cosine_similarity",
    "embedding",
    "embedding_bag",
    "linear",
    "multi_head_attention_forward",
    "normalize",
    "one_hot",
    "pairwise_distance",
    "pdist",
    "scaled_dot_product_attention",
]

bilinear = retyped(ours.bilinear)
one_hot = retyped(ours.one_hot)
pdist = retyped(ours.pdist)
scaled_dot_product_attention = retyped(ours.scaled_dot_product_attention)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim > 2:
        require_rank(weight.ndim, (1, 2), "the weight of linear")
    return fused_matmul(input, weight, transpose_b=True, bias=bias)


def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    return ours.normalize(input, p, dim, eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    return ours.cosine_similarity(x1, x2, dim, eps)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return ours.pairwise_distance(x1, x2, p, eps, keepdim)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    return ours.embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    return ours.embedding_bag(
        input,
        weight,
        offsets,
        mode=mode,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding_idx,
        max_norm=max_norm,
        norm_type=norm_type,
        scale_grad_by_freq=scale_grad_by_freq,
        sparse=sparse,
    )


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Any,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Any = None,
    k_proj_weight: Any = None,
    v_proj_weight: Any = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Any]:
    if static_k is not None or static_v is not None:
        raise unsupported("multi_head_attention_forward with static_k or static_v")
    layer = Attention()
    layer.embed_dim, layer.num_heads, layer.head_dim = embed_dim_to_check, num_heads, embed_dim_to_check // num_heads
    layer.dropout, layer.training, layer.batch_first = dropout_p, training, False
    layer._joint, layer.in_proj_weight, layer.in_proj_bias = not use_separate_proj_weight, in_proj_weight, in_proj_bias
    layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight = q_proj_weight, k_proj_weight, v_proj_weight
    layer.bias_k, layer.bias_v, layer.add_zero_attn = bias_k, bias_v, add_zero_attn
    layer.out_proj = lambda x: ours.linear(x, out_proj_weight, out_proj_bias)
    return layer._attend(query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal)
