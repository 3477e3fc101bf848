"""Layers, and the `Module` class that models are built from."""

# ruff: noqa: F403, F405

import shapegrad._methods  # noqa: F401
from shapegrad.core import spelling as _spelling
from shapegrad.nn import functional, init, utils
from shapegrad.nn.activation import *
from shapegrad.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from shapegrad.nn.distance import CosineSimilarity, PairwiseDistance
from shapegrad.nn.dropout import Dropout, Dropout1d, Dropout2d
from shapegrad.nn.einops import EinMix, Rearrange, Reduce
from shapegrad.nn.layer_norm import LayerNorm, RMSNorm
from shapegrad.nn.linear import Bilinear, Linear
from shapegrad.nn.loss import *
from shapegrad.nn.module import Module
from shapegrad.nn.padding import *
from shapegrad.nn.parameter import Buffer, Parameter
from shapegrad.nn.quantization import quantize
from shapegrad.nn.reshaping import Flatten, Identity, Unflatten
from shapegrad.nn.sequence.adaptive_softmax import AdaptiveLogSoftmaxWithLoss
from shapegrad.nn.sequence.attention import MultiheadAttention
from shapegrad.nn.sequence.cells import GRUCell, LSTMCell, RNNCell
from shapegrad.nn.sequence.embedding import Embedding, EmbeddingBag
from shapegrad.nn.sequence.recurrent import GRU, LSTM, RNN
from shapegrad.nn.sequence.transformer import Transformer, TransformerDecoder, TransformerEncoder
from shapegrad.nn.sequence.transformer_layers import TransformerDecoderLayer, TransformerEncoderLayer
from shapegrad.nn.softmax import LogSoftmax, Softmax
from shapegrad.nn.stateless import functional_call
from shapegrad.nn.vision.convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from shapegrad.nn.vision.normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from shapegrad.nn.vision.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from shapegrad.nn.vision.resizing import (
    Fold,
    PixelShuffle,
    PixelUnshuffle,
    Unfold,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
)

# Spelled out, because mypy does not follow `__all__ += other.__all__`.
__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveLogSoftmaxWithLoss",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Bilinear",
    "Buffer",
    "CTCLoss",
    "CircularPad1d",
    "CircularPad2d",
    "ConstantPad1d",
    "ConstantPad2d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "CosineEmbeddingLoss",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "EinMix",
    "Embedding",
    "EmbeddingBag",
    "Flatten",
    "Fold",
    "GRUCell",
    "GaussianNLLLoss",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "KLDivLoss",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MarginRankingLoss",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "NLLLoss",
    "PReLU",
    "PairwiseDistance",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "PixelShuffle",
    "PixelUnshuffle",
    "RMSNorm",
    "RNNCell",
    "ReLU",
    "ReLU6",
    "Rearrange",
    "Reduce",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "TripletMarginLoss",
    "Unflatten",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "ZeroPad1d",
    "ZeroPad2d",
    "functional",
    "functional_call",
    "init",
    "quantize",
    "utils",
]

_spelling.add_hints(__name__)
