"""Ops over three spatial axes: the kernels run them and their gradients, and agree with NumPy."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

pytestmark = pytest.mark.usefixtures("instruction_set")

CALLS = {
    "conv": (lambda x, w, b: F.conv3d(x, w, b, padding=1), [(6, 4, 3, 3, 3), (6,)]),
    "conv, strided": (lambda x, w: F.conv3d(x, w, None, (3, 2, 1), (4, 0, 1), (2, 1, 1), 2), [(6, 2, 4, 2, 3)]),
    "conv, depthwise": (lambda x, w: F.conv3d(x, w, padding="same", groups=4), [(4, 1, 2, 3, 3)]),
    "transpose": (lambda x, w, b: F.conv_transpose3d(x, w, b, 2, (2, 1, 0), 1, 2, (2, 1, 1)), [(4, 3, 3, 2, 3), (6,)]),
    "max": (lambda x: F.max_pool3d(x.round(), 3, 2, 1, ceil_mode=True), []),
    "max, dilated": (lambda x: F.max_pool3d(x, 2, 1, dilation=2), []),
    "adaptive max": (lambda x: F.adaptive_max_pool3d(x, (2, 4, 3)), []),
    "average": (lambda x: F.avg_pool3d(x, 3, 2, 1, divisor_override=5), []),
    "trilinear": (lambda x: F.interpolate(x, (7, 3, 9), mode="trilinear"), []),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, dtype, tolerance):
    function, shapes = CALLS[name]
    rng = np.random.default_rng(0)
    inputs = [sg.tensor(rng.standard_normal(shape), dtype=dtype) for shape in [(2, 4, 5, 6, 7), *shapes]]

    def both(*inputs):
        y, pull_back = sg.vjp(function, *inputs)
        return y, *pull_back(y.sin())

    with sg.use_backend("numpy"):
        expected = both(*inputs)
    for actual, wanted in zip(both(*inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, tolerance * float(abs(wanted).max()))


def test_a_nan_is_the_maximum_and_a_tie_goes_to_the_first():
    x = sg.tensor([[-np.inf] * 8, [1, 5, 5, 0, 0, 5, 0, 0], [1, np.nan, 9, np.nan, 0, 0, 0, 9]]).reshape(1, 3, 2, 2, 2)
    values, positions = F.max_pool3d(x, 2, return_indices=True)
    np.testing.assert_array_equal(values.flatten(), [-np.inf, 5, np.nan])
    assert positions.flatten().tolist() == [0, 1, 3]
