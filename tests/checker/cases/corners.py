# fmt: off
from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn


def a_batch_of_one(scores: Float[Tensor, "b 1"]) -> Float[Tensor, "b"]:
    return scores.squeeze()  # error: fails when b=1


def a_named_axis_is_safe(scores: Float[Tensor, "b 1"]) -> Float[Tensor, "b"]:  # proved
    return scores.squeeze(-1)


def a_short_last_batch(x: Float[Tensor, "n 6"], y: Int[Tensor, "n"], size: int) -> None:
    for rows, _ in sg.data.Batches(x, y, batch_size=size):
        rows + sg.zeros(len(rows), 6)
        rows + sg.zeros(size, 6)  # error: the last batch may be short


def a_dropped_last_batch(x: Float[Tensor, "n 6"], y: Int[Tensor, "n"], size: int) -> None:  # proved
    for rows, _ in sg.data.Batches(x, y, batch_size=size, drop_last=True):
        rows + sg.zeros(size, 6)


def batches_by_hand(x: Float[Tensor, "n 6"]) -> None:
    for start in range(0, len(x), 16):
        x[start : start + 16] + sg.zeros(16, 6)  # error: the last batch may be short


class History(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.seen: Tensor | None = None

    def right(self, x: Float[Tensor, "b 1 d"]) -> Float[Tensor, "b 1 d"]:
        self.seen = x if self.seen is None else sg.concat([self.seen, x], axis=1)
        return self.seen.mean(axis=1, keepdims=True)

    def wrong(self, x: Float[Tensor, "b 1 d"]) -> Float[Tensor, "b 1 d"]:
        self.seen = x if self.seen is None else sg.concat([self.seen, x], axis=1)
        return self.seen  # error: on a second call
