"""The functions behind attention, embeddings, norms over the last axes, dropout and classification."""

from shapegrad.ops.attention import scaled_dot_product_attention
from shapegrad.ops.cross_entropy import cross_entropy
from shapegrad.ops.dropout import dropout, dropout2d
from shapegrad.ops.embedding import embedding
from shapegrad.ops.layer_norm import layer_norm, rms_norm
from shapegrad.ops.softmax import log_softmax, softmax

__all__ = [
    "cross_entropy",
    "dropout",
    "dropout2d",
    "embedding",
    "layer_norm",
    "log_softmax",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]
