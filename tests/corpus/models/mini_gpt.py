"""A character model as a lecture builds it: module-level sizes, one class per head, a sliced mask."""

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

block_size = 13
n_embd = 21
n_head = 3
n_layer = 2
vocab_size = 29
dropout = 0.1


class Head(nn.Module):
    tril: Tensor

    def __init__(self, head_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(n_embd, head_size, bias=False)
        self.query = nn.Linear(n_embd, head_size, bias=False)
        self.value = nn.Linear(n_embd, head_size, bias=False)
        self.register_buffer("tril", sg.tril(sg.ones(block_size, block_size)))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T hs"]:
        _, T, _ = x.shape
        k = self.key(x)
        q = self.query(x)
        wei: Tensor = q @ k.transpose(-2, -1) * k.shape[-1] ** -0.5
        wei = wei.masked_fill(self.tril[:T, :T] == 0, float("-inf"))
        wei = self.dropout(F.softmax(wei, axis=-1))
        return wei @ self.value(x)


class MultiHead(nn.Module):
    def __init__(self, num_heads: int, head_size: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList([Head(head_size) for _ in range(num_heads)])
        self.proj = nn.Linear(head_size * num_heads, n_embd)

    def forward(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        out = sg.concat([h(x) for h in self.heads], axis=-1)
        return self.proj(out)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sa = MultiHead(n_head, n_embd // n_head)
        self.ffwd = nn.Sequential(nn.Linear(n_embd, 4 * n_embd), nn.ReLU(), nn.Linear(4 * n_embd, n_embd))
        self.ln1 = nn.LayerNorm(n_embd)
        self.ln2 = nn.LayerNorm(n_embd)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.sa(self.ln1(x))
        x = x + self.ffwd(self.ln2(x))
        return x


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transformer = nn.ModuleDict(
            dict(
                wte=nn.Embedding(vocab_size, n_embd),
                wpe=nn.Embedding(block_size, n_embd),
                ln_f=nn.LayerNorm(n_embd),
            )
        )
        self.blocks = nn.Sequential(*(Block() for _ in range(n_layer)))
        self.lm_head = nn.Linear(n_embd, vocab_size)

    def forward(
        self, idx: Int[Tensor, "B T"], targets: Int[Tensor, "B T"] | None = None
    ) -> tuple[Float[Tensor, "B T 29"], Float[Tensor, ""] | None]:
        B, T = idx.shape
        assert T <= block_size, f"cannot forward a sequence of length {T}"
        x = self.transformer["wte"](idx) + self.transformer["wpe"](sg.arange(T))
        logits = self.lm_head(self.transformer["ln_f"](self.blocks(x)))
        if targets is None:
            return logits, None
        return logits, F.cross_entropy(logits.view(B * T, -1), targets.view(B * T))

    def generate(self, idx: Int[Tensor, "B T"], max_new_tokens: int, top_k: int = 4) -> Int[Tensor, "B _"]:
        for _ in range(max_new_tokens):
            idx_cond = idx if idx.shape[1] <= block_size else idx[:, -block_size:]
            logits, _loss = self(idx_cond)
            logits = logits[:, -1, :]
            v, _where = sg.topk(logits, min(top_k, logits.shape[-1]))
            logits = logits.masked_fill(logits < v[:, [-1]], -float("inf"))
            idx = sg.concat((idx, sg.multinomial(F.softmax(logits, axis=-1), 1)), axis=1)
        return idx


def get_batch(data: Int[Tensor, "n"], batch_size: int) -> tuple[Int[Tensor, "{batch_size} 13"], Tensor]:
    ix = sg.randint(0, len(data) - block_size, (batch_size,))
    x = sg.stack([data[int(i) : int(i) + block_size] for i in ix])
    y = sg.stack([data[int(i) + 1 : int(i) + block_size + 1] for i in ix])
    return x, y


if __name__ == "__main__":
    model = LanguageModel()
    xb, yb = get_batch(sg.randint(0, vocab_size, (101,)), 5)
    model(xb, yb)
    model.generate(xb[:, :11], 4)
