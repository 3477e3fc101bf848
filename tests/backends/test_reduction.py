import numpy as np
import pytest

from shapegrad.backends.native import _runtime
from tests.backends.lowered import SANITIZED, native, normal, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    shapes = [tuple(rng.choice([1, 2, 3, 9, 17, 33], rng.integers(5))) for _ in range(count)]
    for shape in [*(shape for shape in shapes if np.prod(shape) < 30_000), *[(70_001,), (301, 1030), (40_000, 3)] * 3]:
        axes = tuple(int(axis) for axis in np.flatnonzero(rng.random(len(shape)) < 0.5))
        yield rng, normal(rng, *shape), {"axis": axes if rng.random() < 0.8 else None, "keepdims": rng.random() < 0.5}


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_floats_over_any_axes_in_any_layout(name):
    for rng, x, arguments in random_cases(0, 50):
        x.flat[rng.integers(x.size)] = rng.choice([np.nan, np.inf, 0, 0, 0])
        actual = native(name, scrambled(rng, x), **arguments)
        np.testing.assert_allclose(actual, reference(name, x, **arguments), rtol=1e-6, atol=5e-5)


@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", bool), ("sum", "int8"), ("max", int), ("any", "f4"), ("all", bool)]
)
def test_integers_and_truth(name, dtype):
    for rng, x, arguments in random_cases(1, 15):
        x = np.asarray(np.trunc(x * 3)).astype(dtype)
        np.testing.assert_array_equal(native(name, scrambled(rng, x), **arguments), reference(name, x, **arguments))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_extreme_or_nan_is_found(name):
    for rng, x, _ in random_cases(2, 30):
        x = np.asarray(np.round(x))
        x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf, 0])
        arguments = {"axis": int(rng.integers(-x.ndim, x.ndim)) if x.ndim > 1 else None, "keepdims": False}
        np.testing.assert_array_equal(native(name, scrambled(rng, x), **arguments), reference(name, x, **arguments))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_long_sum_is_accurate_and_the_same_on_any_number_of_threads(axis, threads):
    x = np.full((1_000_000, 2) if axis == 0 else (2, 1_000_000), 0.1, np.float32)
    x[::3, ::7] = 0.7
    sums = []
    for count in (1, 3):
        threads(count)
        sums.append(native("sum", x, axis=axis, keepdims=False))
    np.testing.assert_array_equal(*sums)
    np.testing.assert_allclose(sums[0], x.sum(axis, np.float64), rtol=3e-7)


def test_a_sum_of_10_to_the_8_elements_stays_accurate_on_any_axis(instruction_set):
    if SANITIZED or instruction_set != _runtime.instruction_sets()[0]:
        pytest.skip("too slow")
    x = np.full(10**8, 0.1, np.float32)
    for shape, axis in (-1, 0), ((-1, 2), 0), ((2, -1), 1), ((2, -1, 5), 1), ((10, 10, -1), (0, 2)):
        sums = native("sum", x.reshape(shape), axis=axis, keepdims=False)
        np.testing.assert_allclose(sums, float(x[0]) * x.size / sums.size, rtol=3e-7)


def test_broadcast_axes():
    x = np.broadcast_to(normal(np.random.default_rng(4), 5, 1, 3, 1), (5, 6, 3, 20))
    for axis in 0, 1, (1, 2), (0, 3), None:
        for name in "sum", "mean", "max":
            actual = native(name, x, axis=axis, keepdims=False)
            np.testing.assert_allclose(actual, reference(name, x, axis=axis, keepdims=False), rtol=1e-6, atol=1e-6)
