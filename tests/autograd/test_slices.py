"""Backward through many pieces of one tensor does work in proportion to the tensor, however many there are."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.core.primitive import Primitive

WIDTH = 6

PIECES = {
    "unbind": lambda x: x.unbind(0),
    "unbind columns": lambda x: x.T.unbind(1),
    "split": lambda x: x.split(2),
    "split by sizes": lambda x: x.split([1] * len(x)),
    "chunk": lambda x: x.chunk(len(x) // 2),
    "tensor_split": lambda x: x.tensor_split(len(x)),
    "iteration": list,
    "positions": lambda x: [x[index] for index in reversed(range(len(x)))],
    "positions in tensors": lambda x: [x[index] for index in sg.arange(len(x))],
    "narrow": lambda x: [x.narrow(0, index, 1) for index in range(len(x))],
}
JOINS = {
    "stack": lambda pieces: sg.stack(pieces).sum(),
    "concat": lambda pieces: sg.concat(pieces).sum(),
    "sum": lambda pieces: sum(pieces).sum(),
}


@pytest.fixture
def work(monkeypatch):
    """Return a function that counts the elements that the ops of a call compute. A view counts as one."""

    def count(function):
        sizes = []

        def counted(primitive, *inputs, **arguments):
            result = primitive.all(*inputs, **arguments)[0]
            sizes.append(1 if primitive.view else result.size + len(inputs))
            return result

        with monkeypatch.context() as patch:
            patch.setattr(Primitive, "__call__", counted, raising=False)
            function()
        return sum(sizes)

    return count


def cubes(x, pieces, join=JOINS["stack"]):
    return join([piece**3 for piece in pieces(x)])


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("pieces", PIECES)
def test_backward_is_linear_in_the_number_of_pieces(pieces, join, work):
    def backward(rows):
        x = sg.randn(rows, WIDTH, requires_grad=True)
        done = work(cubes(x, PIECES[pieces], JOINS[join]).backward)
        np.testing.assert_allclose(x.grad, 3 * x.numpy() ** 2, rtol=1e-5)
        return done

    assert 3 * backward(16) < backward(64) < 4.2 * backward(16)


@pytest.mark.parametrize("pieces", ["unbind", "split"])
def test_a_second_derivative_is_linear_too(pieces, work):
    def second(rows):
        x = sg.randn(rows, WIDTH, requires_grad=True)
        slope = sg.gradients(cubes(x, PIECES[pieces]), create_graph=True)[x]
        done = work(slope.sum().backward)
        np.testing.assert_allclose(x.grad, 6 * x.numpy(), rtol=1e-5)
        return done

    assert 3 * second(16) < second(64) < 4.2 * second(16)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("pieces", ["unbind", "chunk", "positions in tensors"])
def test_a_compiled_backward_gives_the_same_bits(pieces, dtype):
    slope = sg.grad(lambda x: cubes(x, PIECES[pieces]) + (x[1:] * x[:-1]).sum() + (x * x).sum())
    compiled = sg.compile(slope)
    for _ in range(3):
        x = sg.randn(8, WIDTH, dtype=dtype)
        np.testing.assert_array_equal(compiled(x), slope(x))


def test_slices_that_overlap_are_added_up_before_they_outweigh_the_tensor(monkeypatch, backend):
    x, held = sg.ones(40, WIDTH, requires_grad=True), []
    total = sum((x[:stop] * 2).sum() for stop in range(1, 41))

    def noted(primitive, *inputs, **arguments):
        held.append(sum(each.size for each in inputs if isinstance(each, sg.Tensor)))
        return primitive.all(*inputs, **arguments)[0]

    monkeypatch.setattr(Primitive, "__call__", noted, raising=False)
    total.backward()
    assert x.grad[:, 0].tolist() == list(range(80, 0, -2))
    assert x.size < max(held) <= 3 * x.size
