import math

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F
from speech import frontend
from speech.config import Dims, Mel


class PositionalEncoding(nn.Module):
    def __init__(self, d_model: int, max_len: int = 50) -> None:
        super().__init__()
        position = sg.arange(max_len).unsqueeze(1)
        div_term = sg.exp(sg.arange(0, d_model, 2) * (-math.log(10000.0) / d_model))
        pe = sg.zeros(max_len, d_model)
        pe[:, 0::2] = sg.sin(position * div_term)
        pe[:, 1::2] = sg.cos(position * div_term)
        self.register_buffer("pe", pe.unsqueeze(0))

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        return x + self.pe[:, : x.shape[1]]


class Attention(nn.Module):
    def __init__(self, state: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.linears = nn.ModuleList([nn.Linear(state, state) for _ in range(4)])

    def forward(
        self, x: Float[Tensor, "b t d"], memory: Float[Tensor, "b s d"] | None = None
    ) -> Float[Tensor, "b t d"]:
        source = x if memory is None else memory
        q, k, v = [
            linear(part).view(*part.shape[:2], self.heads, -1).transpose(1, 2)
            for linear, part in zip(self.linears, (x, source, source), strict=False)
        ]
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=memory is None)
        return self.linears[-1](mixed.permute(0, 2, 1, 3).flatten(2))


class Recogniser(nn.Module):
    def __init__(self, dims: Dims) -> None:
        super().__init__()
        self.dims = dims
        self.frontend = frontend.Frontend(dims.audio_state)
        self.positions = PositionalEncoding(dims.audio_state)
        layer = nn.TransformerEncoderLayer(dims.audio_state, dims.heads, dim_feedforward=19, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.tokens = nn.Embedding(dims.vocab, dims.text_state)
        self.learned = nn.Parameter(sg.zeros(dims.context, dims.text_state))
        self.own = Attention(dims.text_state, dims.heads)
        self.cross = Attention(dims.text_state, dims.heads)

    def forward(self, mel: Mel, text: Int[Tensor, "batch words"]) -> Float[Tensor, "batch words {self.dims.vocab}"]:
        memory = self.encoder(self.positions(self.frontend(mel)))
        x = self.tokens(text) + self.learned[: text.shape[-1]]
        x = x + self.own(x)
        x = x + self.cross(x, memory)
        return x @ self.tokens.weight.transpose(0, 1)


if __name__ == "__main__":
    Recogniser(Dims(42, 42, 3, 31, 17))(sg.randn(5, 23, 21), sg.randint(0, 31, (5, 7))).sum().backward()
