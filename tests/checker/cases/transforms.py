# fmt: off
"""Functions of functions, einops, and what is left when a shape is unknown."""

import json

import einops
import numpy as np
import shapegrad as sg
from jaxtyping import Float, Int
from shapegrad import Tensor, nn


def loss(w: Float[Tensor, "d k"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return (x @ w).sum()


@sg.checked
def project(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "n k"]:
    return x @ w


def gradients(w: Float[Tensor, "d k"], x: Float[Tensor, "n d"]) -> None:
    a = sg.grad(loss)(w, x)  # is (d, k)
    value, (b, c) = sg.value_and_grad(loss, argnums=(0, 1))(w, x)  # is (), (d, k), (n, d)
    d = sg.grad(lambda tree: loss(tree["w"], x))({"w": w})["w"]  # is (d, k)
    e = sg.gradients(loss(w, x))[x]  # is (n, d)
    f = w.grad  # is (d, k)
    g = sg.compile(project)(x, w)  # is (n, k)
    h = sg.checkpoint(project, x, w)  # is (n, k)
    sg.grad(project)(x, w)  # error: the function must return a scalar
    sg.compile(loss)(x, w)  # error: loss: x has shape (d, k)


def patterns(x: Float[Tensor, "b t 12"], heads: int) -> None:
    a = einops.rearrange(x, "b t (h d) -> (b h) t d", h=3)  # is (3*b, t, 4)
    b = einops.reduce(x, "... (d 2) -> ... d ()", "max")  # is (b, t, 6, 1)
    c = einops.repeat(x, "b t d -> b h t d", h=heads)  # is (b, heads, t, 12)
    d = einops.rearrange([x, x], "k b t d -> b (k t d)")  # is (b, 24*t)
    e = einops.einsum(x, x, "batch i width, batch j width -> batch i j")  # is (b, t, t)
    einops.rearrange(x, "b t (h d) -> b h t d", h=5)  # error: axis 2 does not split into `(h d)`
    einops.rearrange(x, "b d -> d b")  # error: "b d" has 2 axes, but the tensor has 3
    einops.rearrange(x, "b t d -> b d")  # error: `t` stands on only one side
    einops.rearrange(x, "b t (h d) -> b t h d")  # error: give all but one as keywords
    einops.repeat(x, "b t d -> b h t d")  # error: the size of the new axis `h` is not given
    einops.rearrange(x, "b t d -> b t d", t=len(x))  # error: t against b


def batches(x: Float[Tensor, "n 4"], y: Int[Tensor, "n"]) -> None:
    for rows, labels in sg.data.Batches(x, y, batch_size=8):  # is (rows, 4), (rows,)
        nn.Linear(5, 2)(rows)  # error: axis 1 is 4


def unknown_is_silent(text: str, x: Float[Tensor, "b d"], anything) -> Float[Tensor, "b 3"]:
    a = sg.tensor(json.loads(text))  # is ?
    b = a.reshape(len(x), 7)  # is (b, 7)
    c = a.sum()  # is ()
    d = x / np.sqrt(x.shape[1])  # is (b, d)
    e = x * anything  # is (b, d)
    f = x.sum(axis=anything)  # is ?
    g = project(a, sg.ones(5, 3))  # is (n, 3)
    return a @ x.T @ anything(x)
