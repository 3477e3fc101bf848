# fmt: off
"""Correct idioms that rest on a requirement, each beside a mistake that looks like it."""

import shapegrad as sg
from jaxtyping import Bool, Float
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


class TwoWidths(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in zip([3, *widths], widths))
        self.head = nn.Linear(widths[-1] * 64, 10)
        self.wrong = nn.Linear(widths[-1] * 60, 10)

    def features(self, x):
        for conv in self.convs:
            x = conv(x)
        return x.flatten(1)

    def forward(self, x: Float[Tensor, "b 3 32 32"]) -> Float[Tensor, "b 10"]:
        return self.head(self.features(x))

    def at_no_length(self, x: Float[Tensor, "b 3 32 32"]) -> Float[Tensor, "b 10"]:
        return self.wrong(self.features(x))  # error: self.in_features


class Viewed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 5)
        self.head = nn.Linear(576, 10)

    def flat(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b 10"]:
        return self.head(x.view(-1, 576))

    def convolved(self, x: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b 10"]:
        return self.head(self.conv(x).view(-1, 576))

    def pooled(self, x: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b 10"]:
        return self.head(F.max_pool2d(self.conv(x), 2).view(-1, 576))

    def unpooled(self, x: Float[Tensor, "b 1 28 28"]) -> Float[Tensor, "b 10"]:
        return self.head(self.conv(x).view(-1, 576))  # error: axis 0 is 4*b


class Dilated(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int, padding: int) -> None:
        super().__init__()
        self.padding = padding
        self.conv = nn.Conv1d(width, width, kernel, padding=padding, dilation=dilation)

    def centred(self, x: Float[Tensor, "b c t"]) -> Float[Tensor, "b c t"]:
        return x + self.conv(x)

    def causal(self, x: Float[Tensor, "b c t"]) -> Float[Tensor, "b c t"]:
        return x + self.conv(x)[:, :, : -self.padding]


def odd_kernel(x: Float[Tensor, "b 1 t"], taps: Float[Tensor, "k"]) -> Float[Tensor, "b 1 t"]:
    return F.conv1d(x, taps[None, None], padding=len(taps) // 2)


def no_past(q: Float[Tensor, "t d"], past: Float[Tensor, "p d"] | None, mask: Bool[Tensor, "t s"]) -> Tensor:
    keys = q if past is None else sg.concat([past, q])
    return (q @ keys.T).masked_fill(mask, 0.0)


def loop_bounds(table: Float[Tensor, "most d"], x: Float[Tensor, "t d"], grid: Float[Tensor, "m n"]) -> None:
    for i in range(len(x)):
        x[i] + table[i]
    for j in range(grid.shape[1]):
        grid[j, j]
    for j in range(grid.shape[1]):
        grid[j]  # error: the loop runs to n


class Prefixed(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.token = nn.Parameter(sg.zeros(1, 1, width))

    def forward(self, x: Float[Tensor, "b t d"]) -> None:
        sg.concat([self.token.expand(len(x), -1, -1), x], axis=1)
        sg.concat([self.token, x], axis=1)  # error: concat


class Tied(nn.Module):
    def __init__(self, embedding: int, hidden: int, tie: bool = True) -> None:
        super().__init__()
        self.rnn = nn.GRU(embedding, hidden, batch_first=True)
        self.head = nn.Linear(hidden, 10)
        if tie:
            self.head.weight = nn.Embedding(10, embedding).weight

    def forward(self, x: Float[Tensor, "b t e"], state: Float[Tensor, "layers b h"] | None = None) -> Tensor:
        return self.head(self.rnn(x, state)[0])


class Skipping(nn.Module):
    def __init__(self, size: int, width: int, depth: int = 4, skip: int = 2) -> None:
        super().__init__()
        self.skip = skip
        self.layers = nn.ModuleList(nn.Linear(width + size * (i == skip + 1), width) for i in range(depth))

    def forward(self, h: Float[Tensor, "b w"], x: Float[Tensor, "b s"]) -> Float[Tensor, "b w"]:
        for i, layer in enumerate(self.layers):
            h = layer(h)
            if i == self.skip:
                h = sg.concat([h, x], axis=1)
        return h


class Towers(nn.Module):
    def __init__(self, image: int, text: int) -> None:
        super().__init__()
        self.image, self.text = nn.Linear(image, 8), nn.Linear(text, 8)

    def forward(self, x: Float[Tensor, "b i"], y: Float[Tensor, "b t"]) -> Tensor:
        return self.image(x) + self.text(y)

    def one_tower(self, x: Float[Tensor, "b i"], y: Float[Tensor, "b t"]) -> Tensor:
        return self.image(x) + self.image(y)  # error: use one name for both sizes


class OptionalWidths(nn.Module):
    def __init__(self, width: int, context: int | None = None, out: int | None = None) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, out or width), nn.Linear(context or width, out or width)

    def forward(self, x: Float[Tensor, "b d"], y: Float[Tensor, "b c"]) -> Float[Tensor, "b d"]:
        return self.first(x) + self.second(y)


class Packed(nn.Module):
    def __init__(self, queries: int, keys: int) -> None:
        super().__init__()
        self.sizes = [queries, keys, keys]
        self.right, self.wrong = nn.Linear(8, queries + 2 * keys), nn.Linear(8, 3 * queries)

    def forward(self, x: Float[Tensor, "b 8"]) -> None:
        self.right(x).split(self.sizes, axis=1)
        self.wrong(x).split(self.sizes, axis=1)  # error: split: sizes differ; 2*keys+queries against 3*queries


class AnyDepth(nn.Module):
    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(*[nn.Conv2d(width if i else 3, width, 3, 2, 1) for i in range(depth)])
        self.head, self.wrong = nn.Linear(16 * width, 10), nn.Linear(20 * width, 10)

    def forward(self, x: Float[Tensor, "b 3 32 32"]) -> Tensor:
        return self.head(self.convs(x).flatten(1))

    def at_no_depth(self, x: Float[Tensor, "b 3 32 32"]) -> Tensor:
        return self.wrong(self.convs(x).flatten(1))  # error: self.in_features


def one_channel_of_many(x: Float[Tensor, "*batch c"]) -> Float[Tensor, "*batch 3"]:  # proved: c >= 4
    return x[..., 3:4] * x[..., :3]


def last_channel_but_one(x: Float[Tensor, "b c"]) -> Float[Tensor, "b c"]:  # proved: c >= 2
    return x[:, -2:-1] * x


def one_step(x: Float[Tensor, "b t d"], i: int) -> Float[Tensor, "b t d"]:  # proved: t >= i+1
    return x - x[:, i : i + 1]


def a_pyramid(levels: list[Float[Tensor, "b c _ _"]]) -> Float[Tensor, "b c h w"]:  # unchecked: add
    x = levels[-1]
    for finer in reversed(levels[:-1]):
        x = finer + F.interpolate(x, scale_factor=2)
    return x


def off_the_diagonal(x: Float[Tensor, "n n"]) -> Float[Tensor, "n n-1"]:
    n = len(x)
    return x.flatten()[:-1].view(n - 1, n + 1)[:, 1:].reshape(n, n - 1)
