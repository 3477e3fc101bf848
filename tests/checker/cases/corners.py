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


def only_the_first_batch(x: Float[Tensor, "1000 6"]) -> None:
    for (rows,) in sg.data.Batches(x, batch_size=16):
        rows + sg.zeros(16, 6)
        rows + sg.zeros(16, 5)  # error: 6
        break


def only_a_few_batches(x: Float[Tensor, "1000 6"], y: Float[Tensor, "1000 6"]) -> None:
    for step, (rows, targets) in enumerate(zip(x.split(16), y.split(16))):
        rows - targets + sg.zeros(16, 6)
        if step == 2:
            break
    for start in range(0, len(x), 16):
        x[start : start + 16] + sg.zeros(16, 6)
        if start > 100:
            break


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


def the_short_batch_is_skipped(x: Float[Tensor, "n 6"], size: int) -> None:  # proved
    for (rows,) in sg.data.Batches(x, batch_size=size):
        if len(rows) < size:
            continue
        rows + sg.zeros(size, 6)
    for start in range(0, len(x), size):
        if start + size > len(x):
            break
        x[start : start + size] + sg.zeros(size, 6)
    for turn in range(len(x) // size):
        x[turn * size : (turn + 1) * size] + sg.zeros(size, 6)


def the_first_piece(x: Float[Tensor, "n"]) -> None:
    first = x.split(4)[0]  # is (min(n, 4),)


class Sized(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.start = sg.zeros(rows, 6)

    def forward(self, x: Float[Tensor, "b 6"]) -> Float[Tensor, "b 6"]:  # proved: b == rows
        return x + self.start


def a_module_meets_the_short_batch(x: Float[Tensor, "n 6"], size: int) -> None:
    model = Sized(size)
    for (rows,) in sg.data.Batches(x, batch_size=size):
        model(rows)  # error: the last batch may be short


class Keys(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.past = None

    def forward(self, x: Float[Tensor, "t d"], remember: bool = False) -> Float[Tensor, "t t"]:
        keys = x
        if remember:
            keys = self.past = x if self.past is None else sg.concat([self.past, x])
        return x @ keys.T  # error: on a second call


def a_model_that_was_built_to_fit(model: Sized, x: Float[Tensor, "n 6"], size: int) -> None:
    for (rows,) in sg.data.Batches(x, batch_size=size):
        model(rows)  # error: the last batch may be short


class Masks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mask, self.length = None, 0

    def only_grows(self, scores: Float[Tensor, "b t t"]) -> Float[Tensor, "b t t"]:
        t = scores.shape[1]
        if self.mask is None or len(self.mask) < t:
            self.mask = sg.ones(t, t).tril()
        return scores * self.mask  # error: t' against t

    def only_grows_the_other_way_round(self, scores: Float[Tensor, "b t t"]) -> Float[Tensor, "b t t"]:
        t = scores.shape[1]
        if self.length >= t:
            return scores * self.mask  # error: on a second call
        self.mask, self.length = sg.ones(t, t).tril(), t
        return scores * self.mask

    def grows_and_is_cut(self, scores: Float[Tensor, "b t t"]) -> Float[Tensor, "b t t"]:
        t = scores.shape[1]
        if t > self.length:
            self.mask, self.length = sg.ones(t, t).tril(), t
        return scores * self.mask[:t, :t]

    def is_made_anew(self, scores: Float[Tensor, "b t t"]) -> Float[Tensor, "b t t"]:
        t = scores.shape[1]
        if self.mask is None or len(self.mask) != t:
            self.mask = sg.ones(t, t).tril()
        return scores * self.mask

    def keeps_its_size(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        assert self.mask is None or len(self.mask) == x.shape[1]
        self.mask = x[0] if self.mask is None else self.mask + x[0]
        return x * self.mask
