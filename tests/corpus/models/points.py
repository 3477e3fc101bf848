"""Point clouds and capsules: shared one-wide convolutions, nearest neighbours, and routing by agreement."""

from collections import OrderedDict

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


class TNet(nn.Module):
    def __init__(self, k: int):
        super(TNet, self).__init__()
        self.k = k
        self.conv = nn.Sequential(OrderedDict([("conv", nn.Conv1d(k, 17, 1)), ("norm", nn.BatchNorm1d(17))]))
        self.fc = nn.Linear(17, k * k)

    def forward(self, x: Float[Tensor, "b {self.k} n"]) -> Float[Tensor, "b {self.k} {self.k}"]:
        pooled = F.relu(self.conv(x)).max(axis=2)
        return self.fc(pooled).view(-1, self.k, self.k) + sg.eye(self.k)


def neighbours(x: Float[Tensor, "b n c"], k: int) -> Int[Tensor, "b n {k}"]:
    norms = (x**2).sum(axis=2, keepdims=True)
    closeness = 2 * x @ x.transpose(2, 1) - norms - norms.transpose(2, 1)
    return sg.topk(closeness, k, axis=-1)[1]


def edge_features(x: Float[Tensor, "b n c"], k: int) -> Float[Tensor, "b 2*c n {k}"]:
    near = x[sg.arange(x.shape[0]).view(-1, 1, 1), neighbours(x, k)]
    center = x.unsqueeze(2).expand(-1, -1, k, -1)
    return sg.concat((near - center, center), axis=3).permute(0, 3, 1, 2)


class Segmenter(nn.Module):
    def __init__(self, parts: int, k: int = 4):
        super(Segmenter, self).__init__()
        self.parts = parts
        self.k = k
        self.align = TNet(3)
        self.edge = nn.Conv2d(6, 19, kernel_size=1)
        for i, (cin, cout) in enumerate([(19, 23), (23, 29)]):
            setattr(self, f"conv{i}", nn.Conv1d(cin, cout, 1))
        self.head = nn.Conv1d(19 + 29, parts, 1)

    def forward(self, points: Float[Tensor, "b n 3"]) -> Float[Tensor, "b n {self.parts}"]:
        points = sg.bmm(points, self.align(points.transpose(1, 2)))
        x = local = self.edge(edge_features(points, self.k)).max(axis=-1)
        for i in range(2):
            x = F.relu(getattr(self, f"conv{i}")(x))
        summary = sg.repeat(x.max(axis=2, keepdims=True), points.shape[1], axis=2)
        return self.head(sg.concat([local, summary], axis=1)).transpose(2, 1)


def squash(s: Tensor, axis: int = -1) -> Tensor:
    energy = (s**2).sum(axis=axis, keepdims=True)
    return energy / (1 + energy) * s / sg.sqrt(energy + 1e-8)


class Capsules(nn.Module):
    def __init__(self, in_caps: int, in_dim: int, out_caps: int, out_dim: int, rounds: int = 3):
        super().__init__()
        self.rounds = rounds
        self.W = nn.Parameter(0.01 * sg.randn(1, out_caps, in_caps, out_dim, in_dim))

    def forward(self, u: Float[Tensor, "b in_caps in_dim"]) -> Float[Tensor, "b out_caps out_dim"]:
        votes = (self.W @ u[:, None, :, :, None]).squeeze(-1)
        logits = sg.zeros(*votes.shape[:3])
        for i in range(self.rounds):
            v = squash((logits.softmax(1).unsqueeze(-1) * votes).sum(axis=2))
            if i < self.rounds - 1:
                logits = logits + (votes * v.unsqueeze(2)).sum(axis=-1)
        return v


if __name__ == "__main__":
    Segmenter(7)(sg.randn(5, 13, 3)).sum().backward()
    Capsules(7, 11, 13, 17)(sg.randn(5, 7, 11))
