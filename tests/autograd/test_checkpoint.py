import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


def train(call):
    sg.manual_seed(1)
    block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh())
    x = sg.randn(6, 4)
    call(block, call(block, x)).sum().backward()
    return [*(each.grad for each in block.parameters()), *block.buffers(), sg.rand(3)]


def test_gradients_statistics_and_random_state_equal_a_plain_run():
    for found, expected in zip(train(sg.checkpoint), train(lambda block, x: block(x)), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy())


def test_intermediate_values_are_not_kept():
    kept = []

    def segment(x):
        hidden = sg.exp(x)
        kept.append(weakref.ref(hidden._data))
        return {"square": hidden * hidden}

    x = sg.zeros(1).requires_grad_()
    y = sg.checkpoint(segment, x)["square"]
    assert [each() for each in kept] == [None]
    y.backward()
    assert [each() for each in kept] == [None, None]
    assert x.grad.item() == 2


def test_it_nests_and_has_higher_orders():
    def f(x):
        return sg.checkpoint(lambda x: sg.checkpoint(lambda x: x * x, x) * x, x)

    assert sg.grad(sg.grad(f))(2.0).item() == 12


def test_a_changed_input_is_an_error():
    x, shift = sg.ones(1).requires_grad_(), sg.ones(1)
    y = sg.checkpoint(lambda: sg.exp(x + shift))
    shift += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_a_function_that_does_something_else_the_second_time_is_an_error():
    ops = [sg.sin, sg.exp]
    y = sg.checkpoint(lambda x: ops.pop()(x), sg.ones(1).requires_grad_())
    with pytest.raises(RuntimeError, match="other ops"):
        y.backward()
