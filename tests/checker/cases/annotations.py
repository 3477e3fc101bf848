# fmt: off
"""jaxtyping's grammar, and the ways of writing an annotation."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from typing import NamedTuple, Optional, TypeAlias, Union

import jaxtyping as jt
import numpy as np
import shapegrad as sg
from jaxtyping import Bool, Float, Int
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

Image: TypeAlias = Float[Tensor, "3 h w"]
Scalar = Float[Tensor, ""]


def constants_and_labels(x: Float[Tensor, "rows=4 cols=n"]) -> Float[Tensor, "n 4"]:
    y = x.T  # is (n, 4)
    return x  # error: the result has shape (4, n), expected (n, 4) for "n 4"


def variadic(x: Float[Tensor, "*batch d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "*batch k"]:
    return x @ w  # is (*batch, k)


def variadic_needs_every_rank(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch"]:
    return x.sum(axis=1)  # error: fails when


def variadic_may_mean_one_rank(x: Float[Tensor, "b 3 *space"]) -> Tensor:
    return F.conv2d(x, sg.ones(4, 3, 1, 1))


def dots_claim_nothing(x: Float[Tensor, ...]) -> Float[Tensor, ...]:
    return x.permute(2, 0, 1)


def dots_may_hide_any_size(x: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
    return x.squeeze(0) @ sg.ones(3, 2)


def dots_keep_the_last_axis(x: Float[Tensor, "... d"], w: Float[Tensor, "k d"]) -> Float[Tensor, "... k"]:
    return x @ w  # error: d on axis -1 against k


def anonymous(x: Float[Tensor, "_ n"], y: Float[Tensor, "_ n"]) -> Float[Tensor, "_ n"]:
    return x + y


def broadcastable(x: Float[Tensor, "b n"], scale: Float[Tensor, "#b #n"]) -> Float[Tensor, "b n"]:
    return x * scale


def calls_broadcastable(x: Float[Tensor, "b n"], other: Float[Tensor, "m"]) -> None:
    broadcastable(x, sg.ones(1, 1))
    broadcastable(x, other[:, None])  # error: broadcastable: scale has shape (m, 1)


def expression(x: Float[Tensor, "n 2*d"], y: Float[Tensor, "d"]) -> Float[Tensor, "n-1 d"]:
    return x[1:, ::2] * y  # is (n-1, d)


def interpolated(x: Float[Tensor, "n"], copies: int) -> Float[Tensor, "{copies} n"]:
    return sg.stack([x] * copies, axis=1)  # error: expected (copies, n)


def free_in_the_result(x: Float[Tensor, "n d"]) -> Float[Tensor, "whatever d"]:
    return x[::2]


def free_but_repeated(x: Float[Tensor, "n d"]) -> Float[Tensor, "k k"]:
    return x  # error: axis 1 is d, but k is n


def dtypes(x: Float[Tensor, "n"], ids: Int[Tensor, "n"], keep: Bool[Tensor, "n"]) -> Int[Tensor, "n"]:
    sg.where(x, x, x)  # error: [shape-dtype]
    x[x]  # error: an index tensor must be int or bool
    return ids / 2  # error: has dtype float32, expected Int [shape-dtype]


def widths(x: jt.Float64[sg.Tensor, "n"]) -> jt.Float32[sg.Tensor, "n"]:
    return x  # error: has dtype float64, expected Float32


def aliases(images: Float[Image, b]) -> Scalar:
    first: Image = images[0]  # is (3, h, w)
    return first  # error: it has 3 axes instead of 0


def quoted(x: "Float[Tensor, 'a b']") -> "Float[Tensor, 'b a']":
    return x  # error: expected (b, a)


def optional(x: Float[Tensor, "b t"], mask: Optional[Bool[Tensor, "t b"]] = None) -> Float[Tensor, "b t"]:
    if mask is not None:
        return x.masked_fill(mask, 0)  # error: sizes differ
    return x


def without_the_option(x: Float[Tensor, "b t"], mask: Bool[Tensor, "b t"] | None) -> Float[Tensor, "b t"]:
    return x.T if mask is None else x  # error: expected (b, t)


def union(x: Union[Float[Tensor, "n"], Float[Tensor, "b n"]]) -> Float[Tensor, "n"] | Float[Tensor, "b n"]:
    return x * 2


def calls_union(x: Float[Tensor, "a b c"]) -> None:
    union(x[0])
    union(x[0, 0])
    union(x)  # error: union: x has shape (a, b, c)


def pair(x: Float[Tensor, "m n"]) -> tuple[Float[Tensor, "m"], t.Annotated[Float[Tensor, "n"], "columns"]]:
    return x.sum(axis=1), x.sum(axis=1)  # error: the result[1] has shape (m,)


def items_may_differ(maps: list[Float[Tensor, "b c"]]) -> Float[Tensor, "b total"]:
    return sg.concat(maps, axis=1)


def passes_items(x: Float[Tensor, "b 3"], y: Float[Tensor, "b 5"]) -> None:
    joined = items_may_differ([x, y])  # is (b, 8)
    items_may_differ([x, y[0]])  # error: maps[...] has shape (5,)


def local_names(x: Float[Tensor, "b d"], w: Float[Tensor, "d h"], load: t.Any) -> None:
    y: Float[Tensor, "b d"] = x @ w  # error: y has shape (b, h)
    z: Float[Tensor, "b k"] = load()  # is (b, k)
    sg.assert_shape(load(), "h 2") @ w  # error: inner sizes differ
    sg.assert_shape(x, "d b")  # error: assert_shape: the tensor has shape (b, d)


class Batch(NamedTuple):
    x: Float[Tensor, "b d"]
    y: Int[Tensor, "b"]


@dataclass
class State:
    mean: Float[Tensor, "d"]
    covariance: Float[Tensor, "d d"]


def fields(batch: Batch, x: Float[Tensor, "n k"]) -> None:
    batch.x @ batch.x  # error: inner sizes differ
    rows, labels = batch  # is (batch.b, batch.d), (batch.b,)
    State(x[0], x.T @ x)
    State(x[0], x @ x.T)  # error: State: covariance has shape (n, n)


class Table(nn.Module):
    rows: Float[Tensor, "{self.count} 4"]

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.rows = sg.zeros(count, 5)  # error: Table: rows has shape (count, 5)


def malformed(x: Float[Tensor, "a, b"]) -> None:  # error: malformed shape string: axes are separated by spaces
    sg.assert_shape(x, "*a *b")  # error: only one `*name`


def other_arrays(y: Float[np.ndarray, "m n"]) -> Float[np.ndarray, "n m"]:
    return y  # error: the result has shape (m, n)
