"""Linear algebra, as in the array API standard. The last two axes are the matrices, and any before them a batch."""

from numpy.linalg import LinAlgError

import shapegrad._methods  # noqa: F401
from shapegrad.core import spelling as _spelling
from shapegrad.ops.decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_norm,
    matrix_rank,
    norm,
    qr,
    slogdet,
    svd,
    svdvals,
)
from shapegrad.ops.manipulation import matrix_transpose
from shapegrad.ops.matmul import matmul
from shapegrad.ops.patterns import diagonal
from shapegrad.ops.products import cross, outer, tensordot, trace, vecdot
from shapegrad.ops.solving import det, inv, matrix_exp, matrix_power, pinv, solve, solve_triangular
from shapegrad.ops.statistics import vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_spelling.add_hints(__name__)
