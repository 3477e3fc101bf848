# fmt: off
from dataclasses import dataclass
from typing import Generic, TypeVar

import mystery
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn

Cfg = TypeVar("Cfg")


@dataclass
class Settings:
    width: int
    classes: int


class Base(nn.Module, Generic[Cfg]):
    cfg: Cfg

    def __init__(self, raw: dict) -> None:
        super().__init__()
        self.cfg = mystery.parse(raw)


class Classifier(Base[Settings]):
    def right(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b classes"]:  # proved
        return x @ sg.ones(self.cfg.width, self.cfg.classes)

    def wrong(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b classes"]:
        return (x @ sg.ones(self.cfg.width, self.cfg.classes)).T  # error: the result has shape


def a_variable(x: Float[Tensor, "b d"]) -> None:
    settings: Settings = mystery.parse("settings.toml")
    y = x @ sg.ones(x.shape[1], settings.classes)  # is (b, settings.classes)


@dataclass
class Past:
    keys: Float[Tensor, "b p d"]


def a_record_shares_its_axes(x: Float[Tensor, "b 1 d"], past: Past | None) -> Tensor:  # proved
    return x if past is None else sg.concat([past.keys, x], axis=1)


def on_the_wrong_axis(x: Float[Tensor, "b 1 d"], past: Past | None = None) -> Tensor:
    return x if past is None else sg.concat([past.keys.mT, x], axis=1)  # error: concat


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_dim = heads, width // heads
        self.project = nn.Linear(width, width)

    def forward(self, x: Float[Tensor, "b t width"]) -> Tensor:
        q = self.project(x).reshape(len(x), -1, self.heads, self.head_dim).transpose(1, 2)
        return q @ q  # error: (b, heads, t, head_dim) @ (b, heads, t, head_dim)


@dataclass
class Cloud:
    points: Float[Tensor, "n 3"]

    def lengths(self) -> Float[Tensor, "n"]:
        return self.points.square().sum(axis=0)  # error: [shape-name]


def two_records_tie_no_name(a: Cloud, b: Cloud) -> Float[Tensor, "n 3"]:  # proved
    return sg.concat([a.points, b.points])


class Loose(nn.Module):
    def __init__(self, options: dict, hidden=None, activation=nn.GELU) -> None:
        super().__init__()
        hidden = hidden or options["width"]
        self.up, self.act = nn.Linear(options["width"], hidden), activation()

    def forward(self, x: Float[Tensor, "b d"]) -> Tensor:  # proved: activation is its default
        return self.act(self.up(x))  # is (b, options.width)


class Stages(nn.Module):
    def __init__(self, depths: list[int]) -> None:
        super().__init__()
        self.first = nn.Sequential(*[nn.Linear(4, 4) for _ in range(depths[0])])
        self.second = nn.Sequential(*[nn.Linear(4, 4) for _ in range(depths[1])])
        self.head = nn.Linear(8, 2)

    def forward(self, x: Float[Tensor, "b 4"]) -> Tensor:
        return self.head(self.second(self.first(x)))  # error: axis 1 is 4
