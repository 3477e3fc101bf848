"""No modules: parameters in dicts and lists, explicit gradients, ray rendering, and a compiled step."""

import functools
from collections.abc import Callable
from typing import TypedDict

from beartype import beartype
from jaxtyping import Float, Int, jaxtyped

import shapegrad as sg
from shapegrad import Tensor
from shapegrad.nn import functional as F


class Dense(TypedDict):
    w: Tensor
    b: Tensor


def init(fan_in: int, fan_out: int) -> Dense:
    return {"w": sg.randn(fan_in, fan_out, requires_grad=True), "b": sg.zeros(fan_out, requires_grad=True)}


def dense(x: Tensor, layer: Dense) -> Tensor:
    return x @ layer["w"] + layer["b"]


def train(x: Float[Tensor, "n d"], y: Int[Tensor, "n"], hidden: int, classes: int) -> Float[Tensor, "n {classes}"]:
    sizes = [x.shape[1], hidden, classes]
    layers = [init(a, b) for a, b in zip(sizes[:-1], sizes[1:], strict=True)]
    for _ in range(2):
        *body, last = layers
        logits = dense(functools.reduce(lambda h, layer: sg.tanh(dense(h, layer)), body, x), last)
        log_probs = logits - sg.logsumexp(logits, axis=1, keepdims=True)
        loss = -log_probs[sg.arange(len(y)), y].mean()
        slopes = sg.gradients(loss)
        with sg.no_grad():
            for layer in layers:
                layer["w"] -= 0.1 * slopes[layer["w"]]
    return logits


@sg.checked
def by_hand(
    x: Float[Tensor, "n d"], y: Float[Tensor, "n k"], w1: Float[Tensor, "d h"], w2: Float[Tensor, "h k"]
) -> tuple[Float[Tensor, "d h"], Float[Tensor, "h k"]]:
    hidden = sg.maximum(x @ w1, 0.0)
    d_out = 2 * (hidden @ w2 - y) / x.shape[0]
    d_hidden = (d_out @ w2.T) * (hidden > 0)
    return x.T @ d_hidden, hidden.T @ d_out


@jaxtyped(typechecker=beartype)
def encode(points: Float[Tensor, "*batch 3"], bands: int) -> Float[Tensor, "*batch 3+6*{bands}"]:
    parts = [points]
    for i in range(bands):
        for wave in (sg.sin, sg.cos):
            parts.append(wave(2.0**i * points))
    return sg.concat(parts, axis=-1)


def render(
    field: Callable[[Tensor], Tensor],
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    samples: int,
) -> Float[Tensor, "rays 3"]:
    depths = sg.linspace(2.0, 6.0, samples)
    points = origins[..., None, :] + directions[..., None, :] * depths[..., :, None]
    raw = sg.assert_shape(field(encode(points, 2)), "rays {samples} 4")
    gaps = sg.concat([depths[1:] - depths[:-1], sg.tensor([1e3])])
    optical = F.relu(raw[..., 3]) * gaps
    weights = (1 - sg.exp(-optical)) * sg.exp(optical - sg.cumulative_sum(optical, axis=-1))
    return (weights[..., None] * sg.sigmoid(raw[..., :3])).sum(axis=-2)


@sg.compile
def affine(x: Float[Tensor, "n d"], w: Float[Tensor, "k d"], b: Float[Tensor, "k"]) -> Float[Tensor, "n k"]:
    return sg.fused_matmul(x, w, transpose_b=True, bias=b, activation="relu")


def residual(t: Float[Tensor, "n 1"], w: Float[Tensor, "h 1"], v: Float[Tensor, "h"]) -> Float[Tensor, "n"]:
    def u(t: Tensor) -> Tensor:
        return sg.tanh(t @ w.T) @ v

    du = sg.grad(lambda t: u(t).sum())
    d2u = sg.grad(lambda t: du(t).sum())
    return d2u(t)[:, 0] + u(t) - affine(t, w, v) @ v


def power(a: Float[Tensor, "n n"], k: int) -> Float[Tensor, "n n"]:
    if k == 0:
        return sg.eye(a.shape[0])
    half = power(a, k // 2)
    try:
        return half @ half @ a if k % 2 else half @ half
    except MemoryError:
        return a


if __name__ == "__main__":
    train(sg.randn(5, 7), sg.tensor([0, 1, 2, 1, 0]), 11, 3)
    by_hand(sg.randn(5, 7), sg.randn(5, 3), sg.randn(7, 11), sg.randn(11, 3))
    render(functools.partial(dense, layer=init(15, 4)), sg.randn(5, 3), sg.randn(5, 3), 7)
    residual(sg.randn(5, 1), sg.randn(7, 1), sg.randn(7))
    power(sg.randn(3, 3), 5)
