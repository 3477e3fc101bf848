# fmt: off
"""What a caller chooses: enums, strings, callables and depths."""

from collections.abc import Callable
from enum import Enum
from typing import Protocol, TypedDict

from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn


class Mode(Enum):
    SUM = "sum"
    JOIN = "join"


class Merge(nn.Module):
    def __init__(self, d: int, mode: Mode, pool: str) -> None:
        super().__init__()
        self.d, self.mode, self.pool = d, mode, pool
        self.out = nn.Linear(2 * d if mode is Mode.JOIN else d, 3)

    def right(self, x: Float[Tensor, "b {self.d}"]) -> Float[Tensor, "b 3"]:
        return self.out(sg.concat([x, x], axis=1) if self.mode == Mode.JOIN else x + x)

    def wrong(self, x: Float[Tensor, "b {self.d}"]) -> Float[Tensor, "b 3"]:
        return self.out(x)  # error: self.in_features is 2*d

    def pooled(self, x: Float[Tensor, "b t"]) -> Float[Tensor, "b"]:
        y = x.mean(axis=1)
        if self.pool == "max":
            y = x.max(axis=0)
        return y  # error: has shape (t,)


class Optionally(nn.Module):
    def __init__(self, p: float, name: str) -> None:
        super().__init__()
        self.drop = nn.Dropout(p) if p > 0 else nn.Identity()
        self.activation = {"relu": nn.ReLU, "gelu": nn.GELU}[name]()

    def forward(self, x: Float[Tensor, "b d"]) -> Tensor:
        return self.activation(self.drop(x))  # is (b, d)


class Critic(Protocol):
    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n 1"]: ...


class Weights(TypedDict):
    w: Float[Tensor, "i o"]


def declared(critic: Critic, f: Callable[[Float[Tensor, "p q"]], Float[Tensor, "q"]], p: Weights, x: Float[Tensor, "b d"]) -> None:
    y = critic(x)  # is (b, 1)
    z = f(x)  # is (d,)
    w = x @ p["w"]  # is (b, p.o)
    f(z)  # error: f: argument 1 has shape (d,)


def our_layer(layer: nn.Linear, x: Float[Tensor, "b t d"]) -> None:
    y = layer(x)  # is (b, t, layer.out_features)


class Deep(nn.Module):
    def __init__(self, inputs: int, hidden: int, depth: int) -> None:
        super().__init__()
        sizes = [inputs] + [hidden] * depth
        self.layers = nn.Sequential(*[nn.Linear(b, a) for a, b in zip(sizes, sizes[1:])])

    def forward(self, x: Float[Tensor, "b i"]) -> Tensor:
        return self.layers(x)  # error: axis 1 is inputs


class SeparateHeads(nn.Module):
    def __init__(self, width: int, heads: int, size: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(width, size) for index in range(heads)])

    def forward(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        return x + sg.concat([head(x) for head in self.heads], axis=1)


class TrialDepthIsNoConstant(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.levels = sg.tensor([index / count for index in range(count)])

    def forward(self, bounds: Float[Tensor, "b 2 q"]) -> Float[Tensor, "b 2 q"]:
        return bounds * self.levels
