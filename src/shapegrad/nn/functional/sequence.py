"""The functions behind attention, embeddings, norms over the last axes, dropout and classification."""

from shapegrad.ops.attention import scaled_dot_product_attention
from shapegrad.ops.cross_entropy import cross_entropy
from shapegrad.ops.dropout import dropout, dropout1d, dropout2d
from shapegrad.ops.embedding import embedding
from shapegrad.ops.embedding_bag import embedding_bag
from shapegrad.ops.layer_norm import layer_norm, rms_norm
from shapegrad.ops.softmax import gumbel_softmax, log_softmax, softmax

__all__ = [
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "embedding",
    "embedding_bag",
    "gumbel_softmax",
    "layer_norm",
    "log_softmax",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]
