"""Faults that autograd libraries have had, replayed on other values than were captured."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("error")]


def masked_attention(query):
    mask = sg.tensor([[False, False], [True, False]])
    return F.scaled_dot_product_attention(query, sg.eye(2), sg.eye(2), attn_mask=mask) * sg.tensor([1.0, 5.0])


CASES = {
    "broadcast batch axis": (lambda b: sg.arange(1.0, 5).reshape(2, 1, 2) @ b, [[1.0], [1.0]], [[4], [6]]),
    "one reduced axis": (lambda x: x.mean(axis=0) * sg.tensor([2, 6]), [[1.0, 2], [3, 4]], [[1, 3], [1, 3]]),
    "repeated indices": (lambda x: x[[2, 0, 2]] * sg.tensor([1, 10, 100]), [1.0, 2, 3], [10, 0, 101]),
    "ties": (sg.max, [5.0, 5, 1], [0.5, 0.5, 0]),
    "removable singularity": (lambda x: x ** sg.tensor([3, 1, 0]), [0.0, 0, 0], [0, 1, 0]),
    "empty tensor": (lambda x: x + sg.zeros(3, 0), [[1.0]] * 3, [[0]] * 3),
    "conjugate": (lambda z: sg.real(sg.exp(z)), 0.5j * np.pi, -1j),
    "real in, complex out": (lambda x: sg.imag(x * (2 + 3j)), 1.0, 3),
    "node used twice": (lambda x: (y := x**2) ** 2 + y, 3.0, 114),
    "overflow": (sg.sigmoid, [-150.0, 0, 150], [0, 0.25, 0]),
    "fully masked row": (masked_attention, [[1.0, 2], [3, 4]], [[0, 0], [0, 0]]),
}


@pytest.mark.parametrize("inside", [True, False], ids=["backward inside", "backward outside"])
@pytest.mark.parametrize(("function", "at", "expected"), CASES.values(), ids=CASES)
def test_the_gradient_is_right(function, at, expected, inside):
    def total(x):
        return function(x).sum()

    gradient = sg.compile(sg.grad(total)) if inside else sg.grad(sg.compile(total))
    x = sg.tensor(at)
    gradient(x + sg.rand(x.shape))
    found = gradient(x)
    assert found.dtype == x.dtype
    np.testing.assert_allclose(found.numpy(), np.array(expected, x.dtype), atol=1e-6, strict=True)


def test_a_graph_far_deeper_than_the_stack():
    def chain(x):
        for _ in range(1500):
            x = x + 1
        return x

    compiled = sg.compile(chain)
    for start in (1.0, 2.0):
        x = sg.tensor(start, requires_grad=True)
        y = compiled(x)
        y.backward()
        assert (y.item(), x.grad.item()) == (1500 + start, 1)


def test_a_saved_argument_that_changes_before_backward():
    weight = sg.ones(2, requires_grad=True)
    product = sg.compile(lambda x: (weight * x[:]).sum())
    for _ in range(2):
        x = sg.ones(2)
        y = product(x)
        x[0] = 9
        with pytest.raises(RuntimeError, match="changed in place"):
            y.backward()
