# fmt: off
"""The transforms: `vmap` adds an axis, and the derivatives have the shapes of what they relate."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import shapegrad as sg
from jaxtyping import Float, Int
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def project(w: Float[Tensor, "k d"], x: Float[Tensor, "d"]) -> Float[Tensor, "k"]:
    return w @ x


def loss(w: Float[Tensor, "k d"], x: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return project(w, x).sum()


def both(w: Float[Tensor, "k d"], x: Float[Tensor, "d"]) -> tuple[Float[Tensor, ""], Float[Tensor, "k"]]:
    return loss(w, x), project(w, x)


@functools.partial(sg.vmap, in_axes=(0, None))
def distance(x: Float[Tensor, "d"], y: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return ((x - y) ** 2).sum()


def axes(w: Float[Tensor, "k d"], x: Float[Tensor, "b d"], y: Float[Tensor, "n d"]) -> None:
    a = sg.vmap(project, (None, 0))(w, x)  # is (b, k)
    b = sg.vmap(project, in_axes=(None, -1), out_axes=1)(w, x.T)  # is (k, b)
    c = sg.vmap(distance, (None, 0))(x, y)  # is (n, b)
    d, e = sg.vmap(both, (None, 0), (0, 1))(w, x)  # is (b,), (k, b)
    f = sg.vmap(sg.grad(loss), (None, 0))(w, x)  # is (b, k, d)
    g = sg.vmap(lambda row, *, scale, other: row * scale + other)(x, scale=2.0, other=x)  # is (b, d)
    h = sg.vmap(lambda row: w, out_axes=None)(x)  # is (k, d)
    sg.vmap(project)(w, x)  # error: numbers of samples differ
    sg.vmap(project, (None, 1))(w, x)  # error: project: x has shape (b,)
    sg.vmap(project, (None, 2))(w, x)  # error: axis 2 is out of range
    sg.vmap(sg.add)(x, 2.0)  # error: argument 1 holds no tensor to map
    sg.vmap(project, (None,))(w, x)  # error: in_axes has 1 items


def forgets_the_axis(w: Float[Tensor, "k d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "k"]:
    return sg.vmap(project, (None, 0))(w, x)  # error: (b, k)


@dataclass
class Example:
    x: Tensor
    y: Tensor
    repeats: int = 2


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


def structures(x: Float[Tensor, "b d"], y: Float[Tensor, "d b"]) -> None:
    def f(example, table):
        return {"pair": Pair(sg.tile(example.x, (example.repeats,)), example.y + table["shared"][0])}

    a, b = sg.vmap(f, (Example(0, 1), {"shared": None}))(Example(x, y), {"shared": x})["pair"]  # is (b, 2*d), (b, d)
    c = sg.grad(lambda example: example.x.sum())(Example(x, y)).y  # is (d, b)
    sg.vmap(lambda example: example.x)(Example(x, y))  # error: numbers of samples differ


def derivatives(w: Float[Tensor, "k d"], x: Float[Tensor, "d"], points: Float[Tensor, "b d"]) -> None:
    a, b = sg.jacobian(project, (0, 1))(w, x)  # is (k, k, d), (k, d)
    c = sg.vmap(sg.hessian(loss, 1), (None, 0))(w, points)  # is (b, d, d)
    d, e = sg.hessian(both, has_aux=True)(w, x)  # is (k, d, k, d), (k,)
    f, g = sg.grad(both, 1, has_aux=True)(w, x)  # is (d,), (k,)
    (h, i), j = sg.value_and_grad(both, has_aux=True)(w, x)  # is (), (k,), (k, d)
    k, l = sg.jvp(project, (w, x), (w, x))  # is (k,), (k,)
    y, pull_back = sg.vjp(project, w, x)
    m, n = sg.vmap(pull_back)(points @ w.T)  # is (b, k, d), (b, d)
    o = sg.grad(lambda t: sg.sin(t * x).sum())(1.0)  # is ()
    sg.jvp(project, (w, x), (w.T, x))  # error: sizes of the tangent and its primal differ
    sg.grad(both)(w, x)  # error: not a tuple
    pull_back(w)  # error: the cotangent must have 1 axis


def any_tensor(w: Float[Tensor, "k d"], x: Float[Tensor, "d"]) -> None:
    h = project(w, x)
    a = sg.gradients(h.sum(), inputs=[h])[h]  # is (k,)
    b, c = sg.gradients([h.sum(), h], [None, h], inputs=[x, w]).values()  # is (d,), (k, d)
    sg.gradients([h.sum(), h], inputs=[x])  # error: no scalar


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 3))
        self.batched = sg.vmap(self.one)

    def one(self, x: Float[Tensor, "4"]) -> Float[Tensor, "3"]:
        return self.layers(x)

    def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 3"]:
        return self.batched(x)


def modules(x: Float[Tensor, "n 4"], y: Int[Tensor, "n"]) -> None:
    model = Net()

    def one_loss(weights, x, y):
        return F.cross_entropy(nn.functional_call(model, weights, x[None]), y[None])

    a = sg.vmap(one_loss, (None, 0, 0))(dict(model.named_parameters()), x, y)  # is (n,)
    b = sg.vmap(sg.grad(one_loss), (None, 0, 0))({"layers.0.bias": sg.ones(3)}, x, y)["layers.0.bias"]  # is (n, 3)
    nn.functional_call(model, {"layers.0.weight": sg.ones(4, 3)}, (x,))  # error: the given `layers.0.weight`
    sg.batchcheck(model, [x.T])  # error: x has shape (4, n)
