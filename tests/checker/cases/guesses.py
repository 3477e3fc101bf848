# fmt: off
"""Where the checker has to take something for granted, that must not be the cause of an error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn


@dataclass
class Config:
    width: int
    vocab: int = -1


class Unembed(nn.Module):
    def __init__(self, cfg: Config) -> None:  # proved
        super().__init__()
        self.weight = nn.Parameter(sg.zeros(cfg.vocab, cfg.width))

    def forward(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b vocab"]:  # proved
        return x @ self.weight.T

    def wrong(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b vocab"]:
        return self.weight @ x.T  # error: the result has shape (cfg.vocab, b)


def a_negative_axis_stays(x: Float[Tensor, "b d"], axis: int = -1) -> Float[Tensor, "d"]:
    return x.sum(axis=axis)  # error: the result has shape (b,)


class Schedule(nn.Module):
    def __init__(self, betas) -> None:
        super().__init__()
        self.kept = np.append(1.0, np.cumprod(1.0 - betas, axis=0)[:-1])


def affine(bias: Float[Tensor, "... #o"], w: Float[Tensor, "i o"], x: Float[Tensor, "... i"]) -> Float[Tensor, "... o"]:
    return x @ w + bias


def of_unknown_rank(bias: Float[Tensor, "o"], w: Float[Tensor, "i o"], f: Callable) -> Float[Tensor, "b t o"]:  # unchecked: `f(...)`
    return affine(bias, w, f())


def every_turn_raises(x: Float[Tensor, "n"], names: list[str]) -> Tensor:  # unchecked: `sg.stack(...)`
    rows = []
    for _ in names:
        if not isinstance(x, nn.Module):
            raise NotImplementedError
        rows.append(x)
    return sg.stack(rows)


def never_reached(x: Float[Tensor, "n"], f: Callable) -> Tensor:  # unchecked: `f(...)`
    count = len(f())
    assert count > 3
    assert count < 2
    return x.mT


def an_outer_product(a: Float[np.ndarray, "4"], b: Float[np.ndarray, "4"]) -> float:  # proved
    return np.outer(a, b)[1, 2]


class Huge(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 4) for _ in range(16) for _ in range(16) for _ in range(8)])

    def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 4"]:
        return x


def takes_a_huge_model(model: Huge, x: Float[Tensor, "b 5"]) -> Tensor:
    return model(x)  # error: expected (b, 4)


def passes_it_on(model: Huge, x: Float[Tensor, "b 4"]) -> Tensor:  # unchecked: building a `Huge` takes too many steps
    return model(x)
