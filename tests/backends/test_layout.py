import numpy as np
import pytest

from shapegrad.backends.native.builder import Builder
from tests.backends.lowered import native, normal, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64", "complex128"])
def test_a_copy_between_any_layouts(dtype, threads):
    threads(2)
    rng = np.random.default_rng(0)
    shapes = [tuple(rng.choice([0, 1, 3, 10, 16, 21], rng.integers(4))) for _ in range(30)]
    for shape in [*shapes, *[(150, 301), (3, 40, 500), (9000, 5)] * 3]:
        x = np.asarray(np.round(normal(rng, *shape))).astype(dtype)
        target = scrambled(rng, np.zeros_like(x))
        native("assign", target, scrambled(rng, x))
        np.testing.assert_array_equal(target, x)


def test_a_reshape_is_a_view_exactly_where_numpy_makes_one():
    rng = np.random.default_rng(1)
    for _ in range(100):
        x = scrambled(rng, normal(rng, 2, 6, 1, 4))
        shape = [(48,), (12, 4), (2, 24), (2, 3, 2, 2, 2), (4, 12), (2, 2, 12), (1, 2, 6, 4, 1)][rng.integers(7)]
        assert (Builder().input(x).reshape(shape) is not None) == np.shares_memory(x.reshape(shape), x)
        np.testing.assert_array_equal(native("reshape", x, shape=shape), x.reshape(shape))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joins_and_rolls(axis):
    rng = np.random.default_rng(2)
    parts = [scrambled(rng, normal(rng, 3, 4, 19)) for _ in range(3)]
    np.testing.assert_array_equal(native("concat", *parts, axis=axis), np.concatenate(parts, axis))
    np.testing.assert_array_equal(native("stack", *parts, axis=axis), np.stack(parts, axis))
    rolled = native("roll", parts[0], shift=(-23, 2), axis=(axis, 1))
    np.testing.assert_array_equal(rolled, np.roll(parts[0], (-23, 2), (axis, 1)))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding(mode):
    x, widths = normal(np.random.default_rng(3), 2, 4, 5), ((0, 0), (3, 1), (2, 4))
    padded = native("pad", x, np.zeros((), np.float32), widths=widths, mode=mode)
    np.testing.assert_array_equal(padded, np.pad(x, widths, mode))
