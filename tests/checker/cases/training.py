# fmt: off
"""Layers and models that are passed in, and the batches that they are fed."""

import random
from collections.abc import Iterable, Iterator, Sequence

import shapegrad as sg
from jaxtyping import Float, Int
from shapegrad import Tensor, nn


class Adapter(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Parameter(sg.randn(rank, base.in_features))
        self.up = nn.Parameter(sg.zeros(base.out_features, rank))

    def forward(self, x: Float[Tensor, "*b i"]) -> Float[Tensor, "*b o"]:
        return self.base(x) + x @ self.down.T @ self.up.T

    def merged(self) -> Float[Tensor, "o i"]:
        return self.base.weight + self.up @ self.down

    def merged_backwards(self) -> Float[Tensor, "o i"]:
        return self.base.weight + self.down @ self.up  # error: base.in_features


class BuiltToFit(nn.Module):
    def __init__(self, table: nn.Embedding, mix: nn.Linear, width: int) -> None:
        super().__init__()
        self.table, self.mix, self.norm = table, mix, nn.LayerNorm(width)

    def forward(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b t d"]:
        x = self.table(ids)  # is (b, t, table.embedding_dim)
        return self.norm(x + self.mix(x))


class SomeSizesRead(nn.Module):
    def __init__(self, table: nn.Embedding, head: nn.Linear) -> None:
        super().__init__()
        self.layers = nn.Sequential(table, nn.LayerNorm(table.embedding_dim), nn.LayerNorm(head.in_features), head)

    def forward(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b t v"]:
        return self.layers(ids)


def one_output(layer: nn.Linear, x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
    return layer(x).squeeze()


def a_bias_may_be_absent(layer: nn.Linear, x: Float[Tensor, "b i"]) -> Tensor:
    if layer.bias is None:
        return x @ x  # error: inner sizes differ
    return layer(x)


class Critic(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int] = (64, 64)) -> None:
        super().__init__()
        sizes = [inputs, *hidden, 1]
        self.net = nn.Sequential(*[nn.Linear(sizes[i], sizes[i + 1]) for i in range(len(sizes) - 1)])

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)


def any_depth(critic: Critic, x: Float[Tensor, "n o"], returns: Float[Tensor, "n"]) -> Tensor:
    return critic(x) - returns  # error: [shape-broadcast]


class Pyramid(nn.Module):
    def __init__(self, hidden: list[int]) -> None:
        super().__init__()
        self.net = nn.Sequential(*[nn.Conv2d(i, o, 2, stride=2) for i, o in zip([3, *hidden], hidden)])

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)


def one_level(model: Pyramid, x: Float[Tensor, "b 3 32 32"]) -> Float[Tensor, "b c 16 16"]:
    return model(x)


def five_levels(model: Pyramid, x: Float[Tensor, "b 3 64 64"]) -> Float[Tensor, "b c 2 2"]:
    return model(x)


def batches(x: Float[Tensor, "n d"], y: Float[Tensor, "n"], size: int) -> None:
    order = sg.randperm(len(x))
    for start in range(0, len(x), size):
        picked = order[start : start + size]
        x[picked].sum(1) - y[picked]
        x[picked] @ x.T @ y
        y[start : start + size] = x[start : start + size, 0]


def a_batch_against_all(x: Float[Tensor, "n d"], y: Float[Tensor, "n"], count: int) -> None:
    order = sg.randperm(len(x))
    for start in range(0, len(x), count):
        x[order[start : start + count]].sum(1) - y  # error: one is only a part of the other


def a_fixed_batch_against_all(x: Float[Tensor, "n d"], y: Float[Tensor, "n"]) -> None:
    for start in range(0, len(x), 32):
        x[start : start + 32].sum(1) - y  # error: one is only a part of the other


def pieces_against_all(x: Float[Tensor, "n d"], y: Float[Tensor, "n"], batch_size: int) -> None:
    for picked in sg.randperm(len(x)).split(batch_size):
        x[picked].sum(1) - y[picked]
        x[picked].sum(1) - y  # error: one is only a part of the other


def a_cap_is_no_batch(x: Float[Tensor, "n d"], longest: int, batch_size: int) -> Tensor:
    return x[:longest] + x + sg.zeros(batch_size, 1)[: len(x)]


def loaded(layer: nn.Linear, data: Iterable[tuple[Float[Tensor, "b d"], Int[Tensor, "b"]]]) -> None:
    for x, y in data:
        layer(x).argmax(1) == y
        layer(x).argmax(0) == y  # error: is a transpose missing?


def joined_batches(data: list[Float[Tensor, "b d"]], y: Float[Tensor, "n"]) -> Tensor:
    out, start = sg.zeros_like(y), 0
    for x in data:
        out[start : start + len(x)] = x.sum(1)
        start += len(x)
    return sg.concat(data).sum(1) - y


def chained_weights(x: Float[Tensor, "n d"], weights: list[Float[Tensor, "i o"]]) -> Tensor:
    for w in weights:
        x = x @ w
    return x


def chained_matrices(v: Float[Tensor, "d"], matrices: list[Float[Tensor, "n m"]]) -> Tensor:
    for matrix in matrices:
        v = v @ matrix
    return v


def two_lists(vectors: list[Float[Tensor, "n"]], matrices: list[Float[Tensor, "m k"]]) -> list[Tensor]:
    return [matrix @ vector for vector, matrix in zip(vectors, matrices)]


def neighbours(weights: list[Float[Tensor, "i o"]]) -> list[Tensor]:
    x = sg.ones(1, len(weights[0]))
    for w in [each * 2 for each in weights]:
        x = x @ w
    return [first @ second for first, second in zip(weights, weights[1:])]


def layers(x: Float[Tensor, "n d"], parameters: list[tuple[Float[Tensor, "i o"], Float[Tensor, "o"]]]) -> Tensor:
    for w, bias in parameters:
        x = x @ w + bias
    for w, bias in parameters:
        x = x @ w.T + bias  # error: fails when i=2, o=3
    return x


def yielded(x: Float[Tensor, "n d"], y: Int[Tensor, "n"], k: int) -> Iterator[tuple[Float[Tensor, "n d"], Int[Tensor, "n"]]]:
    for start in range(0, len(x), k):
        yield x[start : start + k], y[start : start + k]
        yield x[start : start + k], y  # error: the item[1] has shape (n,)


def our_batches(layer: nn.Linear, x: Float[Tensor, "n d"], y: Int[Tensor, "n"]) -> None:
    for inputs, labels in sg.data.Batches(x, y, batch_size=4):
        layer(inputs).argmax(1) == labels
        layer(inputs).argmax(0) == labels  # error: sizes differ
        layer(inputs).argmax(1) == y  # error: sizes differ


def teacher_forcing(scores: Float[Tensor, "b v"], truth: Int[Tensor, "b"], ratio: float) -> Int[Tensor, "b"]:
    forced = random.random() < ratio
    return truth if forced else scores.argmax(0)  # error: expected (b,)


def dropped_rows(x: Float[Tensor, "3 d"], rate: float) -> Float[Tensor, "k d"]:
    return sg.stack([row for row in x if random.random() > rate])


def gathered(q: Float[Tensor, "n a"], actions: Int[Tensor, "n"], target: Float[Tensor, "n"]) -> Tensor:
    chosen = q.gather(1, actions.unsqueeze(1))
    chosen - q
    chosen - target[:, None]
    return chosen - target  # error: [shape-broadcast]


class Codebook(nn.Module):
    def __init__(self, codes: int, width: int, batch_tokens: int) -> None:
        super().__init__()
        self.book = nn.Parameter(sg.randn(codes, width))
        self.last = sg.zeros(batch_tokens, width)
        self.attention = nn.MultiheadAttention(width, 1, batch_first=True)

    def norms(self, x: Float[Tensor, "b t d"]) -> Tensor:  # proved: b*t == codes
        return x.flatten(0, 1).sum(1) + self.book.sum(1)

    def change(self, x: Float[Tensor, "b t d"]) -> Tensor:
        return x.flatten(0, 1) - self.last

    def pooled(self, x: Float[Tensor, "b t d"]) -> Tensor:
        return self.attention(self.book[None], x, x)[0]  # error: b=


class Grouped(nn.Module):
    def __init__(self, width: int, heads: int, groups: int | None = None) -> None:
        super().__init__()
        self.groups = heads if groups is None else groups
        self.keys = nn.Linear(width, 8 * heads)

    def forward(self, x: Float[Tensor, "b d"]) -> Tensor:
        return self.keys(x).reshape(len(x), self.groups, 8)  # error: reshape


class Crossed(nn.Module):
    def __init__(self, width: int, context_width: int | None = None, out: int | None = None) -> None:
        super().__init__()
        self.keys = nn.Linear(context_width or width, width)
        self.last = nn.Linear(width, out or width)

    def forward(self, x: Float[Tensor, "b d"], context: Float[Tensor, "b c"] | None = None) -> Float[Tensor, "b d"]:
        return self.last(x + self.keys(x if context is None else context))


class Narrow(nn.Module):
    expansion = 1

    def __init__(self, width: int) -> None:
        super().__init__()
        self.last = nn.Linear(width, width * self.expansion)

    def features(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b e"]:
        return self.last(self.features(x))  # error: expected


class Wide(Narrow):
    expansion = 4


class Turned(Narrow):
    def features(self, x: Tensor) -> Tensor:
        return x[None]


class Stage(nn.Module):
    def __init__(self, block: type[Narrow | Wide]) -> None:
        super().__init__()
        self.block = block(8)
        self.right, self.wrong = nn.Linear(8 * block.expansion, 2), nn.Linear(8, 2)

    def forward(self, x: Float[Tensor, "b 8"]) -> Float[Tensor, "b 2"]:
        return self.right(self.block(x))

    def forgetting_the_expansion(self, x: Float[Tensor, "b 8"]) -> Float[Tensor, "b 2"]:
        return self.wrong(self.block(x))  # error: (b, 32)


class AnyPadding(nn.Module):
    def __init__(self, width, stride, padding=None):
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3, stride, padding=1 if padding is None else padding)

    def forward(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b c i j"]:
        return self.conv(x)


def second_order(x: Float[Tensor, "b 3"]) -> Float[Tensor, ""]:  # proved
    model = nn.Linear(3, 1)
    optimizer = sg.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    return optimizer.step(closure)


def without_drawing(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 5"]:  # proved
    return nn.utils.skip_init(nn.Linear, 3, out_features=5)(x)
