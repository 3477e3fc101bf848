"""A Llama-style decoder: rotary positions, grouped-query attention, SwiGLU and a key/value cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


@dataclass
class ModelArgs:
    dim: int = 4096
    n_layers: int = 32
    n_heads: int = 32
    n_kv_heads: int = 8
    vocab_size: int = 32000
    multiple_of: int = 256
    max_seq_len: int = 2048
    norm_eps: float = 1e-5

    @property
    def head_dim(self) -> int:
        return self.dim // self.n_heads


class RMSNorm(nn.Module):
    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(sg.ones(dim))

    def forward(self, x: Float[Tensor, "... dim"]) -> Float[Tensor, "... dim"]:
        return x * sg.rsqrt(x.pow(2).mean(-1, keepdims=True) + self.eps) * self.weight


def rope_tables(dim: int, end: int, theta: float = 10000.0) -> tuple[Tensor, Tensor]:
    freqs = 1.0 / (theta ** (sg.arange(0, dim, 2).float() / dim))
    angles = sg.arange(end).float()[:, None] * freqs[None, :]
    angles = sg.concat([angles, angles], axis=-1)
    return angles.cos(), angles.sin()


def rotate_half(x: Tensor) -> Tensor:
    x1 = x[..., : x.shape[-1] // 2]
    x2 = x[..., x.shape[-1] // 2 :]
    return sg.concat((-x2, x1), axis=-1)


def apply_rope(
    x: Float[Tensor, "batch heads seq d"], cos: Float[Tensor, "seq d"], sin: Float[Tensor, "seq d"]
) -> Float[Tensor, "batch heads seq d"]:
    return x * cos + rotate_half(x) * sin


def repeat_kv(x: Float[Tensor, "batch kv seq d"], n_rep: int) -> Float[Tensor, "batch kv*{n_rep} seq d"]:
    batch, kv, seq, d = x.shape
    if n_rep == 1:
        return x
    return x[:, :, None, :, :].expand(batch, kv, n_rep, seq, d).reshape(batch, kv * n_rep, seq, d)


class KVCache:
    def __init__(self) -> None:
        self.keys: Tensor | None = None
        self.values: Tensor | None = None

    @property
    def offset(self) -> int:
        return 0 if self.keys is None else self.keys.shape[2]

    def update(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys = sg.concat([self.keys, keys], axis=2)
            values = sg.concat([self.values, values], axis=2)
        self.keys, self.values = keys, values
        return keys, values


class Attention(nn.Module):
    def __init__(self, args: ModelArgs) -> None:
        super().__init__()
        self.n_heads = args.n_heads
        self.n_kv_heads = args.n_kv_heads
        self.n_rep = args.n_heads // args.n_kv_heads
        self.head_dim = args.head_dim
        self.wq = nn.Linear(args.dim, args.n_heads * self.head_dim, bias=False)
        self.wk = nn.Linear(args.dim, args.n_kv_heads * self.head_dim, bias=False)
        self.wv = nn.Linear(args.dim, args.n_kv_heads * self.head_dim, bias=False)
        self.wo = nn.Linear(args.n_heads * self.head_dim, args.dim, bias=False)

    def forward(
        self,
        x: Float[Tensor, "batch seq dim"],
        cos: Float[Tensor, "seq d"],
        sin: Float[Tensor, "seq d"],
        cache: KVCache | None = None,
    ) -> Float[Tensor, "batch seq dim"]:
        bsz, seqlen, _ = x.shape
        q = self.wq(x).view(bsz, seqlen, self.n_heads, self.head_dim).transpose(1, 2)
        k = self.wk(x).view(bsz, seqlen, self.n_kv_heads, self.head_dim).transpose(1, 2)
        v = self.wv(x).view(bsz, seqlen, self.n_kv_heads, self.head_dim).transpose(1, 2)
        q, k = apply_rope(q, cos, sin), apply_rope(k, cos, sin)
        if cache is not None:
            k, v = cache.update(k, v)
        k, v = repeat_kv(k, self.n_rep), repeat_kv(v, self.n_rep)
        scores = sg.matmul(q, k.transpose(2, 3)) / math.sqrt(self.head_dim)
        if seqlen > 1:
            total = k.shape[2]
            scores = scores + sg.triu(sg.full((seqlen, total), -math.inf), k=total - seqlen + 1)
        output = sg.matmul(F.softmax(scores, axis=-1), v)
        return self.wo(output.transpose(1, 2).contiguous().view(bsz, seqlen, -1))


class FeedForward(nn.Module):
    def __init__(self, dim: int, multiple_of: int) -> None:
        super().__init__()
        hidden_dim = int(2 * 4 * dim / 3)
        hidden_dim = multiple_of * ((hidden_dim + multiple_of - 1) // multiple_of)
        self.w1 = nn.Linear(dim, hidden_dim, bias=False)
        self.w2 = nn.Linear(hidden_dim, dim, bias=False)
        self.w3 = nn.Linear(dim, hidden_dim, bias=False)

    def forward(self, x: Float[Tensor, "batch seq dim"]) -> Float[Tensor, "batch seq dim"]:
        return self.w2(F.silu(self.w1(x)) * self.w3(x))


class Layer(nn.Module):
    def __init__(self, args: ModelArgs) -> None:
        super().__init__()
        self.attention = Attention(args)
        self.feed_forward = FeedForward(args.dim, args.multiple_of)
        self.attention_norm = RMSNorm(args.dim, args.norm_eps)
        self.ffn_norm = RMSNorm(args.dim, args.norm_eps)

    def forward(
        self, x: Float[Tensor, "batch seq dim"], rope: tuple[Tensor, Tensor], cache: KVCache | None
    ) -> Float[Tensor, "batch seq dim"]:
        h = x + self.attention(self.attention_norm(x), *rope, cache=cache)
        return h + self.feed_forward(self.ffn_norm(h))


class Llama(nn.Module):
    def __init__(self, args: ModelArgs) -> None:
        super().__init__()
        self.args = args
        self.tok_embeddings = nn.Embedding(args.vocab_size, args.dim)
        self.layers = nn.ModuleList(Layer(args) for _ in range(args.n_layers))
        self.norm = RMSNorm(args.dim, args.norm_eps)
        self.output = nn.Linear(args.dim, args.vocab_size, bias=False)
        self.output.weight = self.tok_embeddings.weight
        cos, sin = rope_tables(args.head_dim, args.max_seq_len)
        self.register_buffer("cos", cos, persistent=False)
        self.register_buffer("sin", sin, persistent=False)

    def forward(
        self, tokens: Int[Tensor, "batch seq"], caches: list[KVCache] | None = None
    ) -> Float[Tensor, "batch seq {self.args.vocab_size}"]:
        start = caches[0].offset if caches else 0
        stop = start + tokens.shape[1]
        h = self.tok_embeddings(tokens)
        for i, layer in enumerate(self.layers):
            h = layer(h, (self.cos[start:stop], self.sin[start:stop]), caches[i] if caches else None)
        return self.output(self.norm(h))

    @sg.no_grad()
    def generate(self, prompt: Int[Tensor, "batch seq"], steps: int) -> Int[Tensor, "batch total"]:
        caches = [KVCache() for _ in self.layers]
        tokens, fresh = prompt, prompt
        for _ in range(steps):
            logits = self(fresh, caches)[:, -1, :]
            fresh = sg.multinomial(F.softmax(logits, axis=-1), num_samples=1)
            tokens = sg.concat((tokens, fresh), axis=1)
        return tokens


if __name__ == "__main__":
    small = ModelArgs(dim=60, n_layers=2, n_heads=6, n_kv_heads=2, vocab_size=31, multiple_of=17, max_seq_len=19)
    llama = Llama(small)
    llama(sg.randint(0, 31, (5, 7))).sum().backward()
    llama.generate(sg.randint(0, 31, (5, 7)), 2)
