# fmt: off
"""Where an error stands, what its notes say, and that one cause gives one error."""

import shapegrad as sg
from jaxtyping import Float
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def helper(x: Tensor, w: Tensor) -> Tensor:
    return x @ w


def through_a_helper(x: Float[Tensor, "b i"], w: Float[Tensor, "o i"]) -> Tensor:
    return helper(x, w)  # error: in `helper` (-4) | did you mean `.T` on the right operand? (+0)


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(4, 5)
        self.last = nn.Linear(6, 2)
        self.scale = nn.Parameter(sg.ones(3))

    def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 2"]:
        y = self.last(self.first(x))  # error: the Linear is built here (-4)
        return F.relu(y).reshape(len(x), 2)

    def scaled(self, x: Float[Tensor, "b 4"]) -> Tensor:
        return x * self.scale  # error: the tensor of shape (3,) is made here (-7)


def callers_are_not_blamed(net: Net, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 2"]:
    return net(x) + Net()(x)


def each_mistake_is_reported(x: Float[Tensor, "m n"]) -> Float[Tensor, "m"]:
    y = x @ x  # error: inner sizes differ
    z = (y + x).T.sum(axis=5)
    a, b, c = x.shape  # error: cannot unpack (m, n) into 3 sizes
    x.shape[2]  # error: axis 2 is out of range
    q, k, v = x.chunk(2, axis=1)  # error: cannot unpack 2 pieces into 3 names
    stacked = sg.stack([x, x, x])
    q, k, v = stacked.unbind(0)
    q, k, v = stacked.unbind(1)  # error: numbers of pieces and of names differ
    return z


def expected_errors(x: Float[Tensor, "m n"]) -> None:
    import pytest

    with pytest.raises(sg.ShapeError):
        x @ x
    try:
        x @ x
    except ValueError:
        pass
