"""The factorisations at sizes that take every path, judged by their residuals and by NumPy's LAPACK."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import shapegrad as sg
from tests.backends.lowered import native, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")

SHAPES = [(1, 1), (70, 3, 3), (2, 1, 16, 16), (17, 17), (3, 25, 25), (49, 49), (203, 203)]


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


def assert_close(actual, expected, roundings=50):
    assert np.abs(actual - expected).max() <= roundings * np.finfo(actual.dtype).eps * np.abs(expected).max()


def positive_definite(rng, shape, dtype):
    x = rng.standard_normal(shape)
    return (x @ x.mT / shape[-1] + np.eye(shape[-1])).astype(dtype)


def needs_pivots(rng, shape, dtype):
    return rng.permutation(positive_definite(rng, shape, dtype), axis=-2)


@pytest.mark.parametrize("count", [1, 3])
def test_cholesky_and_its_gradient_read_one_triangle(dtype, threads, count):
    threads(count)
    rng = np.random.default_rng(0)
    for shape in [*SHAPES, (530, 530)][: 7 + (count > 1)]:
        a, gradient = positive_definite(rng, shape, dtype), rng.standard_normal(shape).astype(dtype)
        above = np.triu(np.full(shape, np.nan, dtype), 1)
        factor = native("cholesky", scrambled(rng, a + above), lower_only=True)
        assert_close(factor, np.linalg.cholesky(a.astype(float)))
        assert not np.triu(factor, 1).any()
        assert_close(native("cholesky", a + np.triu(a, 1) - np.tril(a, -1), lower_only=False), factor)
        pulled = native("cholesky_gradient", scrambled(rng, gradient + above), scrambled(rng, factor))
        assert_close(pulled, reference("cholesky_gradient", gradient, factor))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_a_triangular_solution_leaves_no_residual(dtype, upper, unit):
    rng = np.random.default_rng(1)
    for shape in SHAPES:
        n = shape[-1]
        read = np.tri(n, k=-int(unit), dtype=bool).T if upper else np.tri(n, k=-int(unit), dtype=bool)
        a = positive_definite(rng, shape, dtype)
        for columns in (1, 5, 83):
            b = rng.standard_normal((n, columns)).astype(dtype)
            given = scrambled(rng, np.where(read, a, np.nan)), scrambled(rng, b)
            x = native("solve_triangular", *given, upper=upper, unit=unit, as_general=False)
            assert_close(((a * read + unit * np.eye(n)) @ x).astype(dtype), b)


@pytest.mark.parametrize("count", [1, 3])
def test_solutions_inverses_and_determinants_pivot(dtype, threads, count):
    threads(count)
    rng = np.random.default_rng(2)
    for shape in SHAPES:
        a = scrambled(rng, needs_pivots(rng, shape, dtype))
        for right in [shape[-1:], (2, *shape[:-1], 7)]:
            b = scrambled(rng, rng.standard_normal(right).astype(dtype))
            assert_close(native("solve", a, b), reference("solve", a, b))
        assert_close(native("inv", a), reference("inv", a))
        np.testing.assert_array_equal(native("slogdet", a), reference("slogdet", a)[0])
        assert_close(native("det", a / 2), reference("det", a / 2), 10 * shape[-1])


def test_a_determinant_survives_partial_products_out_of_range(dtype):
    large = np.finfo(dtype).max ** 0.75
    assert_close(native("det", np.diag(np.array([large, large, -1 / large, 1 / large], dtype))), -1)
    sign, logarithm = sg.linalg.slogdet(sg.tensor(np.stack([np.eye(40) * large, np.ones((40, 40))]).astype(dtype)))
    assert sign.tolist() == [1, 0]
    np.testing.assert_allclose(logarithm.numpy(), [40 * np.log(large), -np.inf], rtol=1e-6)


@pytest.mark.parametrize("row", [0, 15, 16, 59])
def test_one_bad_matrix_in_a_batch_is_found(dtype, row):
    a = positive_definite(np.random.default_rng(3), (3, 60, 60), dtype)
    a[1, row] = a[1, :, row] = 0
    assert native("failed_minor", a).tolist() == [0, row + 1, 0]
    assert native("det", a)[1] == 0
    with pytest.raises(LinAlgError, match="cholesky: matrix is not positive definite"):
        native("cholesky", a, lower_only=False)
    with pytest.raises(LinAlgError, match="inv: singular"):
        native("inv", a)
    with pytest.raises(LinAlgError, match="solve_triangular: singular"):
        native("solve_triangular", a, a, upper=True, unit=False, as_general=False)
    a[1, row, row] = np.nan
    assert native("failed_minor", a).tolist() == [0, row + 1, 0]
    assert np.isnan(native("det", a)).tolist() == [False, True, False]
