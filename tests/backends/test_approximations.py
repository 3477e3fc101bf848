"""Holds each approximated function to the error bound that docs/kernels.md states for it."""

import math
from functools import cache

import numpy as np
import pytest

from tests.backends.lowered import native

pytestmark = pytest.mark.usefixtures("instruction_set")

MAGNITUDES = np.arange(0x00800000, 0x7F800000, 200_003, dtype=np.uint32).view(np.float32)
INPUTS = np.concatenate([MAGNITUDES, -MAGNITUDES, np.linspace(-12, 12, 20_001, dtype=np.float32)])
SMALLEST = 1e-35
"""Smaller results pass through denormals, which are flushed."""


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normal_cdf(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def cubic(x):
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)


def tanh_gelu_slope(x):
    return sigmoid(cubic(x)) * (1 + x * sigmoid(-cubic(x)) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x**2))


ULPS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1),
    "expm1": (np.expm1, 2),
    "log1p": (np.log1p, 2),
    "log2": (np.log2, 2),
    "log10": (np.log10, 2.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "rsqrt": (lambda x: x**-0.5, 2),
    "erf": (np.vectorize(math.erf), 3),
    "tanh": (np.tanh, 3),
    "sigmoid": (sigmoid, 3),
}
ABSOLUTE = {
    "silu": (lambda x: x * sigmoid(x), 2e-7),
    "gelu none": (lambda x: x * normal_cdf(x), 2e-7),
    "gelu tanh": (lambda x: x * sigmoid(cubic(x)), 2e-7),
    "silu_gradient": (lambda x: sigmoid(x) * (1 + x * sigmoid(-x)), 1.5e-6),
    "gelu_gradient none": (lambda x: normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi), 4e-7),
    "gelu_gradient tanh": (tanh_gelu_slope, 3e-6),
}


@cache
@np.errstate(all="ignore")
def exact(function):
    """Return the inputs whose results a float32 can hold, and those results in float64."""
    values = function(INPUTS.astype(np.float64))
    held = np.abs(values) < np.finfo(np.float32).max
    return INPUTS[held], values[held]


@pytest.mark.parametrize("name", ULPS)
def test_the_error_in_units_of_the_last_place(name):
    function, bound = ULPS[name]
    x, expected = exact(function)
    unit = np.spacing(np.abs(expected).astype(np.float32)).astype(np.float64)
    assert (np.abs(native(name, x) - expected) <= np.where(np.abs(expected) < SMALLEST, SMALLEST, bound * unit)).all()


@pytest.mark.parametrize("case", ABSOLUTE)
def test_the_error_as_a_share_of_the_result_or_of_one(case):
    function, bound = ABSOLUTE[case]
    name, _, approximate = case.partition(" ")
    x, expected = exact(function)
    inputs = [np.ones_like(x), x] if name.endswith("gradient") else [x]
    actual = native(name, *inputs, **{"approximate": approximate} if approximate else {})
    assert np.max(np.abs(actual - expected) / np.maximum(np.abs(expected), 1)) <= bound
