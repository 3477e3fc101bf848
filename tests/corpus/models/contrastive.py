"""Two towers with a contrastive loss, a low-rank adapter, and a factorisation machine over named fields."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Pooling(enum.Enum):
    MEAN = "mean"
    FIRST = "first"
    MAX = "max"


def pool(x: Float[Tensor, "b t d"], keep: Bool[Tensor, "b t"], how: Pooling) -> Float[Tensor, "b d"]:
    match how:
        case Pooling.MEAN:
            weights = keep.unsqueeze(-1).float()
            return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        case Pooling.FIRST:
            return x[:, 0]
        case _:
            return x.masked_fill(~keep[..., None], -1e9).max(axis=1)


class LoRALinear(nn.Linear):
    def __init__(self, in_features: int, out_features: int, rank: int, alpha: float = 1.0) -> None:
        super().__init__(in_features, out_features)
        self.lora_a = nn.Parameter(sg.randn(rank, in_features))
        self.lora_b = nn.Parameter(sg.zeros(out_features, rank))
        self.scaling = alpha / rank

    def merged(self) -> Float[Tensor, "{self.out_features} {self.in_features}"]:
        return self.weight + self.lora_b @ self.lora_a * self.scaling

    def forward(self, x: Float[Tensor, "*batch i"]) -> Float[Tensor, "*batch o"]:
        return super().forward(x) + F.linear(x @ self.lora_a.T, self.lora_b) * self.scaling


class TwoTowers(nn.Module):
    def __init__(self, vocab: int, width: int, heads: int, image_features: int, joint: int, how: Pooling) -> None:
        super().__init__()
        self.how = how
        self.tokens = nn.Embedding(vocab, width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.text_projection = nn.Parameter(sg.randn(width, joint))
        self.image_projection = LoRALinear(image_features, joint, rank=2)
        self.logit_scale = nn.Parameter(sg.tensor(2.66))

    def encode_text(self, text: Int[Tensor, "m t"]) -> Float[Tensor, "m joint"]:
        x = self.tokens(text)
        attended, _ = self.attention(x, x, x, key_padding_mask=text == 0, need_weights=False)
        return pool(x + attended, text != 0, self.how) @ self.text_projection

    def forward(self, images: Float[Tensor, "n f"], text: Int[Tensor, "m t"]) -> Float[Tensor, "n m"]:
        left = F.normalize(self.image_projection(images), axis=-1)
        right = self.encode_text(text)
        right = right / sg.linalg.vector_norm(right, axis=1, keepdims=True)
        return self.logit_scale.exp() * left @ right.t()


def clip_loss(model: TwoTowers, images: Float[Tensor, "b f"], text: Int[Tensor, "b t"]) -> Float[Tensor, ""]:
    logits = model(images, text)
    labels = sg.arange(len(logits))
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


def nt_xent(z1: Float[Tensor, "b d"], z2: Float[Tensor, "b d"]) -> Float[Tensor, ""]:
    b = z1.shape[0]
    z = sg.concat([z1, z2])
    similarity = F.cosine_similarity(z.unsqueeze(1), z.unsqueeze(0), axis=2)
    similarity = similarity.masked_fill(sg.eye(2 * b, dtype=sg.bool), -1e9)
    return F.cross_entropy(similarity, sg.concat([sg.arange(b, 2 * b), sg.arange(b)]))


class DeepFM(nn.Module):
    def __init__(self, users: int, items: int, dense: int, dim: int) -> None:
        super().__init__()
        sizes = {"user": users, "item": items}
        self.tables = nn.ModuleDict({name: nn.Embedding(size, dim) for name, size in sizes.items()})
        self.deep = nn.Sequential(nn.Linear(len(sizes) * dim + dense, 16), nn.BatchNorm1d(16), nn.Linear(16, 1))

    def forward(
        self, user: Int[Tensor, "b"], item: Int[Tensor, "b"], dense: Float[Tensor, "b k"]
    ) -> Float[Tensor, "b"]:
        ids = {"user": user, "item": item}
        fields = sg.stack([table(ids[name]) for name, table in self.tables.items()], axis=1)
        pairs = 0.5 * (fields.sum(axis=1) ** 2 - (fields**2).sum(axis=1)).sum(axis=1)
        return pairs + self.deep(sg.concat([fields.flatten(1), dense], axis=1)).squeeze(-1)


if __name__ == "__main__":
    for pooling in Pooling:
        towers = TwoTowers(29, 33, 3, 13, 17, pooling)
        clip_loss(towers, sg.randn(5, 13), sg.randint(1, 29, (5, 7))).backward()
    towers(sg.randn(5, 13), sg.randint(1, 29, (19, 7)))
    towers.image_projection.merged()
    nt_xent(sg.randn(5, 7), sg.randn(5, 7))
    DeepFM(11, 13, 3, 7)(sg.randint(0, 11, (5,)), sg.randint(0, 13, (5,)), sg.randn(5, 3))
