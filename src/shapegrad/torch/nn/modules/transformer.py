"""`torch.nn.modules.transformer`."""

import copy
from collections.abc import Callable
from typing import Any

from shapegrad import nn as ours
from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn.sequence import transformer_layers
from shapegrad.ops.elementwise import where
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn.modules.activation import MultiheadAttention
from shapegrad.torch.nn.modules.container import ModuleList
from shapegrad.torch.nn.modules.dropout import Dropout
from shapegrad.torch.nn.modules.linear import Linear
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


_Activation = str | Callable[[Any], Any]


class TransformerEncoderLayer(ours.TransformerEncoderLayer, Layer):
    _Attention, _Dropout, _LayerNorm, _Linear = MultiheadAttention, Dropout, LayerNorm, Linear

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        options = (dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
        super().__init__(d_model, nhead, *options, dtype=exact(dtype))


class TransformerDecoderLayer(ours.TransformerDecoderLayer, Layer):
    _Attention, _Dropout, _LayerNorm, _Linear = MultiheadAttention, Dropout, LayerNorm, Linear

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        options = (dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
        super().__init__(d_model, nhead, *options, dtype=exact(dtype))


class TransformerEncoder(ours.TransformerEncoder, Layer):
    _ModuleList = ModuleList

    def _finish(self, x: Any, mask: Any, padding: Any) -> Tensor:
        """In inference PyTorch skips padding that is all at the ends, and leaves zeros there."""
        if padding is not None and mask is None and x.ndim == 3 and not x.requires_grad and self._would_nest():
            padded = padding != 0
            x = where((padded & (padded[:, 1:] >= padded[:, :-1]).all())[..., None], 0, x)
        return super()._finish(x, mask, padding)

    def _would_nest(self) -> bool:
        layer = self.layers[0]
        if not self.enable_nested_tensor or not isinstance(layer, TransformerEncoderLayer) or layer.training:
            return False
        attention, activation = layer.self_attn, getattr(layer.activation, "__name__", type(layer.activation).__name__)
        is_usual = attention.batch_first and attention.in_proj_bias is not None and attention.num_heads % 2 == 0
        return is_usual and not layer.norm_first and activation.lower() in ("relu", "gelu")


class TransformerDecoder(ours.TransformerDecoder, Layer):
    _ModuleList = ModuleList


class Transformer(ours.Transformer, Layer):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: _Activation = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        Layer.__init__(self)
        self.d_model = d_model
        self.nhead = nhead
        self.batch_first = batch_first
        options = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias)
        norms = [LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype) for _ in range(2)]
        if custom_encoder is None:
            encoder_layer = TransformerEncoderLayer(*options, device, dtype)
            custom_encoder = TransformerEncoder(encoder_layer, num_encoder_layers, norms[0])
        if custom_decoder is None:
            decoder_layer = TransformerDecoderLayer(*options, device, dtype)
            custom_decoder = TransformerDecoder(decoder_layer, num_decoder_layers, norms[1])
        self.encoder = custom_encoder
        self.decoder = custom_decoder
        self._reset_parameters()

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Device = None, dtype: DTypeLike | None = None) -> Tensor:
        require_cpu(device)
        return adopt(ours.Transformer.generate_square_subsequent_mask(sz, dtype=exact(dtype)))


def _get_clones(module: Any, N: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(N)])


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    return transformer_layers.activation_function(activation)


publish(__name__)
