# fmt: off
import json
from collections.abc import Callable
from typing import cast

import mystery
from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def plain(x: Float[Tensor, "b d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "b k"]:  # proved
    print(json.dumps({"rows": len(x)}))
    return x @ w


def halved(x: Float[Tensor, "b h"]) -> Float[Tensor, "b h//2"]:  # proved: h % 2 == 0
    return x.reshape(len(x), -1, 2).sum(axis=-1)


def passes_a_requirement_on(x: Float[Tensor, "n m"]) -> Tensor:  # proved: m % 2 == 0
    return halved(x)


def meets_a_requirement(x: Float[Tensor, "n m"]) -> Float[Tensor, "n m"]:  # proved
    return halved(sg.concat([x, x], axis=1))


def breaks_a_requirement(x: Float[Tensor, "n 7"]) -> Tensor:
    return halved(x)  # error: in `halved`


def lost(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:  # unchecked: `mystery.smooth(...)` is not followed
    return mystery.smooth(x)


def regained(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:  # unchecked: `mystery.smooth(...)`
    return mystery.smooth(x).reshape(x.shape)


def lost_in_a_callee(x: Float[Tensor, "b d"]) -> Float[Tensor, "d"]:  # unchecked: in `lost` (verdicts.py:
    return lost(x).sum(axis=0)  # is (d,)


def lost_on_one_path(x: Float[Tensor, "b d"], smooth: bool = False) -> Tensor:  # unchecked: `mystery.smooth(...)`
    return mystery.smooth(x) if smooth else x


def a_lost_path_excuses_nothing(x: Float[Tensor, "b d"], smooth: bool = True) -> Float[Tensor, "d b"]:
    if smooth:
        return mystery.smooth(x)
    return x  # error: the result has shape (b, d)


def an_unknown_factor_erases_nothing(x: Float[Tensor, "b d"]) -> Float[Tensor, "d b"]:
    return x * mystery.scale()  # error: the result has shape (b, d)


def an_unknown_factor_may_add_axes(x: Float[Tensor, "d"]) -> Float[Tensor, "b t d"]:  # unchecked: `mystery.load(...)`
    return mystery.load() / x


def overruled(x: Float[Tensor, "b d"]) -> Float[Tensor, "d b"]:  # unchecked: overrules
    return cast(Float[Tensor, "d b"], x)


def handed_a_function(x: Float[Tensor, "d"], f: Callable) -> Tensor:  # unchecked: `f(...)` is not followed
    return f(x)


def handed_a_typed_one(x: Float[Tensor, "d"], f: Callable[[Float[Tensor, "n"]], Float[Tensor, "n n"]]):  # proved
    return f(x) @ x  # is (d,)


def helper(x):  # proved: as in the call on line
    return x.T


def calls_a_helper(x: Float[Tensor, "b d"]) -> Float[Tensor, "d b"]:  # proved
    return helper(x)


def without_shapes(x: Tensor) -> Tensor:  # unchecked: the shape of `x` is unknown
    return x @ x


def only_some_paths_need_it(x: Float[Tensor, "n"], pair: bool) -> Tensor:  # proved: not pair or n % 2 == 0
    return x.reshape(-1, 2) if pair else x


def padded(x: Float[Tensor, "b short"], y: Float[Tensor, "b long"]) -> Float[Tensor, "b long"]:  # proved: long >= short
    return F.pad(x, (0, y.shape[1] - x.shape[1])) + y  # is (b, long)


class Digits(nn.Module):
    def __init__(self, pixels: int, hidden: int) -> None:  # proved
        super().__init__()
        self.first, self.last = nn.Linear(pixels, hidden), nn.Linear(hidden, 10)

    def forward(self, x: Float[Tensor, "b 784"]) -> Float[Tensor, "b 10"]:  # proved: pixels == 784
        return self.last(self.first(x).relu())


def requirements_hold_at_each_construction() -> None:
    Digits(784, 32)
    Digits(768, 32)  # error: 784


def a_constant_is_no_threshold(x: Float[Tensor, "b t"], labels: Int[Tensor, "b t"]) -> None:  # proved
    sixteen = x[:, :16] * labels[:, :16]
    seventeen = x[:, :17] * labels[:, :17]


def forgets_to_return(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:  # unchecked: it may end without a result
    x = x * 2


def returns_a_pair(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:  # unchecked: is not of the annotated type
    return x, x


def a_mask_that_is_written_to(x: Float[Tensor, "n"]) -> Tensor:  # unchecked: count
    mask = x > 0
    before = x[mask]
    mask[0] = False
    return before + x[mask]


def flags_that_change_no_shape_need_no_paths(x: Float[Tensor, "n"], a: bool, b: bool, c: bool, d: bool, e: bool, f: bool):  # proved
    if a:
        x = x + 1
    if b:
        x = x * 2
    if c:
        x = x.relu()
    if d:
        x = -x
    if e:
        x = x.exp()
    if f:
        x = x.tanh()
    return x
