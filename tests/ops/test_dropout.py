import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_a_share_p_is_dropped_and_the_rest_is_scaled_up(p, backend):
    y = F.dropout(sg.ones(400, 250), p).numpy()
    assert np.unique(y) == pytest.approx([0, 1 / (1 - p)])
    assert (y == 0).mean() == pytest.approx(p, abs=4 * (p * (1 - p) / y.size) ** 0.5)


def test_neighbours_and_successive_masks_are_independent():
    first, second = (F.dropout(sg.ones(256, 256), 0.5).numpy() - 1 for _ in range(2))
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1), np.roll(second, 1, axis=1)):
        assert abs((first * other).mean()) < 4 / 256


def test_the_seed_decides_the_mask_whatever_the_layout():
    x = sg.randn(9, 33)
    sg.manual_seed(3)
    expected = F.dropout(x, 0.5)
    sg.manual_seed(3)
    np.testing.assert_array_equal(F.dropout(sg.from_numpy(np.asfortranarray(x.numpy())), 0.5), expected)


def test_the_gradient_passes_where_the_value_did(backend):
    x = sg.ones(7, 19, requires_grad=True)
    y = F.dropout(x, 0.3)
    F.dropout(x, 0.3)
    y.sum().backward()
    np.testing.assert_array_equal(x.grad, y.detach())


def test_nothing_is_dropped_in_evaluation():
    x = sg.randn(2, 3, 4, 4)
    assert nn.Dropout(0.9).eval()(x) is x
    assert nn.Dropout2d(0.9).eval()(x) is x


def test_dropout2d_drops_whole_channels():
    y = nn.Dropout2d(0.5)(sg.ones(8, 8, 3, 3)).numpy()
    np.testing.assert_array_equal(y.min(axis=(2, 3)), y.max(axis=(2, 3)))
    assert set(np.unique(y)) == {0, 2}


def test_attention_drops_weights_after_the_softmax(backend):
    weights = F.scaled_dot_product_attention(sg.zeros(50, 4), sg.zeros(40, 4), sg.eye(40), dropout_p=0.2).numpy()
    assert np.unique(weights) == pytest.approx([0, 1 / 40 / 0.8])
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.04)


def test_attention_with_dropout_has_two_correct_derivatives():
    def attend(q, k, v):
        sg.manual_seed(1)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3, is_causal=True)

    inputs = [sg.randn(2, 4, 3, dtype=sg.float64) for _ in range(3)]
    assert sg.gradcheck(attend, inputs, fast_mode=True)
    assert sg.gradcheck(sg.grad(lambda *qkv: (attend(*qkv) ** 2).sum()), inputs, fast_mode=True)
