"""Values and gradients where a formula taken literally gives NaN, overflows or loses digits. All worked out by hand."""

import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")
INF, NAN = math.inf, math.nan

GRADIENTS = {
    "a power of 0": (lambda x: x**0, [0.0, 2], [0, 0]),
    "a power of 1 at 0": (lambda x: x**1, [0.0], [1]),
    "the exponent of 0": (lambda x: 0**x, [0.0, 2], [0, 0]),
    "abs at 0": (sg.abs, [0.0, -1], [0, -1]),
    "complex abs at 0": (sg.abs, [0j, 2j], [0, 1j]),
    "hypot at the origin": (lambda x: sg.hypot(x[0], x[1]), [0.0, 0], [0, 0]),
    "angle at the origin": (sg.angle, [0j], [0]),
    "a small divisor": (lambda x: 1e-30 / x, [1e-25], [-1e20]),
    "a tie in maximum": (lambda x: sg.maximum(x[0], x[1]), [1.0, 1], [0.5, 0.5]),
    "ties along an axis": (lambda x: x.min(1), [[1.0, 1], [3, 2]], [[0.5, 0.5], [0, 1]]),
    "ties in scatter_reduce": (
        lambda x: sg.scatter_reduce(x[:1], 0, sg.tensor([0, 0]), x[1:], "amax"),
        [5.0, 5, 1],
        [0.5, 0.5, 0],
    ),
    "NaN is the maximum": (sg.max, [NAN, 1], [1, 0]),
    "a bound of clip": (lambda x: x.clip(0, 1), [0.0, 1, 2], [1, 1, 0]),
    "an unselected infinity": (lambda x: sg.where(x < 9, x, 0), [1.0, INF], [1, 0]),
    "one zero in a product": (sg.prod, [2.0, 0, 3], [0, 6, 0]),
    "two zeros in a product": (sg.prod, [0.0, 0, 3], [0, 0, 0]),
    "a zero in a running product": (sg.cumulative_prod, [2.0, 0, 3], [1, 8, 0]),
    "the 2-norm at 0": (sg.norm, [0.0, 0], [0, 0]),
    "the 3-norm at 0": (lambda x: x.norm(3), [0.0, 0], [0, 0]),
    "a high norm of large values": (lambda x: x.norm(10), [1e10, 0], [1, 0]),
    "the distance of a point to itself": (lambda x: sg.cdist(x, x), [[0.0], [3]], [[-2], [2]]),
    "no spread": (sg.std, [1.0, 1], [0, 0]),
    "logsumexp of large ties": (sg.logsumexp, [1e10, 1e10], [0.5, 0.5]),
    "logsumexp of nothing": (sg.logsumexp, [-INF, -INF], [0, 0]),
    "logaddexp of nothing": (lambda x: sg.logaddexp(x[0], x[1]), [-INF, -INF], [0.5, 0.5]),
    "logcumsumexp from nothing": (lambda x: x.logcumsumexp(0), [-INF, -INF, 1e10, 0], [0, 0, 2, 0]),
    "sinc at 0": (sg.sinc, [0.0, 1e-4], [0, -(math.pi**2) / 3e4]),
    "zero times the log of zero": (lambda x: sg.xlogy(x, x), [0.0], [0]),
    "saturated tanh": (sg.tanh, [-150.0, 150], [0, 0]),
    "saturated gelu": (F.gelu, [-1e30, 1e30], [0, 1]),
    "saturated tanh gelu": (lambda x: F.gelu(x, "tanh"), [-1e30, 1e30], [0, 1]),
    "saturated silu": (F.silu, [-1e30, 1e30], [0, 1]),
    "saturated elu": (F.elu, [-1e30, 1e30], [0, 1]),
    "a singular determinant": (sg.linalg.det, [[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "equal eigenvalues": (sg.linalg.eigvalsh, [[1.0, 0], [0, 1]], [[1, 0], [0, 1]]),
    "equal singular values": (sg.linalg.svdvals, [[1.0, 0], [0, 1]], [[1, 0], [0, 1]]),
    "the pseudo-inverse of the identity": (sg.linalg.pinv, [[1.0, 0], [0, 1]], [[-1, -1], [-1, -1]]),
    "a repeat in gather": (lambda x: x.gather(0, sg.tensor([1, 1, -1])), [1.0, 2], [0, 3]),
    "a repeat in scatter": (lambda x: sg.zeros(1).scatter(0, sg.tensor([0, 0]), x), [1.0, 2], [0, 1]),
    "the mean of nothing beside it": (lambda x: (x + sg.zeros(0, 1)).mean(1), [1.0], [0]),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(("f", "data", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_the_gradient_of_the_sum(f, data, expected, compiled):
    gradient = sg.grad(lambda x: f(x).sum())
    if compiled:
        gradient = sg.compile(gradient)
        gradient(sg.ones_like(sg.tensor(data)))
    np.testing.assert_allclose(gradient(sg.tensor(data)), expected, rtol=1e-5, atol=1e-5)


def test_the_second_derivative_of_a_product_with_zeros():
    hessian_row = sg.grad(lambda x: sg.grad(sg.prod)(x)[0])
    assert hessian_row(sg.tensor([0.0, 0, 3])).tolist() == [0, 3, 0]


def test_the_fifth_derivative_of_a_composition():
    def f(x):
        return sg.exp(2 * sg.log(x)) * x**3 + sg.sin(x)

    for _ in range(5):
        f = sg.grad(f)
    assert f(sg.tensor(1.5, "float64")).item() == pytest.approx(120 + math.cos(1.5))


@pytest.mark.parametrize("axis", [0, 1])
def test_float32_sums_stay_accurate_on_any_axis(axis):
    # A float32 running total would be wrong by a tenth here, and would stop growing at 2**24 ones.
    tenths = sg.full((10**7, 2) if axis == 0 else (2, 10**7), 0.1)
    np.testing.assert_allclose(tenths.sum(axis), 1e6, rtol=1e-6)
    np.testing.assert_allclose(sg.einsum("ij->" + "ji"[axis], tenths), 1e6, rtol=1e-6)


def test_a_sum_of_10_to_the_8_elements_stays_accurate():
    assert sg.full((100,), 0.1).expand(10**6, 100).sum().item() == pytest.approx(1e7, rel=1e-6)


def test_the_variance_survives_a_large_mean():
    assert sg.var(sg.tensor([1e6, 1e6 + 1, 1e6 + 2]), correction=1).item() == 1


def test_half_precision_reductions_do_not_overflow_inside():
    x = sg.full((1000,), 300.0, dtype="float16")
    assert x.mean().item() == 300
    assert x.norm().item() == pytest.approx(300 * 1000**0.5, rel=1e-3)
    assert (x - x * (sg.arange(1000) % 2) * 2).std().item() == 300


def test_integers_beyond_double_precision_stay_exact():
    big = 2**62 + 1
    assert sg.arange(big, big + 2).tolist() == [big, big + 1]
    assert sg.tensor([big, 1]).sum().item() == big + 1
    assert sg.round(sg.tensor(big), 2).item() == big


def test_differences_of_pixels_do_not_wrap_round():
    dark, light = sg.tensor([[10]], "uint8"), sg.tensor([[200]], "uint8")
    assert sg.cdist(dark, light).item() == 190
    assert sg.lerp(light, dark, 0.5).item() == 105


def test_many_points_are_at_no_distance_from_themselves():
    points = (sg.randn(50, 64) + 10).requires_grad_()
    own = sg.cdist(points, points).diagonal()
    own.sum().backward()
    assert not own.any()
    assert not points.grad.any()


@pytest.mark.parametrize(
    ("value", "function", "expected", "slope"),
    [
        (6e4, lambda x: x / 100000, 0.6, 1e-5),
        (6e4, lambda x: x * 1e-8, 6e-4, 1e-8),
        (6e4, lambda x: x - 70000, -1e4, 1),
        (1e3, lambda x: 100000 / x, 100, -0.1),
        (6e4, lambda x: (x * 1).div_(100000), 0.6, 1e-5),
    ],
)
def test_a_python_number_is_not_rounded_to_float16(value, function, expected, slope, backend):
    x = sg.tensor([value], sg.float16, requires_grad=True)
    y = function(x)
    assert (y.dtype, y.item()) == (sg.float16, np.float16(expected))
    assert sg.gradients(y)[x].item() == np.float16(slope)
    compiled = sg.compile(function)
    assert [compiled(x.detach()).item() for _ in range(2)] == [y.item()] * 2


@pytest.mark.parametrize(
    ("widths", "expected"), [((-1, 2), [1, 2, 3, 1, 2]), ((2, -1), [1, 2, 0, 1, 2]), ((-1, -1), [1, 2])]
)
def test_circular_padding_wraps_only_what_is_left_after_cutting(widths, expected):
    x = sg.arange(4).view(1, 1, 4)
    assert F.pad(x, widths, "circular").flatten().tolist() == expected
    assert F.pad(x.mT[None], (0, 0, *widths), "circular").flatten().tolist() == expected


@pytest.mark.parametrize("offset", [2**40, -(2**50), sg.tensor(2**30, sg.int32)])
def test_statistics_keep_large_integers_apart(offset):
    x, start = sg.tensor([1, 3, 5], sg.int32) + sg.asarray(offset), int(offset)
    assert (x.median().item(), x[:2].median().item(), x.quantile(0.75).item()) == (start + 3, start + 2, start + 4)
    assert (x.var(correction=1).item(), x.std(correction=1).item(), sg.cov(x[None]).item()) == (4, 2, 4)
    assert sg.corrcoef(sg.stack([x, -x])).tolist() == [[1, -1], [-1, 1]]
    assert sg.cdist(x[:1, None], x[:, None]).tolist() == [[0, 2, 4]]
    assert sg.isclose(x, x[0], rtol=0, atol=2).tolist() == [True, True, False]
    assert x.var().dtype == x.std().dtype == sg.corrcoef(x[None]).dtype == sg.float32


def test_bincount_does_not_wrap_narrow_weights_round():
    assert sg.bincount(sg.tensor([0, 0]), sg.tensor([100, 100], sg.int8)).tolist() == [200]


def test_quantile_has_a_gradient_for_its_shares():
    x, q = sg.tensor([0.0, 10.0, 40.0], requires_grad=True), sg.tensor([0.25, 0.75, 1.0], requires_grad=True)
    result = x.quantile(q)
    result.sum().backward()
    assert (result.tolist(), q.grad.tolist(), x.grad.tolist()) == ([5, 25, 40], [20, 60, 0], [0.5, 1, 1.5])
    assert sg.gradcheck(lambda x, q: x.quantile(q, 1), [sg.randn(2, 5), sg.tensor(0.3)])


@pytest.mark.parametrize("joined", ["prepend", "append"])
def test_no_difference_joins_nothing_on(joined):
    assert sg.diff(sg.arange(3), 0, **{joined: sg.arange(2)}).tolist() == [0, 1, 2]


def test_take_along_dim_without_an_axis_flattens():
    x, indices = sg.arange(6).view(2, 3), sg.tensor([[2], [1]])
    assert sg.take_along_dim(x, indices).tolist() == x.take_along_dim(indices).tolist() == [2, 1]
    assert sg.take_along_axis(x, indices).tolist() == [[2], [4]]
