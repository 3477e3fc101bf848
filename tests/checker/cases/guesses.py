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


def operands_of_different_ranks(f: Callable) -> Float[Tensor, "a b c"]:  # unchecked: `f(...)`
    return sg.einsum("jv,v...->j...", f(), f())


def a_loop_that_may_end_in_time(x: Float[Tensor, "1 d"], items: list[str]) -> None:
    for i, _ in enumerate(items):
        x[i]


def a_loop_that_does_not(x: Float[Tensor, "1 d"]) -> None:
    for i in range(100):
        x[i]  # error: out of range


def one_length_for_each_row(lengths: list[int], x: Float[Tensor, "b t"]) -> Float[Tensor, "b t"]:  # proved: b == len(lengths)
    return x * (sg.arange(x.shape[1])[None] < sg.tensor(lengths)[:, None])


def one_index_for_each_row(ids: list[int], x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:  # proved: b == 3
    return sg.stack([row[i] for i, row in zip(ids, x)])


def wrong_at_any_length(lengths: list[int], x: Float[Tensor, "b t"]) -> Float[Tensor, "b t"]:
    return x * (sg.arange(len(x))[None] < sg.tensor(lengths)[:, None])  # error: sizes differ


def no_limit(x: Float[Tensor, "n"]) -> Tensor:  # proved
    most = float("inf")
    return x.topk(most).values if len(x) > most else x


def batched_or_not(  # proved: mask takes the same option of its type as x
    x: Float[Tensor, "b n 3"] | Float[Tensor, "n 3"], mask: Float[Tensor, "n"] | Float[Tensor, "b n"]
) -> Float[Tensor, "b n"]:
    if x.ndim == 2:
        x, mask = x[None], mask[None]
    return x.sum(-1) * mask.reshape(x.shape[:2])


def wrong_when_not_batched(x: Float[Tensor, "b n 3"] | Float[Tensor, "n 3"], mask: Float[Tensor, "b n"] | Float[Tensor, "n"]) -> Tensor:
    return x.sum(2) * mask  # error: axis 2 is out of range


def normalised(x: Float[Tensor, "b c h w"], mean: tuple[float, ...] = (0.5, 0.4, 0.3)) -> Tensor:  # proved: c == 3; mean is its default
    return x - sg.tensor(mean)[:, None, None]


class Offsets(nn.Module):
    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.offsets = sg.tensor([0, *counts[:-1]]).cumsum(0)

    def forward(self, x: Float[Tensor, "b fields"]) -> Float[Tensor, "b fields"]:  # proved: fields == 3; len(counts) == 3
        return x + self.offsets
