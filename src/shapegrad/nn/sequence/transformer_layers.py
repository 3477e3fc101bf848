"""One layer of a transformer's encoder, and one of its decoder."""

from collections.abc import Callable

from jaxtyping import Float

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn.dropout import Dropout
from shapegrad.nn.functional.activation import gelu, relu
from shapegrad.nn.layer_norm import LayerNorm
from shapegrad.nn.linear import Linear
from shapegrad.nn.module import Module
from shapegrad.nn.sequence.attention import MultiheadAttention

Activation = str | Callable[[Tensor], Tensor]


def activation_function(activation: Activation) -> Callable[[Tensor], Tensor]:
    if not isinstance(activation, str):
        return activation
    if activation not in ("relu", "gelu"):
        raise ValueError(f"activation must be 'relu', 'gelu' or a function, not {activation!r}")
    return relu if activation == "relu" else gelu


def _attend(
    layer: MultiheadAttention, x: Tensor, source: Tensor, mask: Tensor | None, padding: Tensor | None, causal: bool
) -> Tensor:
    return layer(x, source, source, key_padding_mask=padding, need_weights=False, attn_mask=mask, is_causal=causal)[0]


class _Layer(Module):
    """The blocks are methods with PyTorch's names, since ported subclasses call and override them."""

    _Attention, _Dropout, _LayerNorm, _Linear = MultiheadAttention, Dropout, LayerNorm, Linear
    self_attn: MultiheadAttention
    linear1: Linear
    linear2: Linear
    dropout: Dropout
    dropout1: Dropout
    activation: Callable[[Tensor], Tensor]

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _perceptron(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a two-layer perceptron, each with a residual connection and a layer norm.

    The norms come after the sums, or with `norm_first` before each branch. Sequences and masks are laid out as for
    `MultiheadAttention`, and the result has the shape of `src`.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.norm_first = norm_first
        self.self_attn = self._Attention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype)
        self.linear1 = self._Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = self._Dropout(dropout)
        self.linear2 = self._Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = self._LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = self._LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1 = self._Dropout(dropout)
        self.dropout2 = self._Dropout(dropout)
        self.activation = activation_function(activation)

    def forward(
        self,
        src: Float[Tensor, "*sources {self.d_model}"],
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Float[Tensor, "*sources {self.d_model}"]:
        def attend(x: Tensor) -> Tensor:
            return self._sa_block(x, src_mask, src_key_padding_mask, is_causal=is_causal)

        x = src
        for norm, branch in ((self.norm1, attend), (self.norm2, self._ff_block)):
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout2(self._perceptron(x))


class TransformerDecoderLayer(_Layer):
    """As `TransformerEncoderLayer`, with attention to the encoder's `memory` in between. Keeps the shape of `tgt`."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.norm_first = norm_first
        self.self_attn = self._Attention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype)
        self.multihead_attn = self._Attention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype)
        self.linear1 = self._Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = self._Dropout(dropout)
        self.linear2 = self._Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = self._LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = self._LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm3 = self._LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1 = self._Dropout(dropout)
        self.dropout2 = self._Dropout(dropout)
        self.dropout3 = self._Dropout(dropout)
        self.activation = activation_function(activation)

    def forward(
        self,
        tgt: Float[Tensor, "*targets {self.d_model}"],
        memory: Float[Tensor, "... {self.d_model}"],
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Float[Tensor, "*targets {self.d_model}"]:
        def attend(x: Tensor) -> Tensor:
            return self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal)

        def recall(x: Tensor) -> Tensor:
            return self._mha_block(x, memory, memory_mask, memory_key_padding_mask, memory_is_causal)

        x = tgt
        for norm, branch in ((self.norm1, attend), (self.norm2, recall), (self.norm3, self._ff_block)):
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout3(self._perceptron(x))
