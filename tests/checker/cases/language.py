# fmt: off
"""Shapes survive Python's constructs."""

import copy
import functools
import itertools
import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Literal

import shapegrad as sg
from jaxtyping import Float, Int
from shapegrad import Tensor, nn

WIDTH = 8
SIZES = {"small": 2, "large": 2 * WIDTH}
BASIS = sg.eye(WIDTH)


def module_constants(x: Float[Tensor, "b 8"]) -> None:
    y = (x @ BASIS).reshape(-1, SIZES["large"] // 4, WIDTH // 4)  # is (b, 4, 2)


@dataclass
class Config:
    width: int = 6
    heads: int = 2
    ratio: float = 4.0
    widths: list[int] = field(default_factory=lambda: [3, 5])

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def configs(cfg: Config, x: Float[Tensor, "b"]) -> None:
    a = sg.ones(cfg.heads, cfg.head_size)  # is (cfg.heads, cfg.width//cfg.heads)
    b = sg.ones(replace(Config(), heads=3).head_size, *Config().widths)  # is (2, 3, 5)
    c = sg.ones(int(cfg.width * cfg.ratio)) + sg.ones(int(cfg.ratio * cfg.width))
    c + sg.ones(cfg.width)  # error: sizes differ


def make(rows, columns=3, *more, depth=1, **options):
    return sg.zeros(rows, columns, *more, depth, **options)


def arguments(n: int) -> None:
    a = make(n)  # is (n, 3, 1)
    b = make(*(2, 4, 5), depth=n, dtype=sg.int32)  # is (2, 4, 5, n)
    c = functools.partial(make, columns=7)(2)  # is (2, 7, 1)


class Base(nn.Module):
    scale = 1

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(width, width * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)

    @classmethod
    def small(cls) -> "Base":
        return cls(2)

    @staticmethod
    def pool(x: Tensor) -> Tensor:
        return x.mean(axis=0)


class Doubled(Base):
    scale = 2

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(super().forward(x))


def inheritance(x: Float[Tensor, "b 2"]) -> None:
    y = Doubled.small()(x)  # is (4,)
    z = copy.deepcopy(Base(2)).eval()(x)  # is (b, 2)


def closures(x: Float[Tensor, "b t"]) -> None:
    def scaler(axis):
        return lambda y: y.sum(axis=axis)

    total = 0

    def count():
        nonlocal total
        total += 1

    count(), count()
    y = scaler(total - 1)(x)  # is (b,)

    def nested(z: Float[Tensor, "p q"]) -> Float[Tensor, "q p"]:
        return z  # error: expected (q, p)


def collections(x: Float[Tensor, "b 4"]) -> None:
    layers = [nn.Linear(i, o) for i, o in itertools.pairwise([4, 5, 6])]
    named = {f"layer{index}": layer for index, layer in enumerate(layers, 1)}
    a = named["layer2"](named["layer1"](x))  # is (b, 6)
    b = functools.reduce(lambda y, layer: layer(y), named.values(), x)  # is (b, 6)
    c = nn.Sequential(OrderedDict(named))[:1](x)  # is (b, 5)
    d = nn.ModuleDict(named).layer1(x)  # is (b, 5)
    e = sg.concat(list(map(sg.tanh, (x, a))), axis=1)  # is (b, 10)
    f = sum(w * y for w, y in zip((1, 2), (a, b), strict=True))  # is (b, 6)
    first, *rest = reversed(layers)
    first(x)  # error: Linear.forward: x has shape (b, 4)


def generators(x: Float[Tensor, "b 4"]) -> None:
    def halves(y):
        while y.shape[1] > 1:
            yield (y := y[:, ::2])

    z = sg.concat(list(halves(x)), axis=1)  # is (b, 3)


def loops(xs: Float[Tensor, "t b d"], steps: int) -> None:
    outputs, pairs = [], []
    for x in xs:
        outputs.append(x * 2)
        pairs.append((x, x.sum(axis=1)))
    a = sg.stack(outputs, axis=1)  # is (b, t, d)
    b = sg.concat([xs[i] for i in range(len(xs))])  # is (b*t, d)
    _, sums = zip(*pairs)
    c = sg.stack(sums)  # is (t, b)
    grown = xs
    for _ in range(steps):
        grown = sg.concat([grown, grown[-1:]])
    d = grown  # is (?, b, d)
    while grown.sum() > 0:
        grown = grown[1:]
    grown + xs.mT  # error: sizes differ


def fails_on_the_second_turn(x: Float[Tensor, "b i"], w: Float[Tensor, "i o"], steps: int) -> None:
    for _ in range(steps):
        x = x @ w  # error: o on axis -1 against i
    y = w[:, :1]
    for _ in range(2):
        y = y @ sg.ones(1, 3)  # error: inner sizes differ


def the_last_batch_may_be_short() -> Float[Tensor, "1000"]:
    x = sg.ones(1000)
    return sg.concat([x[start : start + 16] for start in range(0, 1000, 16)])


def heads_by_slicing(x: Float[Tensor, "b {heads}*{size}"], heads: int, size: int) -> None:
    y = sg.stack([x[:, i * size : (i + 1) * size] for i in range(heads)])  # is (heads, b, size)


def windows(data: Float[Tensor, "n"], length: int) -> None:
    starts = sg.randint(0, len(data) - length, (5,))
    y = sg.stack([data[i : i + length] for i in starts.tolist()])  # is (5, length)
    z = sg.stack([data[i + 1 : i + length + 1] for i in starts])  # is (5, length)


def flags(x: Float[Tensor, "m n"], turn: bool = False) -> Float[Tensor, "m n"]:
    y = x.T if turn else x
    if turn:
        y = y.T
    return y


def a_wrong_flag(x: Float[Tensor, "m n"], turn: bool = False) -> Float[Tensor, "m n"]:
    return x.T if turn else x  # error: expected (m, n)


def matching(x: Float[Tensor, "b t d"], how: Literal["first", "mean", "max"]) -> Float[Tensor, "b d"]:
    match how:
        case "first":
            return x[:, 0]
        case "mean":
            return x.mean(axis=1)
        case _:
            return x.max(axis=2)  # error: has shape (b, t)


def unknown_conditions(x: Float[Tensor, "m n"]) -> None:
    y = x[0] if x.sum() > 0 else x[1]  # is (n,)
    z = x[0] if x.sum() > 0 else x  # is ?
    if x.sum() > 0:
        x @ x  # error: inner sizes differ


def blocks(x: Float[Tensor, "m n"]) -> None:
    with sg.no_grad():
        y = x.T
    try:
        z = y / math.sqrt(len(x))
    except ZeroDivisionError:
        z = y
    finally:
        y = None
    w = z  # is (n, m)


def halved(x: Tensor, times: int) -> Tensor:
    return x if times == 0 else halved(x[::2], times - 1)


def recursion(x: Float[Tensor, "16 d"], times: int) -> None:
    y = halved(x, 3)  # is (2, d)
    z = halved(x, times)


def in_place(x: Float[Tensor, "n"], y: Float[Tensor, "m n"], ids: Int[Tensor, "n"]) -> None:
    y += x
    y[0] = x
    x += y  # error: the result has too many axes
    y[:, 0] = x  # error: n against m
    ids += 0.5  # error: [shape-dtype]


class Cache:
    def __init__(self) -> None:
        self.keys = sg.zeros(0, 4)
        self.seen: list[Tensor] = []

    def add(self, key: Float[Tensor, "4"]) -> None:
        self.keys = sg.concat([self.keys, key[None]])
        self.seen.append(key)

    def last(self) -> Float[Tensor, "4"]:
        return self.keys[-1] + sg.stack(self.seen)[-1]


class Plain(nn.Module):
    def __init__(self, inputs, hidden, classes=10):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, hidden), nn.Linear(inputs, classes)

    def forward(self, x: Float[Tensor, "b i"]) -> Tensor:
        return self.last(self.first(x))  # error: axis 1 is hidden


class Stack(nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*[nn.Linear(o, i) for i, o in zip(sizes, sizes[1:])])

    def forward(self, x: Float[Tensor, "b i"]) -> Float[Tensor, "b o"]:
        return self.layers(x)  # error: Linear.forward
