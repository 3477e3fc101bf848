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
