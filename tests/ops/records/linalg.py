"""A decomposition is tested through what it determines: the phase of a vector is free, but its projector is not."""

import math

import numpy as np

import shapegrad as sg
from shapegrad.linalg import LinAlgError
from shapegrad.ops.decompositions import failed_minor
from tests.ops.records import COMPLEX, FLOAT, Record, case, error, t

DTYPES = ("float32", "float64", "complex64", "complex128")


def record(name, cases, *errors, through=lambda library, results: results, reference=None, **options):
    op, reference = getattr(sg.linalg, name), reference or getattr(np.linalg, name)
    return Record(
        f"linalg.{name}",
        lambda *args, **kwargs: through(sg, op(*args, **kwargs)),
        lambda *args, **kwargs: through(np, reference(*args, **kwargs)),
        cases,
        errors,
        DTYPES,
        **{"tolerance": 10, **options},
    )


def invertible(*shape):
    return t(*shape, low=-1, high=1, then=lambda x: x + 3 * np.eye(x.shape[-1]))


def hermitian(*shape):
    return t(*shape, then=lambda x: x @ x.conj().mT + np.eye(x.shape[-1]))


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a, int(unitriangular)) if upper else np.tril(a, -int(unitriangular))
    inverse = np.linalg.inv(a + unitriangular * np.eye(a.shape[-1]))
    return inverse @ b if left else b @ inverse


def projectors(vectors):
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def of_eigh(library, results):
    return results.eigenvalues, projectors(results.eigenvectors)


def of_eig(library, results):
    values, vectors = (each + 0j for each in results)
    return (projectors(vectors) * values[..., None, None, :]).sum(-1)


def power_sums(library, values):
    return (values + 0j).sum(-1), (values**3 + 0j).sum(-1)


def of_svd(library, results):
    u, s, vh = results
    count = s.shape[-1]
    left, right = projectors(u), projectors(vh.mT)
    pairs = u[..., :, None, :count] * vh.mT[..., None, :, :count]
    return s, pairs, left[..., :count], left[..., count:].sum(-1), right[..., :count], right[..., count:].sum(-1)


def of_qr(library, results):
    q, r = results
    count = min(q.shape[-2], r.shape[-1])
    return q[..., :count], projectors(q[..., count:]).sum(-1), r


def leibniz(x):
    if x.shape[-2:] == (0, 0):
        return np.ones(x.shape[:-2], x.dtype)
    return sum((-1) ** j * x[..., 0, j] * leibniz(np.delete(x[..., 1:, :], j, -1)) for j in range(x.shape[-1]))


def matrix_rank(x, rtol=1e-6):
    values = np.linalg.svdvals(x)
    return (values > rtol * values[..., :1]).sum(-1)


NOT_SQUARE = error(sg.ShapeError, "rows and columns differ", t(2, 3))
NO_MATRIX = error(sg.ShapeError, "at least 2 axes", t(3))
NOT_FINITE = error(LinAlgError, "an infinity or a NaN", np.array([[1, np.inf], [0, 1]]))
RECTANGLES = [case(t(2, 3, 3)), case(t(4, 2)), case(t(2, 4))]
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def matrix_exp(x):
    values, vectors = np.linalg.eig(x)
    result = vectors * np.exp(values)[..., None, :] @ np.linalg.inv(vectors)
    return result if np.iscomplexobj(x) else result.real


def cholesky_solve(b, factor, upper=False):
    lower = np.triu(factor).conj().mT if upper else np.tril(factor)
    return np.linalg.solve(lower @ lower.conj().mT, b)


RECORDS = [
    record(
        "solve",
        [case(invertible(2, 3, 3), t(3, 4)), case(invertible(2, 3, 3), t(3)), case(invertible(3, 3), t(2, 3, 1))],
        error(LinAlgError, "solve: singular", np.ones((2, 2)), t(2)),
        error(sg.ShapeError, "numbers of rows differ", t(3, 3), t(2)),
    ),
    record(
        "solve_triangular",
        [
            *(case(invertible(3, 3), t(3, 2), upper=upper) for upper in (True, False)),
            case(t(2, 3, 3), t(3, 2), upper=True, unitriangular=True),
            case(invertible(3, 3), t(2, 4, 3), upper=False, left=False),
            case(t(3, 3), t(3), upper=True, left=False, unitriangular=True),
        ],
        error(sg.ShapeError, "numbers of rows differ", t(3, 3), t(3, 2), upper=True, left=False),
        reference=solve_triangular,
    ),
    Record(
        "failed_minor",
        failed_minor,
        lambda x: np.argmax(np.stack([np.linalg.det(x[..., :n, :n]) <= 0 for n in range(x.shape[-1] + 1)]), 0),
        [case(t(6, 3, 3, then=lambda x: x + x.mT + 2 * np.eye(x.shape[-1]))), case(hermitian(3, 3))],
        dtypes=FLOAT[:2],
        order=0,
    ),
    record("inv", [case(invertible(2, 3, 3))], NOT_SQUARE, error(LinAlgError, "singular", np.ones((2, 2))), order=3),
    record("det", [case(t(2, 3, 3)), case(t(1, 1))], NOT_SQUARE, NO_MATRIX, reference=leibniz, order=3),
    record("slogdet", [case(t(2, 3, 3))], NOT_SQUARE, order=3),
    record("pinv", RECTANGLES, NOT_FINITE),
    record(
        "matrix_power",
        [case(invertible(2, 3, 3), n) for n in (5, 0, 1, -2)],
        error(sg.ShapeError, "square", t(2, 3), 2),
        error(TypeError, "must be an integer", t(2, 2), 0.5),
    ),
    record(
        "cholesky",
        [case(hermitian(2, 3, 3)), case(hermitian(3, 3), upper=True)],
        NOT_SQUARE,
        error(LinAlgError, "not positive definite", -np.eye(2)),
        order=3,
    ),
    record("eigh", [case(hermitian(2, 3, 3))], NOT_SQUARE, NOT_FINITE, through=of_eigh, order=3),
    record("eigvalsh", [case(hermitian(2, 3, 3))], NOT_SQUARE),
    record("eig", [case(t(2, 3, 3))], NOT_SQUARE, NOT_FINITE, through=of_eig),
    record("eigvals", [case(t(2, 3, 3))], NOT_SQUARE, through=power_sums),
    record("svd", [*RECTANGLES, case(t(4, 2), False), case(t(2, 3), False)], NO_MATRIX, NOT_FINITE, through=of_svd),
    record("svdvals", RECTANGLES, NO_MATRIX),
    record(
        "qr",
        [*RECTANGLES, case(t(4, 2), "complete")],
        NO_MATRIX,
        error(ValueError, "mode must be", t(2, 2), "r"),
        through=of_qr,
    ),
    record(
        "matrix_rank",
        [*RECTANGLES, case(np.outer([1.0, 2, 3], [4, 5])), case(t(3, 3), rtol=0.5)],
        reference=matrix_rank,
    ),
    record(
        "matrix_norm",
        [case(t(2, 3, 4), keepdims=True), *(case(t(3, 2), ord=ord) for ord in MATRIX_ORDERS)],
        NO_MATRIX,
        error(ValueError, "ord must be", t(2, 2), ord=3),
    ),
    record(
        "norm",
        [case(t(2, 3, 4)), case(t(2, 3), 1), case(t(2, 3), 1, 0), case(t(2, 3, 2), "nuc", (2, 0), True)],
        error(sg.ShapeError, "does not apply to 3 axes", t(2, 2, 2), 2),
    ),
    Record(
        "linalg.matrix_exp",
        sg.linalg.matrix_exp,
        matrix_exp,
        [case(t(2, 3, 3)), case(t(2, 2, low=-1e-3, high=1e-3))],
        [error(sg.ShapeError, "rows and columns", t(2, 3))],
        (*FLOAT[:2], *COMPLEX),
    ),
    record(
        "lstsq",
        [case(t(5, 3), t(5, 2)), case(t(4, 2), t(4))],
        through=lambda library, results: (results[0], results[1].sum(), results[2], results[3]),
        needs_elements=True,
    ),
    Record(
        "logdet",
        sg.logdet,
        lambda x: np.log(np.linalg.det(x)),
        [case(t(2, 3, 3, then=lambda x: x + 7 * np.eye(*x.shape[-2:])))],
        dtypes=(*FLOAT[:2], *COMPLEX),
    ),
    Record(
        "cholesky_solve",
        sg.cholesky_solve,
        cholesky_solve,
        [case(t(2, 3, 4), t(3, 3, low=1)), case(t(3), t(2, 3, 3, low=1), upper=True)],
        dtypes=(*FLOAT[:2], *COMPLEX),
    ),
]
