import numpy as np
import pytest

import shapegrad as sg
from tests.backends.lowered import native, normal

pytestmark = pytest.mark.usefixtures("instruction_set")

SIZES = [
    (1, 1, 1),
    (1, 7, 9000),
    (1, 261, 257),
    (2, 131, 590),
    (5, 1030, 77),
    (12, 70, 1100),
    (25, 150, 530),
    (70, 3, 5),
]


def int8_weights(rng, n, k):
    return rng.integers(-128, 128, (n, k), np.int8), rng.uniform(0.5, 1, (n, 1)).astype(np.float32) / 100


@pytest.mark.parametrize("thread_count", [1, 3])
def test_int8_weights_of_any_size(thread_count, threads):
    threads(thread_count)
    rng = np.random.default_rng(0)
    for m, n, k in SIZES:
        x, (values, scales), bias = normal(rng, m, k), int8_weights(rng, n, k), normal(rng, n)
        expected = x @ (values * scales.astype(float)).T + bias
        found = native("quantized_linear", x, values, scales, bias)
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.sqrt(k))


@pytest.mark.parametrize("size", [0, 1e-33, 1e-25, 1, 1e30, np.inf, np.nan])
def test_rounding_the_rows_survives_any_magnitude(size):
    """The largest sums that the integers can meet, too."""
    x, values = np.full((2, 1024), -size, np.float32), np.full((64, 1024), -128, np.int8)
    x[1] = 1
    found = native("quantized_linear", x, values, np.ones((64, 1), np.float32))
    np.testing.assert_allclose(found, np.repeat([[size], [-1]], 64, 1) * 128 * 1024, rtol=2e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_narrow_floats_of_any_size_in_either_layout(dtype, thread_count, threads):
    threads(thread_count)
    rng, dtype = np.random.default_rng(0), getattr(sg, dtype)
    for m, n, k in SIZES:
        # Small integers, so that only the result is rounded.
        x, w, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (k, n + 2), (n,)))
        expected = (x @ w[:, :n] + bias).astype(dtype)
        for weights in (w.astype(dtype)[:, :n], w.astype(dtype, order="F")[:, :n]):
            operands = x.astype(dtype), weights, bias.astype(dtype)
            found = native("matmul", *operands, transpose_a=False, transpose_b=False, activation=None)
            np.testing.assert_array_equal(found.astype(float), expected.astype(float))
