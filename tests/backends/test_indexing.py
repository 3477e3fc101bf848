import numpy as np
import pytest

import shapegrad as sg
from shapegrad.shapes.rules.indexing import TENSOR, Slice
from tests.backends.lowered import broadcastable, native, normal, primitives, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")


def random_key(rng, shape):
    """Return a key for a tensor of `shape`, and its index arrays."""
    key, arrays, block = [], [], tuple(rng.choice([1, 4, 70], rng.integers(3)))
    skipped = range(start := rng.integers(len(shape) + 1), start + rng.integers(2))
    for axis, size in enumerate(shape):
        key += [None] * (rng.random() < 0.15)
        if axis in skipped:
            key.append(Ellipsis)
        elif (kind := rng.integers(4)) == 0:
            key.append(int(rng.integers(-size, size)))
        elif kind == 1:
            key.append(Slice(*[(None, None, None), (None, None, -2), (size // 2, 99, 1)][rng.integers(3)]))
        else:
            key.append(TENSOR)
            arrays.append(np.asarray(rng.integers(-size, size, broadcastable(rng, block), rng.choice(["i8", "i2"]))))
    return tuple(key), [scrambled(rng, each) for each in arrays]


def test_reading_adding_and_writing_at_any_key():
    rng = np.random.default_rng(0)
    for _ in range(100):
        x = scrambled(rng, normal(rng, *rng.choice([1, 3, 5, 18], rng.integers(1, 4))))
        key, arrays = random_key(rng, x.shape)
        name = "index" if arrays else "slice"
        picked = reference(name, x, *arrays, key=key)
        np.testing.assert_array_equal(native(name, x, *arrays, key=key), picked)

        values, name = scrambled(rng, normal(rng, *picked.shape)), f"{name}_gradient"
        expected = reference(name, values, *arrays, key=key, shape=x.shape)
        np.testing.assert_allclose(native(name, values, *arrays, key=key, shape=x.shape), expected, 1e-6, 1e-4)

        if arrays:
            expected = x.copy()
            primitives()["assign_at"].forward(expected, values, *arrays, key=key)
            native("assign_at", x, values, *arrays, key=key)
            np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gathers_and_scatters_along_an_axis(axis):
    rng = np.random.default_rng(1)
    x, source = scrambled(rng, normal(rng, 80, 6, 300)), scrambled(rng, normal(rng, 80, 6, 300))
    index = scrambled(rng, rng.integers(-6, 6, (70, 5, 290)))
    cases = [
        ("gather", x, index),
        ("gather", (x * 9).astype(np.int16), index),
        ("take_along_axis", x, index[:1, :1, :1].repeat(7, axis)),
        ("scatter", x, index, source),
        ("scatter_add", x, index, source),
        ("index_add", x, rng.integers(6, size=x.shape[axis]), source),
    ]
    for name, *arrays in cases:
        np.testing.assert_allclose(native(name, *arrays, axis=axis), reference(name, *arrays, axis=axis), 1e-6, 1e-5)


def test_an_index_that_repeats_very_often_adds_up_accurately():
    values, index = np.full(300_000, 0.1, np.float32), np.zeros(300_000, np.int64)
    assert native("index_gradient", values, index, key=(TENSOR,), shape=(2,))[0] == pytest.approx(30_000, rel=1e-7)


@pytest.mark.parametrize("bad", [4, -5, 2**62, -(2**63)])
def test_a_bad_index_raises_and_writes_nothing(bad):
    x, index, key = np.zeros((3, 4), np.float32), np.array([0] * 999 + [bad]), (Slice(), TENSOR)
    with pytest.raises(IndexError, match=f"index {bad} is out of range for axis 1 of size 4"):
        native("index", x, index, key=key)
    with pytest.raises(IndexError, match="out of range"):
        native("assign_at", x, np.ones((), np.float32), index, key=key)
    assert not x.any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_whole_rows_are_reduced_in_any_number_and_width(dtype):
    rng = np.random.default_rng(2)
    tolerance = {"float32": 3e-5, "float64": 1e-12, "float16": 4e-3}[dtype]
    for rows, count, width in [(1, 33, 8), (3, 1500, 131), (300, 5000, 64), (70_000, 700, 9), (600, 1, 300)]:
        x, source = (scrambled(rng, normal(rng, size, width).astype(dtype)) for size in (rows, count))
        ids = (rng.integers(-rows, rows, count) // rng.choice([1, 50], count)).astype(rng.choice(["i8", "i4"]))
        spread, factors = np.broadcast_to(ids[:, None], source.shape), normal(rng, count).astype(dtype)
        for name, arrays, arguments in [
            ("index_add", (x, np.sort(ids % rows), source), {"axis": 0}),
            ("scatter_add", (x, spread, source), {"axis": 0}),
            ("scatter_extreme", (x, spread, source), {"axis": 0, "largest": count > 1000}),
            ("bag_sums", (x, ids % rows, rng.integers(9, size=count), factors), {"bags": 10, "padding_idx": None}),
        ]:
            expected = reference(name, *arrays, **arguments)
            np.testing.assert_allclose(native(name, *arrays, **arguments), expected, tolerance, tolerance)


def test_a_row_that_repeats_very_often_adds_up_accurately():
    values, index = np.broadcast_to(np.float32(0.1), (300_000, 8)), np.zeros(300_000, np.int64)
    np.testing.assert_allclose(native("index_gradient", values, index, key=(TENSOR,), shape=(2, 8))[0], 30_000, 5e-7)


@pytest.mark.parametrize("shape", [(40_000,), (5000, 9), (3, 20_000)])
def test_scatters_give_the_same_bits_on_any_number_of_threads(shape):
    rng, before = np.random.default_rng(3), sg.get_num_threads()
    x, index = normal(rng, *shape), rng.integers(3, size=shape)
    calls = [(name, x, index, x, axis) for name in ("scatter", "scatter_add") for axis in (0, -1)]
    rows = np.tile(x.reshape(-1, 1), 8)
    calls.append(("index_add", rows[:50], rng.integers(50, size=x.size), rows, 0))
    found = []
    try:
        for threads in (1, 3):
            sg.set_num_threads(threads)
            found.append([native(name, *arrays, axis=axis) for name, *arrays, axis in calls])
    finally:
        sg.set_num_threads(before)
    np.testing.assert_equal(*found)
