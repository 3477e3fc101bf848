"""The ways in which people write annotations."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

import jaxtyping as jt
from jaxtyping import Bool, Float, Float32, Int, Num

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

Vector: t.TypeAlias = Float[Tensor, "n"]
Matrix = Float[Tensor, "rows columns"]
Scalar = Float[Tensor, ""]
D = 4


class Renamed(nn.Module):
    """Each method has its own names, which need not be the constructor's."""

    def __init__(self, d: int, hidden: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(hidden, d)
        self.gain: Float[Tensor, "hidden"] = nn.Parameter(sg.ones(hidden))
        self.shift: Float[Tensor, "d"] = nn.Parameter(sg.ones(d))

    def encode(self, x: Float[Tensor, "b inputs"]) -> Float[Tensor, "b outputs"]:
        return self.up(x + self.shift) * self.gain

    def forward(self, x: Float[Tensor, " batch  in_dim "]) -> Float[Tensor, "batch out_dim"]:
        h: Float[Tensor, "batch width"] = self.encode(x)
        h = self.down(h)
        return h


class Einsums(nn.Module):
    w: Float[Tensor, "heads d_model d_head"]
    o: Float[Tensor, "heads d_head d_model"]

    def __init__(self, heads: int, d_model: int, d_head: int) -> None:
        super().__init__()
        self.w = nn.Parameter(sg.randn(heads, d_model, d_head))
        self.o = nn.Parameter(sg.randn(heads, d_head, d_model))

    def forward(self, x: jt.Float[sg.Tensor, "batch pos d_model"]) -> jt.Float[sg.Tensor, "batch pos d_model"]:
        q: Float[Tensor, "batch pos heads d_head"] = sg.einsum("bpm,hmd->bphd", x, self.w)
        scores: Float[Tensor, "batch heads query key"] = sg.einsum("bqhd,bkhd->bhqk", q, q)
        return sg.einsum("bhqk,bkhd,hdm->bqm", scores, q, self.o)


class Upsampled(nn.Module):
    def __init__(self, c: int, scale: int) -> None:
        super().__init__()
        self.scale, self.c = scale, c
        self.conv = nn.Conv2d(c, c * scale**2, 3, padding=1)
        self.down = nn.Conv2d(c, c, 3, stride=2, padding=1)
        self.even = nn.Conv2d(c, c, 4, stride=2, padding=1)

    def forward(self, x: Float[Tensor, "b {self.c} h w"]) -> Float[Tensor, "b {self.c} h*{self.scale} {self.scale}*w"]:
        return F.pixel_shuffle(self.conv(x), self.scale)

    def halve(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h//2 w/2"]:
        return self.down(x) + self.even(x)

    def doubled(self, x: Float[Tensor, "b c h w"], skip: Float[Tensor, "b c H W"]) -> Float[Tensor, "b c H W"]:
        return F.interpolate(x, scale_factor=2) + skip


class Logits(nn.Module):
    def __init__(self, d: int, classes: int = 10, features: int = 3) -> None:
        super().__init__()
        self.first, self.head = nn.Linear(features, d), nn.Linear(d, classes)

    def forward(self, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 10"]:
        return self.head(self.first(x))


class Bare(nn.Module):
    """It has no default to bear its annotations out."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(features, classes)

    def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 2"]:
        return self.head(x)


@dataclass
class Sizes:
    d_model: int
    d_head: int
    n_heads: int
    d_mlp: int


class Residual(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.qkv = nn.Linear(sizes.d_model, 3 * sizes.d_model)
        self.out = nn.Linear(sizes.n_heads * sizes.d_head, sizes.d_model)

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        b, n, _ = x.shape
        q, k, v = self.qkv(x).view(b, n, 3, self.sizes.n_heads, self.sizes.d_head).permute(2, 0, 3, 1, 4)
        return x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(b, n, -1))


def split_heads(x: Float[Tensor, "b t h*d"], h: int) -> Float[Tensor, "b {h} t d"]:
    return x.reshape(*x.shape[:2], h, -1).transpose(1, 2)


def merge_heads(x: Float[Tensor, "b h t d"]) -> Float[Tensor, "b t h*d"]:
    return x.transpose(1, 2).flatten(2)


def halves(x: Float[Tensor, "b 2*d"]) -> tuple[Float[Tensor, "b d"], Float[Tensor, "b d"]]:
    a, b = x.chunk(2, 1)
    return a, b


def round_trip(x: Float[Tensor, "b t c"], heads: int) -> Float[Tensor, "b t c"]:
    return merge_heads(split_heads(x, heads))


def dot(a: Vector, b: Vector) -> Scalar:
    return a @ b


def outer(a: Vector, b: Float[Tensor, "m"]) -> Matrix:
    return a[:, None] * b


def uses_aliases(a: Vector, b: Float[Tensor, "m"]) -> Scalar:
    return dot(a, a) + dot(b, b) + outer(b, a).sum()


def by_constant(x: Float[Tensor, "b D"]) -> Float[Tensor, "b D"]:
    return x @ sg.eye(D)


def given_size(x: Float[Tensor, "n d"], d: int) -> Float[Tensor, "n d"]:
    return x + sg.zeros(d)


def causal(length: int) -> Bool[Tensor, "length length"]:
    return sg.tril(sg.ones(length, length)).bool()


def labelled(x: Float32[Tensor, "batch=_ rgb=3 *pixels"]) -> Num[Tensor, "_ 3"]:
    return x.flatten(2).sum(-1)


def either(x: t.Union[Float[Tensor, "n"], Int[Tensor, "n 2"]], scale: float | Scalar = 1.0) -> Float[Tensor, "n"]:
    return (x if x.ndim == 1 else x.sum(1).float()) * scale


def floats_or_labels(p: Float[Tensor, "n c"], y: Int[Tensor, "n"] | Float[Tensor, "n c"]) -> Scalar:
    if y.dtype == sg.int64:
        y = F.one_hot(y, p.shape[1]).float()
    return (p * y).sum()


def paired(
    x: Float[Tensor, "b t d"], h: t.Optional[Float[Tensor, "b d"]] = None, keep: bool = False
) -> Float[Tensor, "b d"] | tuple[Float[Tensor, "b d"], Float[Tensor, "b t d"]]:
    h = x[:, 0] if h is None else h
    return (h, x) if keep else h


@t.overload
def squeezed(x: Float[Tensor, "n 1"]) -> Float[Tensor, "n"]: ...
@t.overload
def squeezed(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]: ...
def squeezed(x: Tensor) -> Tensor:
    return x.reshape(-1)


def anonymous(x: Float[Tensor, "_ _"], y: Float[Tensor, "_b _d"]) -> Float[Tensor, "..."]:
    return x @ y + x


def dots(x: Float[Tensor, "... d"], y: Float[Tensor, "... d"]) -> Float[Tensor, "..."]:
    return (x * y).sum(-1)


def stretched(x: Float[Tensor, "*#batch d"], y: Float[Tensor, "*#batch d"]) -> Float[Tensor, "*batch"]:
    return (x * y).sum(-1)


def widened(x: Float[Tensor, "#n d"], y: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    return x.expand(len(y), -1) if len(x) == 1 else x


def calls_with_ones(x: Float[Tensor, "n d"]) -> Float[Tensor, "n n"]:
    return stretched(x[:, None], x[None]) + widened(x[:1], x) @ x.T


if __name__ == "__main__":
    r = sg.randn
    Renamed(3, 5)(r(2, 3)), Einsums(2, 3, 4)(r(5, 6, 3))
    up = Upsampled(3, 2)
    up(r(2, 3, 4, 6)), up.halve(r(2, 3, 4, 6)), up.doubled(r(2, 3, 4, 6), r(2, 3, 8, 12))
    Logits(4)(r(2, 3)), Bare(4, 2)(r(3, 4)), Residual(Sizes(6, 3, 2, 9))(r(2, 5, 6))
    halves(r(2, 6)), round_trip(r(2, 3, 8), 4), uses_aliases(r(3), r(4)), by_constant(r(2, 4))
    given_size(r(2, 3), 3), causal(3), labelled(r(2, 3, 4, 5)), either(r(3)), floats_or_labels(r(2, 3), sg.arange(2))
    paired(r(2, 3, 4), keep=True), squeezed(r(3, 1)), anonymous(r(2, 3), r(3, 3)), dots(r(2, 3), r(3))
    calls_with_ones(r(3, 4))
