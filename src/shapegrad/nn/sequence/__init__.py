"""Layers for sequences: embeddings, norms, dropout, attention, transformers and recurrent layers."""

from shapegrad.nn.sequence.attention import MultiheadAttention
from shapegrad.nn.sequence.cells import GRUCell, LSTMCell, RNNCell
from shapegrad.nn.sequence.classification import CrossEntropyLoss, LogSoftmax, Softmax
from shapegrad.nn.sequence.dropout import Dropout, Dropout1d, Dropout2d
from shapegrad.nn.sequence.embedding import Embedding, EmbeddingBag
from shapegrad.nn.sequence.norms import LayerNorm, RMSNorm
from shapegrad.nn.sequence.recurrent import GRU, LSTM, RNN
from shapegrad.nn.sequence.transformer import Transformer, TransformerDecoder, TransformerEncoder
from shapegrad.nn.sequence.transformer_layers import TransformerDecoderLayer, TransformerEncoderLayer

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Embedding",
    "EmbeddingBag",
    "GRUCell",
    "LSTMCell",
    "LayerNorm",
    "LogSoftmax",
    "MultiheadAttention",
    "RMSNorm",
    "RNNCell",
    "Softmax",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]
