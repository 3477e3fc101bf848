"""Special functions far from the ranges of their records, against SciPy."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import shapegrad as sg
from shapegrad.ops.special import log_gamma_slope

SIZES = np.concatenate([[0, 1, 24.99, 25, 25.01, np.inf, np.nan], np.geomspace(1e-12, 1e5, 120)])
LINE = np.concatenate([SIZES, -SIZES])


@pytest.mark.parametrize("name", ["erfcx", "log_ndtr", "ndtr", "ndtri", "entr", "i0e", "i1e", "bessel_j0", "bessel_j1"])
def test_a_function_is_accurate_on_the_whole_line(name):
    expected, floor = getattr(scipy.special, name.removeprefix("bessel_"))(LINE), 1e-13 if "bessel" in name else 1e-300
    np.testing.assert_allclose(getattr(sg.special, name)(sg.tensor(LINE)), expected, rtol=1e-11, atol=floor)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_the_incomplete_gamma_function_is_accurate_at_every_shape(name):
    a = np.array([0, 1e-3, 0.5, 1, 2, 3.7, 40, 1e3, 9e5, 2e6, 1e12, np.inf, np.nan, -1])[:, None]
    with np.errstate(invalid="ignore"):
        around = np.abs(a + np.sqrt(np.abs(a)) * np.array([-3, -1, 0, 0.1, 1, 3]))
    x = np.concatenate([around, np.broadcast_to([0, 1e-30, 1, 80, np.inf, np.nan, -1], (len(a), 7))], 1)
    found, expected = getattr(sg.special, name)(sg.tensor(a), sg.tensor(x)).numpy(), getattr(scipy.special, name)(a, x)
    np.testing.assert_allclose(found[:8], expected[:8], rtol=1e-10)
    np.testing.assert_allclose(found[8:], expected[8:], atol=2e-8)


def test_zeta_has_its_poles_and_takes_negative_starts():
    s, q = np.array([0.5, 1, 1.01, 2, 2.5, 3, 30])[:, None], np.array([-40.3, -2, -0.5, 0, 1e-3, 1, 1e4])
    np.testing.assert_allclose(
        sg.special.zeta(sg.tensor(s), sg.tensor(q)), scipy.special.zeta(s, q), rtol=1e-9, atol=1e-13
    )


@pytest.mark.parametrize("shape", [0.02, 0.7, 1.0, 3.0, 50.0, 1999.0, 2001.0, 1e5])
def test_the_slope_of_a_gamma_sample_is_that_of_its_quantile(shape):
    shares, step = np.array([1e-4, 0.1, 0.5, 0.9, 1 - 1e-4]), shape * 1e-5
    below, at, above = (np.log(scipy.stats.gamma.ppf(shares, shape + each)) for each in (-step, 0, step))
    np.testing.assert_allclose(log_gamma_slope(shape, sg.tensor(at)), (above - below) / (2 * step), rtol=1e-6)


def test_a_derivative_that_is_missing_raises():
    x = sg.tensor(2.5)
    with pytest.raises(NotImplementedError, match="no gradient for its exponent"):
        sg.grad(lambda s: sg.special.zeta(s, x))(x)
    with pytest.raises(NotImplementedError, match="one derivative"):
        sg.grad(sg.grad(lambda a: sg.special.gammainc(a, x)))(x)
