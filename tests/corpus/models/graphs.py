"""Graph networks: dense convolution, multi-head attention, and message passing over an edge list."""

from abc import ABC, abstractmethod

from jaxtyping import Bool, Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def normalize(adj: Float[Tensor, "n n"]) -> Float[Tensor, "n n"]:
    adj = adj + sg.eye(adj.shape[0])
    inv_sqrt = adj.sum(axis=1).rsqrt()
    return inv_sqrt[:, None] * adj * inv_sqrt[None, :]


class GCN(nn.Module):
    def __init__(self, nfeat: int, nhid: int, nclass: int) -> None:
        super().__init__()
        self.w1 = nn.Parameter(sg.empty(nfeat, nhid))
        self.w2 = nn.Parameter(sg.empty(nhid, nclass))
        self.bias = nn.Parameter(sg.zeros(nclass))
        for weight in (self.w1, self.w2):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Float[Tensor, "n f"], adj: Float[Tensor, "n n"]) -> Float[Tensor, "n classes"]:
        adj = normalize(adj)
        x = F.dropout(F.relu(adj @ (x @ self.w1)), 0.5, training=self.training)
        return adj @ x @ self.w2 + self.bias


class GAT(nn.Module):
    def __init__(self, in_features: int, out_features: int, heads: int, concat: bool = True) -> None:
        super().__init__()
        self.heads, self.out_features, self.concat = heads, out_features, concat
        self.linear = nn.Linear(in_features, heads * out_features, bias=False)
        self.a_src = nn.Parameter(sg.randn(heads, out_features))
        self.a_dst = nn.Parameter(sg.randn(heads, out_features))

    def forward(self, x: Float[Tensor, "n f"], adj: Bool[Tensor, "n n"]) -> Float[Tensor, "n out"]:
        n = x.shape[0]
        h = self.linear(x).view(n, self.heads, self.out_features)
        src, dst = (h * self.a_src).sum(-1), (h * self.a_dst).sum(-1)
        e = F.leaky_relu(src.unsqueeze(1) + dst.unsqueeze(0), 0.2)
        attention = F.softmax(e.masked_fill(~adj.unsqueeze(-1), -1e9), axis=1)
        out = sg.einsum("ijh,jhf->ihf", attention, h)
        if self.concat:
            return out.reshape(n, self.heads * self.out_features)
        return out.mean(axis=1)


class MessagePassing(nn.Module, ABC):
    @abstractmethod
    def message(self, source: Tensor, target: Tensor, edge: Tensor) -> Tensor: ...

    def update(self, x: Tensor, received: Tensor) -> Tensor:
        return received

    def forward(
        self, x: Float[Tensor, "nodes d"], edge_index: Int[Tensor, "2 edges"], edge_attr: Float[Tensor, "edges e"]
    ) -> Float[Tensor, "nodes out"]:
        row, col = edge_index
        messages = self.message(x[row], x[col], edge_attr)
        incidence = (col[None, :] == sg.arange(len(x))[:, None]).float()
        degree = incidence.sum(axis=1, keepdims=True).clamp(min=1)
        return self.update(x, incidence @ messages / degree)


class EdgeConv(MessagePassing):
    def __init__(self, node_dim: int, edge_dim: int, hidden: int) -> None:
        super().__init__()
        self.edge_mlp = nn.Sequential(nn.Linear(2 * node_dim + edge_dim, hidden), nn.SiLU())
        self.node_mlp = nn.Linear(node_dim + hidden, node_dim)

    def message(self, source: Tensor, target: Tensor, edge: Tensor) -> Tensor:
        return self.edge_mlp(sg.concat([source, target - source, edge], axis=-1))

    def update(self, x: Tensor, received: Tensor) -> Tensor:
        return x + self.node_mlp(sg.concat([x, super().update(x, received)], axis=1))


def semi_supervised_loss(
    model: GCN, x: Float[Tensor, "n f"], adj: Float[Tensor, "n n"], y: Int[Tensor, "n"], train: Bool[Tensor, "n"]
) -> tuple[Float[Tensor, ""], Float[Tensor, ""]]:
    logits = model(x, adj)
    loss = F.cross_entropy(logits[train], y[train])
    accuracy = (logits[~train].argmax(axis=1) == y[~train]).float().mean()
    return loss, accuracy


if __name__ == "__main__":
    features, links = sg.randn(7, 5), sg.rand(7, 7)
    known = sg.tensor([True, True, False, True, False, True, False])
    semi_supervised_loss(GCN(5, 11, 13), features, links, sg.randint(0, 13, (7,)), known)[0].backward()
    GAT(5, 11, 3)(features, links > 0.3)
    GAT(5, 11, 3, concat=False)(features, links > 0.3)
    EdgeConv(5, 3, 17)(features, sg.randint(0, 7, (2, 19)), sg.randn(19, 3))
