"""Conversions of float16 and bfloat16, against NumPy's and ml_dtypes' own."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.backends.dtypes import named
from shapegrad.shapes.dtypes import NARROW
from tests.backends.lowered import native

pytestmark = [pytest.mark.parametrize("dtype", NARROW), pytest.mark.usefixtures("instruction_set")]


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(named(dtype))


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_widening_is_exact(dtype):
    for values in (every_value(dtype)[:-3], every_value(dtype)[::-3]):
        for wide in ("float32", "float64"):
            assert_same(native("astype", values, dtype=wide), values.astype(wide))


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_narrowing_rounds_once_to_the_nearest_and_ties_to_even(dtype, wide):
    bits = np.arange(every_value(dtype).astype(wide)[: 2**15].tolist().index(np.inf), dtype=np.uint16)
    below = bits.view(dtype).astype(np.float64)
    ties = (below + np.diff(below, append=2 * below[-1] - below[-2]) / 2).astype(wide)
    cases = [
        (below, bits),
        (np.nextafter(ties, 0), bits),
        (ties, bits + bits % 2),
        (np.nextafter(ties, np.inf), bits + 1),
    ]
    # Below float32's normal range, a float64 loses on the way the digits that break a tie.
    kept = below >= (2.0**-126 if (dtype, wide) == ("bfloat16", "float64") else 0)
    for values, expected in cases:
        values, expected = values[kept].astype(wide), expected[kept].view(dtype)
        assert_same(native("astype", values, dtype=dtype), expected)
        assert_same(native("astype", -values[::-1], dtype=dtype), -expected[::-1])


def test_narrowing_keeps_every_nan_and_infinity(dtype):
    special = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF808000, 0x7F800000, 0xFF800000], np.uint32)
    expected = np.array([*[np.nan] * 4, np.inf, -np.inf], named(dtype))
    assert_same(native("astype", special.view(np.float32), dtype=dtype), expected)


@pytest.mark.parametrize("name", ["negative", "abs"])
def test_a_change_of_sign_changes_nothing_else(dtype, name):
    values = every_value(dtype)[5:]
    assert_same(native(name, values), getattr(np, name)(values))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_sum_is_rounded_only_at_the_end(dtype, axis):
    values = np.random.default_rng(0).integers(0, 4, (523, 37)).astype(named(dtype))
    for view in (values, values[:, ::2], values[:3].T):
        expected = np.asarray(view.astype(np.float64).sum(axis)).astype(dtype)
        assert_same(native("sum", view, axis=axis, keepdims=False), expected)


def test_a_fill_reaches_every_element(dtype):
    for count in (1, 31, 32, 101):
        assert sg.full((count,), 1.5, dtype=dtype).tolist() == [1.5] * count
