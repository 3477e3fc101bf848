import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


def with_gradients(*gradients):
    parameters = [nn.Parameter(sg.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return [*parameters, nn.Parameter(sg.ones(1))]


@pytest.mark.parametrize(("order", "norm"), [(2, 5), (1, 7), (math.inf, 4)])
@pytest.mark.parametrize("unit", [1, 1e25])
def test_long_gradients_shrink_to_the_limit(backend, order, norm, unit):
    first, second, _ = parameters = with_gradients(sg.tensor([3.0 * unit]), sg.tensor([[0, -4.0 * unit]]))
    assert nn.utils.clip_grad_norm_(parameters, 2, order).item() == pytest.approx(norm * unit)
    np.testing.assert_allclose([first.grad[0], second.grad[0, 1]], [6 / norm, -8 / norm], rtol=1e-5)


def test_short_gradients_keep_their_bits(backend):
    parameters = with_gradients(gradient := sg.randn(37))
    before = gradient.tolist()
    nn.utils.clip_grad_norm_(parameters, 100)
    assert parameters[0].grad.tolist() == before


def test_more_gradients_than_one_kernel_step_holds():
    parameters = with_gradients(*[sg.ones(size) for size in range(70)], sg.ones(300, 300).T)
    norm = math.sqrt(sum(range(70)) + 90_000)
    assert nn.utils.clip_grad_norm_(parameters, 1).item() == pytest.approx(norm)
    np.testing.assert_allclose(nn.utils.parameters_to_vector(each.grad for each in parameters[:-1]), 1 / norm, 1e-6)


def test_a_nan_spreads_or_raises(backend):
    parameters = with_gradients(sg.tensor([1.0]), sg.tensor([math.nan]))
    with pytest.raises(RuntimeError, match="is nan"):
        nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert parameters[0].grad.item() == 1
    nn.utils.clip_grad_norm_(parameters, 1)
    assert math.isnan(parameters[0].grad.item())


def test_no_gradients_have_norm_0():
    assert nn.utils.clip_grad_norm_(with_gradients(), 1).item() == 0


def test_values_are_clipped_one_by_one():
    parameters = with_gradients(sg.tensor([-3.0, 0.5]))
    nn.utils.clip_grad_value_(parameters, 1)
    assert parameters[0].grad.tolist() == [-1, 0.5]


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(sg.tensor([1.0, 2.0, 3.0]), layer.parameters())
    assert (layer.weight.tolist(), nn.utils.parameters_to_vector(layer.parameters()).tolist()) == ([[1, 2]], [1, 2, 3])
