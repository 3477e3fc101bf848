"""The kernels that sort, scan, draw and measure distances, against NumPy."""

import numpy as np
import pytest

import shapegrad as sg
from tests.backends.lowered import native, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")


def lines(rng, length):
    """Ties, runs in both directions, every magnitude, and the values that have no plain order."""
    odd = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-42, -1e-41, 1], length)
    wide = rng.standard_normal(length) * 10 ** rng.uniform(-30, 30, length)
    ramp = np.arange(length) - length / 2
    return np.stack([rng.standard_normal(length) * 50, rng.integers(3, size=length), ramp, -ramp, 0 * ramp, odd, wide])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "int8", "uint64", "uint16", "bool"])
@np.errstate(all="ignore")
def test_ranks_are_those_of_a_stable_sort(dtype):
    rng = np.random.default_rng(0)
    for length in (1, 24, 25, 300, 3000):
        x = scrambled(rng, lines(rng, length).astype(dtype))
        ascending = np.argsort(x, stable=True)
        descending = length - 1 - np.argsort(x[:, ::-1], stable=True)[:, ::-1]
        for expected, flag in ((ascending, False), (descending, True)):
            np.testing.assert_array_equal(native("argsort", x.T, axis=0, descending=flag), expected.T)
            for k in {0, 1, length // 50, length // 3}:
                np.testing.assert_array_equal(native("topk", x, k=k, axis=-1, largest=flag), expected[:, :k])
        for first in {0, length // 60, length // 2, length - 1}:
            found = native("ranked", x, first=first, count=min(2, length - first), axis=1)
            np.testing.assert_array_equal(found, ascending[:, first : first + 2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(700,), (3, 1100), (70, 9, 60), (0, 4)])
def test_scans_along_each_axis_of_any_layout(shape, dtype):
    rng = np.random.default_rng(1)
    values = rng.choice([np.nan, np.inf, -np.inf, 1, 0.9, -1.1], shape, p=[0.0005] * 3 + [0.3, 0.35, 0.3485])
    for axis in range(-1, len(shape) - 1):
        x = scrambled(rng, values.astype(dtype))
        for name in ("cumulative_sum", "cumulative_prod", "logcumsumexp"):
            np.testing.assert_allclose(native(name, x, axis=axis), reference(name, x, axis=axis), 1e-6, 1e-9)
        for largest in (False, True):
            expected = reference("running_extreme", x, axis=axis, largest=largest)
            np.testing.assert_array_equal(native("running_extreme", x, axis=axis, largest=largest), expected)
        terms, factors = (scrambled(rng, rng.uniform(-1, 1, shape).astype(dtype)) for _ in range(2))
        expected = reference("linear_scan", terms, factors, axis=axis)
        np.testing.assert_allclose(native("linear_scan", terms, factors, axis=axis), expected, 1e-6, 1e-9)


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_draws_are_numpys_bit_for_bit(seed):
    key = np.array([seed, 7], np.uint64)
    for name, method, dtype in [
        ("normal", "standard_normal", "float32"),
        ("uniform", "random", "float32"),
        ("uniform", "random", "float64"),
    ]:
        expected = getattr(np.random.Generator(np.random.Philox(key=key)), method)((301, 333), np.dtype(dtype))
        np.testing.assert_array_equal(native(name, key, shape=(301, 333), dtype=dtype), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (101, 35, 3), (7, 261, 19), (5, 18, 515)])
def test_distances_and_their_gradient(m, n, d, order, dtype):
    rng = np.random.default_rng(2)
    x, y, weights = (scrambled(rng, rng.normal(100, 1, each).astype(dtype)) for each in [(2, m, d), (n, d), (2, m, n)])
    y[0] = x[0, 0]
    gaps, tolerance = x[:, :, None].astype(np.float64) - y, 30 * np.finfo(dtype).eps
    np.testing.assert_allclose(native("distances", x, y, order=order), np.linalg.norm(gaps, order, -1), tolerance)
    terms = weights[..., None] * (np.sign(gaps) if order == 1 else gaps)
    error = np.abs(native("distances_gradient", x, y, weights, order=order) - terms.sum(2))
    assert (error <= tolerance * np.abs(terms).sum(2)).all()


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_points_far_outside_an_image_or_nowhere_are_read_as_by_definition(mode, padding):
    rng = np.random.default_rng(3)
    image = rng.standard_normal((2, 11, 1, 5)).astype("f4")
    grid = rng.choice([np.nan, np.inf, -np.inf, 1e30, -77.3, 1, -1, 0.3, 2.6], (2, 30, 20, 2)).astype("f4")
    grid[np.abs(grid) == 1e30] = 3 if padding == "reflection" else 1e30
    for align_corners in (False, True):
        found = []
        for backend in ("native", "numpy"):
            with sg.use_backend(backend):
                found.append(
                    sg.nn.functional.grid_sample(sg.tensor(image), sg.tensor(grid), mode, padding, align_corners)
                )
        np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_over_any_axes(dtype):
    rng = np.random.default_rng(4)
    for axis in (None, 0, -1, (0, 2), ()):
        x = scrambled(rng, rng.uniform(0.9, 1.1, (35, 3, 70)).astype(dtype))
        for each in (x, x.copy()):
            expected = reference("prod", each, axis=axis, keepdims=True)
            np.testing.assert_allclose(
                native("prod", each, axis=axis, keepdims=True), expected, 1e3 * np.finfo(dtype).eps
            )


def test_a_product_of_float32_may_pass_through_what_float32_cannot_hold():
    x = np.array([1e30] * 4 + [1e-30] * 4 + [2] * 12, np.float32)
    assert native("prod", x, axis=None, keepdims=False) == pytest.approx(4096, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 7, 30, 64, 93, 400])
def test_fourier_transforms(n, dtype):
    rng = np.random.default_rng(5)
    for length, axis, norm in [(n, -1, "backward"), (n + 3, 0, "ortho"), (n // 3 + 1, 1, "forward")]:
        real, imaginary = np.moveaxis(rng.standard_normal((2, 3, 7, length)), -1, axis % 3 + 1).astype(dtype)
        for name, x in [
            ("rfft", real),
            ("fft", real),
            *((name, real + 1j * imaginary) for name in ("fft", "ifft", "irfft")),
        ]:
            expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), n, axis, norm)
            for each in (x.copy(), scrambled(rng, x)):
                error = np.abs(native(name, each, n=n, axis=axis, norm=norm) - expected).max()
                assert error <= 8 * np.finfo(dtype).eps * np.abs(expected).max()


def test_the_likelihood_skips_ignored_labels_and_checks_the_others():
    scores, labels = np.arange(12, dtype="f4").reshape(3, 4).T, np.array([2, -100, 0, 1])
    assert native("likelihood", scores, labels, ignore_index=-100, mean=False) == -(8 + 2 + 7)
    assert native("likelihood", scores, labels, ignore_index=-100, mean=True) == np.float32(-17 / 3)
    with pytest.raises(IndexError, match="label -100 is out of range for 3 classes"):
        native("likelihood", scores, labels, ignore_index=0, mean=True)
