"""Layers whose constructor arguments depend on one another in ways that only their authors know."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


class Regressor(nn.Module):
    def __init__(self, features: int, outputs: int = 1) -> None:
        super().__init__()
        self.head = nn.Linear(features, outputs)

    def forward(self, x: Float[Tensor, "b f"]) -> Float[Tensor, "b"]:
        return self.head(x).squeeze(-1)


class DefaultKernel(nn.Module):
    def __init__(self, channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, stride, padding=1, dilation=dilation)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        return x + self.conv(x)


class SamePadding(nn.Module):
    def __init__(self, channels: int, kernel: int, dilation: int, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(
            channels, channels, kernel, padding=(kernel * dilation - dilation) // 2, dilation=dilation, groups=groups
        )
        self.other = nn.Conv1d(channels, channels, kernel, padding=int((kernel - 1) / 2))

    def forward(self, x: Float[Tensor, "b c t"]) -> Float[Tensor, "b c t"]:
        return x + self.other(self.conv(x))


class Causal(nn.Module):
    def __init__(self, n_in: int, n_out: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.pad = (kernel - 1) * dilation
        self.conv = nn.Conv1d(n_in, n_out, kernel, padding=self.pad, dilation=dilation)
        self.down = nn.Conv1d(n_in, n_out, 1) if n_in != n_out else None

    def forward(self, x: Float[Tensor, "b i t"]) -> Float[Tensor, "b o t"]:
        out = self.conv(x)[:, :, : -self.pad]
        return F.relu(out + (x if self.down is None else self.down(x)))


class Inverted(nn.Module):
    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        super().__init__()
        assert stride in [1, 2]
        hidden = round(inp * expand_ratio)
        self.residual = stride == 1 and inp == oup
        layers: list[nn.Module] = []
        if expand_ratio != 1:
            layers += [nn.Conv2d(inp, hidden, 1), nn.ReLU6()]
        layers += [nn.Conv2d(hidden, hidden, 3, stride, 1, groups=hidden), nn.Conv2d(hidden, oup, 1)]
        self.conv = nn.Sequential(*layers)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b o h2 w2"]:
        return x + self.conv(x) if self.residual else self.conv(x)


class FlaggedResidual(nn.Module):
    def __init__(self, d_in: int, d_out: int, residual: bool = False) -> None:
        super().__init__()
        self.linear, self.residual = nn.Linear(d_in, d_out), residual

    def forward(self, x: Float[Tensor, "b i"]) -> Float[Tensor, "b o"]:
        y = self.linear(x)
        if self.residual:
            y = y + x
        return y


class GivenShortcut(nn.Module):
    expansion = 4

    def __init__(self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inplanes, planes * self.expansion, 3, stride, 1)
        self.downsample = downsample

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c2 h2 w2"]:
        out = self.conv(x)
        out += x if self.downsample is None else self.downsample(x)
        return out


class ProbedWidth(nn.Module):
    def __init__(self, shape: tuple[int, int, int], actions: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(shape[0], 4, 4, 2), nn.ReLU(), nn.Conv2d(4, 6, 3), nn.Flatten())
        with sg.no_grad():
            width = self.body(sg.zeros(1, *shape)).shape[1]
        self.head = nn.Linear(width, actions)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b a"]:
        return self.head(self.body(x / 255.0))


class ComputedWidth(nn.Module):
    def __init__(self, image_size: int = 28, channels: Sequence[int] = (4, 8), classes: int = 10) -> None:
        super().__init__()
        blocks, previous = [], 1
        for c in channels:
            blocks += [nn.Conv2d(previous, c, 3, padding=1), nn.MaxPool2d(2)]
            previous, image_size = c, image_size // 2
        self.features = nn.Sequential(*blocks)
        self.fc = nn.Linear(previous * image_size**2, classes)

    def forward(self, x: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b classes"]:
        return self.fc(self.features(x).flatten(1))


class Pyramid(nn.Module):
    def __init__(self, base: int, depth: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([nn.Linear(base * 2**i, base * 2 ** (i + 1)) for i in range(depth)])
        self.head = nn.Linear(base * 2**depth, 1)

    def forward(self, x: Float[Tensor, "b base"]) -> Float[Tensor, "b 1"]:
        for layer in self.down:
            x = layer(x)
        return self.head(x)


class Dense(nn.Module):
    def __init__(self, width: int, growth: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width + i * growth, growth) for i in range(layers))
        self.out = nn.Linear(width + layers * growth, width)

    def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        features = [x]
        for layer in self.layers:
            features.append(layer(sg.concat(features, axis=1)))
        return self.out(sg.concat(features, axis=1))


class FirstAndLast(nn.Module):
    def __init__(self, d_in: int, hidden: int, d_out: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.layers = nn.ModuleList(
            nn.Linear(d_in if i == 0 else hidden, d_out if i == depth - 1 else hidden) for i in range(depth)
        )

    def forward(self, x: Float[Tensor, "b i"]) -> Float[Tensor, "b o"]:
        for i, layer in enumerate(self.layers):
            x = F.relu(layer(x)) if i < self.depth - 1 else layer(x)
        return x


class Zipped(nn.Module):
    def __init__(self, d_in: int, hidden: int, d_out: int, depth: int) -> None:
        super().__init__()
        h = [hidden] * (depth - 1)
        self.layers = nn.ModuleList(nn.Linear(n, k) for n, k in zip([d_in, *h], [*h, d_out]))

    def forward(self, x: Float[Tensor, "b i"]) -> Float[Tensor, "b o"]:
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
        return self.layers[-1](x)


class Skips(nn.Module):
    def __init__(self, d_in: int, width: int, depth: int = 8, skips: tuple[int, ...] = (4,)) -> None:
        super().__init__()
        self.skips = skips
        self.layers = nn.ModuleList(
            [nn.Linear(d_in, width)]
            + [nn.Linear(width + d_in if i in skips else width, width) for i in range(depth - 1)]
        )
        self.out = nn.Linear(width, 4)

    def forward(self, x: Float[Tensor, "n i"]) -> Float[Tensor, "n 4"]:
        h = x
        for i, layer in enumerate(self.layers):
            h = F.relu(layer(h))
            if i in self.skips:
                h = sg.concat([x, h], axis=-1)
        return self.out(h)


class Pooling(Enum):
    MEAN = 1
    BOTH = 2


class Pooled(nn.Module):
    def __init__(self, d: int, pooling: Pooling = Pooling.MEAN, mode: Literal["add", "cat"] = "add") -> None:
        super().__init__()
        self.pooling, self.mode = pooling, mode
        width = d * (2 if pooling is Pooling.BOTH else 1)
        self.head = nn.Linear({"add": width, "cat": 2 * width}[mode], 3)

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b 3"]:
        if self.pooling is Pooling.BOTH:
            y = sg.concat([x.mean(axis=1), x.max(axis=1)], axis=-1)
        else:
            y = x.mean(axis=1)
        return self.head(y + y if self.mode == "add" else sg.concat([y, y], axis=1))


class Directions(nn.Module):
    def __init__(self, vocab: int, d: int, hidden: int, layers: int = 2, bidirectional: bool = True) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, d, padding_idx=0)
        self.rnn = nn.LSTM(d, hidden, layers, batch_first=True, bidirectional=bidirectional)
        self.fc = nn.Linear(hidden * (1 + int(bidirectional)), 2)

    def forward(self, tokens: Int[Tensor, "b t"]) -> Float[Tensor, "b 2"]:
        _, (h, _) = self.rnn(self.embed(tokens))
        return self.fc(sg.concat((h[-2], h[-1]), axis=1) if self.rnn.bidirectional else h[-1])


class TextConvolution(nn.Module):
    def __init__(self, d: int, filters: int, sizes: list[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(1, filters, (k, d)) for k in sizes])
        self.fc = nn.Linear(len(sizes) * filters, 2)

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b 2"]:
        maps = [F.relu(conv(x.unsqueeze(1))).squeeze(3) for conv in self.convs]
        return self.fc(sg.concat([F.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], axis=1))


@dataclass
class Config:
    width: int = 16
    heads: int = 4
    kv_heads: int | None = None
    head_size: int = 4
    hidden: int = -1
    embedding: int = 0
    tied: bool = True
    vocab: int = 11
    stages: list[int] = field(default_factory=lambda: [1, 2])

    def __post_init__(self) -> None:
        self.kv_heads = self.kv_heads or self.heads
        if self.hidden < 0:
            self.hidden = 8 * math.ceil(self.width * 8 / 3 / 8)


class Factorised(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        size = cfg.embedding or cfg.width
        self.embed = nn.Embedding(cfg.vocab, size)
        self.up = nn.Linear(size, cfg.width) if size != cfg.width else nn.Identity()
        self.mlp = nn.Sequential(OrderedDict(a=nn.Linear(cfg.width, cfg.hidden), b=nn.Linear(cfg.hidden, size)))
        self.head = None if cfg.tied else nn.Linear(size, cfg.vocab)

    def forward(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b t v"]:
        x = self.mlp(self.up(self.embed(ids)))
        return x @ self.embed.weight.T if self.head is None else self.head(x)


class Gated(nn.Module):
    def __init__(self, d: int, act: str = "glu", norm: Callable[[int], nn.Module] = nn.LayerNorm) -> None:
        super().__init__()
        self.gated = act.endswith("glu")
        self.norm = norm(d)
        self.up, self.down = nn.Linear(d, 8 * d if self.gated else 4 * d), nn.Linear(4 * d, d)

    def forward(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        h = self.up(self.norm(x))
        if self.gated:
            a, b = h.chunk(2, -1)
            h = a * F.silu(b)
        return self.down(h)


class Squeeze(nn.Module):
    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Sequential(
            nn.Linear(channels, max(channels // reduction, 4)), nn.Linear(max(4, channels // reduction), channels)
        )

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        b, c, _, _ = x.shape
        return x * self.fc(self.pool(x).view(b, c)).view(b, c, 1, 1).expand_as(x)


class Patches(nn.Module):
    def __init__(self, image_size: int, patch_size: int, num_patches: int, channels: int, dim: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(channels, dim, patch_size, patch_size)
        self.position = nn.Parameter(sg.zeros(1, num_patches + 1, dim))
        self.other = nn.Parameter(sg.zeros((image_size // patch_size) ** 2 + 1, dim))
        self.token = nn.Parameter(sg.zeros(1, 1, dim))

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b n d"]:
        x = self.proj(x).flatten(2).transpose(1, 2)
        return sg.concat([self.token.expand(len(x), -1, -1), x], axis=1) + self.position + self.other


class Shared(nn.Module):
    def __init__(self, channels: int, per_channel: bool = True, slopes: int = 1) -> None:
        super().__init__()
        self.gain = nn.Parameter(sg.ones(channels if per_channel else 1))
        self.slope = nn.Parameter(sg.ones(slopes))

    def forward(self, x: Float[Tensor, "b c"]) -> Float[Tensor, "b c"]:
        return x * self.gain * self.slope


class Generator(nn.Module):
    def __init__(self, z: int = 8, width: int = 4, channels: int = 3) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.ConvTranspose2d(z, 2 * width, 4, 1, 0), nn.ConvTranspose2d(2 * width, channels, 4, 2, 1)
        )
        self.judge = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1), nn.Conv2d(width, 1, 4, 1, 0))

    def forward(self, noise: Float[Tensor, "b z"]) -> Float[Tensor, "b c 8 8"]:
        return self.main(noise[:, :, None, None])

    def score(self, image: Float[Tensor, "b c h w"]) -> Float[Tensor, "b"]:
        return self.judge(image).view(-1)


class Autoencoder(nn.Module):
    def __init__(self, input_dim: int = 784, latent: int = 4) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(input_dim, latent), nn.Linear(latent, input_dim)

    def forward(self, x: Float[Tensor, "b 1 28 28"]) -> Float[Tensor, "b 1 28 28"]:
        return self.decode(self.encode(x.flatten(1))).view(-1, 1, 28, 28)


class Coupling(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.half_dim = dim // 2
        self.net = nn.Sequential(nn.Linear(self.half_dim, hidden), nn.Linear(hidden, 2 * (dim - self.half_dim)))

    def forward(self, x: Float[Tensor, "b d"]) -> tuple[Float[Tensor, "b d"], Float[Tensor, "b"]]:
        a, b = x[:, : self.half_dim], x[:, self.half_dim :]
        s, t = self.net(a).chunk(2, 1)
        return sg.concat([a, b * s.exp() + t], axis=1), s.sum(axis=1)


class Inception(nn.Module):
    def __init__(self, c_in: int, c_out: int, a: int, b: int) -> None:
        super().__init__()
        self.paths = nn.ModuleDict(
            {
                "a": nn.Conv2d(c_in, a, 1),
                "b": nn.Conv2d(c_in, b, 3, padding="same"),
                "c": nn.Conv2d(c_in, c_out - a - b, 5, padding=2),
            }
        )
        self.quarters = nn.ModuleList(nn.Conv2d(c_out, c_out // 4, 1) for _ in range(4))
        self.norm = nn.BatchNorm2d(c_out)

    def forward(self, x: Float[Tensor, "b i h w"]) -> Float[Tensor, "b o h w"]:
        x = sg.concat([path(x) for path in self.paths.values()], axis=1)
        return self.norm(sg.concat([each(x) for each in self.quarters], axis=1))


if __name__ == "__main__":
    r = sg.randn
    Regressor(5)(r(3, 5))
    DefaultKernel(4)(r(2, 4, 5, 6))
    SamePadding(4, 3, 2)(r(2, 4, 9))
    Causal(3, 4, 2, 2)(r(2, 3, 9))
    Inverted(4, 4, 1, 1)(r(2, 4, 5, 6)), Inverted(4, 6, 2, 1.5)(r(2, 4, 5, 6))
    FlaggedResidual(3, 3, True)(r(2, 3))
    GivenShortcut(8, 2)(r(2, 8, 5, 6))
    ProbedWidth((3, 12, 14), 5)(r(2, 3, 12, 14))
    ComputedWidth()(r(2, 1, 28, 28))
    Pyramid(3, 2)(r(2, 3))
    Dense(3, 4, 5)(r(2, 3))
    FirstAndLast(3, 4, 5, 3)(r(2, 3)), Zipped(3, 4, 5, 1)(r(2, 3))
    Skips(3, 5)(r(2, 3))
    Pooled(4, Pooling.BOTH, "cat")(r(2, 3, 4))
    Directions(9, 3, 4)(sg.zeros(2, 5, dtype=sg.int64))
    TextConvolution(5, 3, [2, 3])(r(2, 7, 5))
    Factorised(Config(embedding=6))(sg.zeros(2, 5, dtype=sg.int64))
    Gated(4)(r(4))
    Squeeze(8)(r(2, 8, 3, 5))
    Patches(8, 4, 4, 3, 6)(r(2, 3, 8, 8))
    Shared(3)(r(2, 3))
    Generator().score(Generator()(r(2, 8)))
    Autoencoder()(r(2, 1, 28, 28))
    Coupling(5, 3)(r(2, 5))
    Inception(3, 8, 2, 3)(r(2, 3, 5, 6))
