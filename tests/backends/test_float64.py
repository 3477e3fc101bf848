"""What the float64 build of the kernels must keep: its last places, its denormals, and its distance from float32."""

import math
from functools import cache

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from tests.backends.lowered import native
from tests.backends.test_approximations import sigmoid

MAGNITUDES = np.arange(1, 0x7FF << 52, (1 << 51) + 12_345_678_901_237, dtype=np.uint64).view(np.float64)
QUARTER_TURNS = np.arange(0, 90_000, 97) * (math.pi / 2)
EXP_ENDS = np.concatenate([np.linspace(-747, -700, 500), np.linspace(695, 710, 200)])
INPUTS = np.concatenate([MAGNITUDES, -MAGNITUDES, QUARTER_TURNS, EXP_ENDS, np.linspace(-7, 7, 20_001)])

ULPS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1),
    "expm1": (np.expm1, 2),
    "log1p": (np.log1p, 2),
    "log2": (np.log2, 2),
    "log10": (np.log10, 2.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "erf": (np.vectorize(math.erf, [float]), 3),
    "tanh": (np.tanh, 3),
    "sigmoid": (sigmoid, 3),
}


@cache
@np.errstate(all="ignore")
def exact(function):
    values = function(INPUTS.astype(np.longdouble))
    held = np.abs(values) < np.finfo(float).max
    return INPUTS[held], values[held]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wider float")
@pytest.mark.parametrize("name", ULPS)
def test_the_error_in_units_of_the_last_place(name, instruction_set):
    function, bound = ULPS[name]
    x, expected = exact(function)
    assert np.max(np.abs(native(name, x) - expected) / np.spacing(np.abs(expected).astype(float))) <= bound


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 10), (np.float64, 22)])
def test_whole_powers_and_their_logarithms_are_exact(instruction_set, dtype, reach):
    whole = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    np.testing.assert_array_equal(native("log2", np.ldexp(dtype(1), whole)), whole)
    whole = np.arange(-reach, reach + 1)
    np.testing.assert_array_equal(native("log10", np.array([f"1e{n}" for n in whole], dtype)), whole)
    exponents = np.arange(reach + 1, dtype=dtype)
    assert native("exp2", exponents).tolist() == [2**n for n in range(reach + 1)]
    assert native("pow", np.array(10, dtype), exponents).tolist() == [10**n for n in range(reach + 1)]


def test_powers_are_within_one_unit_of_the_c_librarys(instruction_set):
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(0.5, 2, 20_000), np.exp(random.uniform(-745, 709, 20_000))])
    y = random.uniform(-760, 709, x.size) * random.choice([1, 0.01], x.size) / np.log(x)
    expected = np.array(list(map(math.pow, x, y)))
    assert (abs(native("pow", x, y) - expected) <= np.spacing(expected)).all()
    bases, exponents = np.mgrid[1:40, 0:11].astype(float)
    np.testing.assert_array_equal(native("pow", bases, exponents), bases.astype(int) ** exponents.astype(int))


@pytest.mark.parametrize("name", ["sin", "expm1", "log1p", "tanh", "erf"])
def test_a_zero_keeps_its_sign(instruction_set, name):
    assert np.signbit(native(name, np.array([0.0, -0.0]))).tolist() == [False, True]


def test_gelu_and_its_slope(instruction_set):
    x = np.linspace(-40, 40, 4001)
    gate = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    slope = gate + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(native("gelu", x, approximate="none"), x * gate, 5e-16, 5e-16)
    np.testing.assert_allclose(native("gelu_gradient", np.ones_like(x), x, approximate="none"), slope, 0, 1e-15)


def test_every_thread_keeps_denormals_in_float64_alone(instruction_set, threads):
    threads(3)
    for dtype, kept in [(np.float64, True), (np.float32, False), (np.float64, True)]:
        x = np.full(400_000, np.finfo(dtype).tiny, dtype)
        assert (native("multiply", x, np.array(0.25, dtype)) == x / 4 * kept).all()
    assert native("softmax", np.array([0, -720, -np.inf]), axis=0).tolist() == [
        1,
        pytest.approx(math.exp(-720), 1e-9, 0),
        0,
    ]


def test_a_long_sum_loses_nothing(instruction_set):
    x = np.full((300_001, 5), 0.1)
    np.testing.assert_allclose(native("sum", x, axis=0, keepdims=False), math.fsum(x[:, 0]), 5e-16)
    np.testing.assert_allclose(native("sum", x, axis=None, keepdims=False), math.fsum(x.flat), 5e-16)
    x[7, :2], x[-9, 1] = np.inf, -np.inf
    np.testing.assert_array_equal(native("sum", x, axis=0, keepdims=False)[:2], [np.inf, np.nan])


def test_a_large_mean_does_not_swamp_a_norms_variance():
    x = np.random.default_rng(0).standard_normal((3, 6, 19, 21)) + 1e9
    for layer, axes in [(nn.BatchNorm2d(6), (0, 2, 3)), (nn.GroupNorm(1, 6), (1, 2, 3))]:
        expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
        np.testing.assert_allclose(layer.double()(sg.tensor(x)).detach().numpy(), expected, 0, 1e-5)


def test_a_compiled_step_computes_each_op_in_its_own_precision():
    def mixed(x, counts, weight):
        single = x.float()
        error = (single * 0.1).double() - x * 0.1
        tiny = (x * 1e-60 > 0) & (single * 1e-30 * 1e-30 == 0)
        return error, tiny, counts.double() > 2**24, ((x @ weight).float() + 1).double() / 3

    rng = np.random.default_rng(1)
    inputs = [*map(sg.tensor, (rng.random((5, 9)), np.arange(2**24 - 2, 2**24 + 3), rng.integers(9, size=(9, 4)) / 4))]
    with sg.use_backend("numpy"):
        expected = mixed(*inputs)
    compiled = sg.compile(mixed)
    for _ in range(2):
        for actual, wanted in zip(compiled(*inputs), expected, strict=True):
            np.testing.assert_array_equal(actual.numpy(), wanted.numpy(), strict=True)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_an_optimiser_keeps_its_constants_in_double(kind):
    def train():
        weights = [nn.Parameter(sg.linspace(-1, 2, size, dtype="float64")) for size in (37, 3)]
        optimizer = kind(weights, lr=0.1, weight_decay=0.3)
        for _ in range(3):
            optimizer.zero_grad()
            sum((each**4).sum() for each in weights).backward()
            nn.utils.clip_grad_norm_(weights, 0.7)
            optimizer.step()
        return weights[0].detach().numpy()

    with sg.use_backend("numpy"):
        expected = train()
    np.testing.assert_allclose(train(), expected, 0, 1e-14)
