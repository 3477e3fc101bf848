import numpy as np
import pytest

import shapegrad as sg
from shapegrad.ops.fusing import fused


def gated(x, y, level):
    shifted = x - level
    return sg.where(shifted > 0, shifted * shifted, sg.exp(x) * y) + y / 3


FUSED = fused(gated)


def leaves(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [sg.tensor(rng.standard_normal(shape), dtype=dtype, requires_grad=True) for shape in shapes]


def results(function, *inputs):
    y = function(*inputs)
    found = sg.gradients((y * y).sum())
    return [y.detach(), *(found[x] for x in inputs if isinstance(x, sg.Tensor))]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13), ("float16", 2e-2)])
def test_values_and_gradients_are_those_of_the_ops(dtype, tolerance):
    x, y, level = leaves(dtype, *([(5, 19)] * 3 if dtype == "float16" else [(5, 19), (19,), (5, 1)]))
    for last in (level, 0.1, 1):
        assert FUSED(x, y, last)._node.operation.name == "fused_gated"
        for actual, expected in zip(results(FUSED, x, y, last), results(gated, x, y, last), strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def test_higher_derivatives_and_transforms_see_the_ops():
    x, y = leaves("float64", (4,), (4,))
    for transform in (sg.hessian, sg.jacobian, sg.vmap, sg.compile):
        actual, expected = (transform(lambda x, f=f: f(x, y, 0.2).sum())(x) for f in (FUSED, gated))
        np.testing.assert_allclose(actual.detach(), expected.detach(), 1e-12)


def test_an_eager_forward_pass_can_be_pulled_back_under_vmap():
    x, y, seeds = leaves("float32", (4,), (4,), (3, 4))
    actual, expected = (sg.vmap(sg.vjp(lambda x, f=f: f(x, y, 0.2), x)[1])(seeds)[0] for f in (FUSED, gated))
    np.testing.assert_allclose(actual.detach(), expected.detach(), 1e-6)


def test_other_dtypes_and_bad_shapes_go_to_the_ops():
    x, y = sg.arange(3), sg.ones(3, dtype="float64")
    np.testing.assert_array_equal(FUSED(x, y, 1), gated(x, y, 1), strict=True)
    with pytest.raises(sg.ShapeError, match="multiply"):
        FUSED(sg.ones(3), sg.ones(4), 1)


def test_an_input_that_no_gradient_reads_may_change():
    start, end = (x * 1 for x in leaves("float32", (3,), (3,)))
    mixed, limited = sg.lerp(start, end, 0.25), sg.clip(start, -1, 1)
    start.detach().zero_()
    assert sg.gradients(mixed.sum(), inputs=[start])[start].tolist() == [0.75] * 3
    with pytest.raises(RuntimeError, match="changed in place"):
        limited.sum().backward()


def test_functions_of_one_name_stay_apart():
    doubled, halved = fused(lambda x: x * 2), fused(lambda x: x / 2)
    assert [f(sg.ones(size)).tolist()[0] for size in (1, 2) for f in (doubled, halved)] == [2, 0.5, 2, 0.5]
