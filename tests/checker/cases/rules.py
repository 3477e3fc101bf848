# fmt: off
"""Errors, requirements and facts."""

from dataclasses import dataclass

import shapegrad as sg
from jaxtyping import Bool, Float, Int
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def different_names(x: Float[Tensor, "m"], y: Float[Tensor, "n"]) -> Tensor:
    return x + y  # error: fails when m=2, n=3 (+0) | use one name for both sizes, or assert


def no_name_is_one(x: Float[Tensor, "b n"]) -> Tensor:
    return x.squeeze(0)  # error: squeeze


def asserted(x: Float[Tensor, "m"], y: Float[Tensor, "n"]) -> Tensor:
    assert len(x) == len(y)
    return x + y


def raised(x: Float[Tensor, "m k"], y: Float[Tensor, "n j"]) -> Tensor:
    if x.shape != y.shape:
        raise ValueError("shapes differ")
    return x + y


def branched(x: Float[Tensor, "m"], y: Float[Tensor, "n"]) -> Tensor:
    if x.shape[0] == y.shape[0]:
        return x + y
    return x - y  # error: sizes differ


def a_name_for_a_formula(tokens: Float[Tensor, "b n"], grid: Float[Tensor, "h w"]) -> Tensor:
    return tokens + grid.reshape(-1)


def breaks_an_assertion(x: Float[Tensor, "3"]) -> None:
    asserted(x, x[1:])  # error: `len(x) == len(y)` is false


@dataclass
class Config:
    width: int
    context: int
    heads: int
    head_size: int


@dataclass
class Tied:
    width: int
    embedding: int

    def __post_init__(self) -> None:
        assert self.width == self.embedding


class Fields(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.cfg = cfg
        self.first = nn.Linear(cfg.width, cfg.width)
        self.norm = nn.LayerNorm(cfg.context)
        self.register_buffer("mask", sg.ones(cfg.context, cfg.context))

    def meets_a_name(self, x: Float[Tensor, "b t c"]) -> Float[Tensor, "b t c"]:
        return self.first(x)

    def two_fields(self, x: Float[Tensor, "b c"]) -> Tensor:
        return self.norm(self.first(x))  # error: cfg.width against cfg.context

    def missing_transpose(self, x: Float[Tensor, "b t c"]) -> Tensor:
        return self.first(self.first(x).transpose(1, 2))  # error: is a transpose missing?

    def product_of_others(self, x: Float[Tensor, "b c"]) -> Tensor:
        return self.first(x).reshape(-1, self.cfg.heads, self.cfg.head_size).flatten(1) + x

    def bounded(self, x: Float[Tensor, "t t"]) -> Float[Tensor, "t t"]:
        return x + self.mask[: len(x), : len(x)]


def breaks_requirements() -> None:
    fields = Fields(Config(8, 6, 2, 4))
    fields.meets_a_name(sg.ones(1, 2, 8))
    fields.meets_a_name(sg.ones(1, 2, 9))  # error: Linear.forward: x has shape (1, 2, 9), expected (1, 2, 8)
    fields.bounded(sg.ones(6, 6))
    fields.bounded(sg.ones(7, 7))  # error: sizes differ


class UsesTied(nn.Module):
    def __init__(self, cfg: Tied) -> None:
        super().__init__()
        self.table, self.out = nn.Embedding(10, cfg.embedding), nn.Linear(cfg.width, 2)

    def forward(self, ids: Int[Tensor, "b"]) -> Float[Tensor, "b 2"]:
        return self.out(self.table(ids))


def breaks_post_init() -> None:
    Tied(4, 5)  # error: `self.width == self.embedding` is false


class Heads(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.project = heads, nn.Linear(width, width)

    def forward(self, x: Float[Tensor, "b c"]) -> Float[Tensor, "b {self.heads} d"]:
        return self.project(x).reshape(len(x), self.heads, x.shape[1] // self.heads)


def checked_where_it_is_built() -> tuple[Heads, Heads]:
    good = Heads(12, 4)
    return good, Heads(10, 4)  # error: element counts


def image_is_as_large_as_the_kernel(x: Float[Tensor, "b 3 h w"]) -> Tensor:
    return F.conv2d(x, sg.ones(2, 3, 5, 5))  # is (b, 2, h-4, w-4)


def image_is_too_small() -> None:
    image_is_as_large_as_the_kernel(sg.ones(1, 3, 4, 9))  # error: conv


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, project: bool) -> None:
        super().__init__()
        self.body = nn.Linear(inputs, outputs)
        self.shortcut = nn.Linear(inputs, outputs) if project else nn.Identity()

    def forward(self, x: Float[Tensor, "b i"]) -> Float[Tensor, "b o"]:
        return self.body(x) + self.shortcut(x)


def selects_a_path(x: Float[Tensor, "b 4"]) -> None:
    Residual(4, 4, project=False)(x)
    Residual(4, 6, project=True)(x)
    Residual(4, 6, project=False)(x)  # error: 6 against 4


class Scoped(nn.Module):
    def __init__(self, d: int, k: int) -> None:
        super().__init__()
        self.d, self.layer = d, nn.Linear(k, 3)

    def same_name(self, x: Float[Tensor, "d"]) -> Float[Tensor, "3"]:
        return self.layer(x)  # error: [shape-name]

    def other_name(self, x: Float[Tensor, "e"]) -> Float[Tensor, "3"]:  # proved: e == k
        return self.layer(x)

    def said_outright(self, x: Float[Tensor, "{self.d}"]) -> Float[Tensor, "3"]:
        return self.layer(x)  # error: axis 0 is d, but self.in_features is k


def masks(x: Float[Tensor, "n d"], y: Float[Tensor, "n"], a: Bool[Tensor, "n"], b: Bool[Tensor, "n"]) -> None:
    same = x[a] * y[a][:, None]  # is (count, d)
    x[a] + x[b]
    y[a] + y  # error: count against n


def a_mask_may_pick_a_named_number(x: Float[Tensor, "n d"], keep: Bool[Tensor, "n"], new: Float[Tensor, "k d"]) -> None:
    x[keep] = new


def column(w: Float[Tensor, "d 1"], x: Float[Tensor, "n d"], y: Float[Tensor, "n"]) -> None:
    x @ w - y  # error: [shape-broadcast]
    nn.Linear(x.shape[1], 1)(x) - y  # error: [shape-broadcast]
    x @ sg.randn(x.shape[1], 1) - y  # error: [shape-broadcast]
    y[:, None] - y
    y.unsqueeze(1) - y
    y.reshape(-1, 1) - y
    x.sum(axis=1, keepdims=True) - y


def reorder(x: Float[Tensor, "b h t d"]) -> None:
    b, h, t, d = x.shape
    x.reshape(b, t, h * d)  # error: [shape-reorder]
    x.reshape(b, h, d, t)  # error: [shape-reorder]
    x.transpose(1, 2).reshape(b, t, h * d)
    x.reshape(b * h, t, d).reshape(b, h, t * d)


def scalars(x: Float[Tensor, "n"]) -> None:
    x.backward()  # error: the tensor is no scalar
    x.item()  # error: the tensor is no scalar
    x.backward(x)
    x.sum().backward()
    if x > 0:  # error: reduce it first
        pass


class Pyramid(nn.Module):
    def __init__(self, base: int, depth: int = 3) -> None:
        super().__init__()
        widths = [base * 2**level for level in range(depth + 1)]
        self.layers = nn.Sequential(*[nn.Linear(a, b) for a, b in zip(widths, widths[1:])])
        self.right, self.wrong = nn.Linear(base * 2**depth, 1), nn.Linear(widths[0], 1)

    def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b 1"]:
        y = self.layers(x)
        return self.right(y) + self.wrong(y)  # error: axis 1 is 8*base


class DefaultsMustFit(nn.Module):
    def __init__(self, width: int = 64, heads: int = 8, head_size: int = 32) -> None:
        super().__init__()
        self.project = nn.Linear(width, heads * head_size)

    def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        return self.project(x)  # error: axis 1 is head_size*heads


@dataclass
class Derived:
    width: int
    state: int
    expand: int

    @property
    def inner(self) -> int:
        return self.expand * self.width


def a_field_may_be_a_formula(cfg: Derived, x: Float[Tensor, "b 1"]) -> Tensor:  # proved: cfg.state == 
    return x * sg.ones(cfg.inner) + sg.ones(cfg.state)


def merged_axes_meet_a_field(x: Float[Tensor, "b t"], k: int) -> Tensor:
    weights = x.reshape(-1, 1) * sg.ones(k)
    return weights / weights.sum(axis=-1)  # error: is a transpose missing?


class UnrelatedFlag(nn.Module):
    def __init__(self, width: int, hidden: int, bias: bool = True) -> None:
        super().__init__()
        self.up, self.down = (nn.Linear(width, hidden, bias=bias), nn.Linear(hidden, width))
        self.shift = nn.Parameter(sg.zeros(width)) if bias else None

    def forward(self, x: Float[Tensor, "b d"], skip: bool = False) -> Tensor:
        return self.down(self.up(x)) + (self.up(x) if skip else x)  # error: width against hidden


class Merging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduce = nn.LayerNorm(5 * width), nn.Linear(4 * width, width)

    def forward(self, x: Float[Tensor, "b c"]) -> Tensor:
        return self.reduce(self.norm(sg.concat([x] * 4, axis=1)))  # error: Linear.forward


def a_square_is_a_product(x: Float[Tensor, "b {side} {side}"], side: int, pixels: int) -> Tensor:
    return x.flatten(1) + sg.ones(pixels)
