"""Rules of linear algebra. The last two axes are the matrices, and any before them a batch."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.dtypes import NARROW, DType
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.manipulation import require_matrices
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def working_dtype(sizes: Solver, *inputs: Spec) -> DType:
    """LAPACK and the FFT have no half precision, so narrow floats are widened, as integers are."""
    dtype = sizes.promote(*inputs, floating=True)
    return sizes.cast(inputs, "float32") if dtype in NARROW else dtype


def matrices(sizes: Solver, x: Spec) -> Spec:
    require_matrices(x)
    return Spec(x.shape, working_dtype(sizes, x))


def square(sizes: Solver, x: Spec) -> Spec:
    result = matrices(sizes, x)
    sizes.require_equal(x.shape[-2], x.shape[-1], "numbers of rows and columns")
    return result


def cholesky(sizes: Solver, x: Spec, *, lower_only: bool) -> Spec:
    return square(sizes, x)


def cholesky_gradient(sizes: Solver, gradient: Spec, factor: Spec) -> Spec:
    return Spec(square(sizes, factor).shape, working_dtype(sizes, gradient, factor))


def det(sizes: Solver, x: Spec) -> Spec:
    return Spec(x.shape[:-2], square(sizes, x).dtype)


def failed_minor(sizes: Solver, x: Spec) -> Spec:
    return Spec(det(sizes, x).shape, "int32")


def slogdet(sizes: Solver, x: Spec) -> tuple[Spec, Spec]:
    sign = det(sizes, x)
    return sign, Spec(sign.shape, dtypes.real_of(sign.dtype))


def solve(sizes: Solver, a: Spec, b: Spec) -> Spec:
    square(sizes, a)
    if b.ndim == 0:
        raise ShapeError("the right-hand side must have at least 1 axis")
    rows = -1 if b.ndim == 1 else -2
    sizes.require_equal(a.shape[-1], b.shape[rows], "numbers of rows", (-2, rows))
    return Spec((*sizes.broadcast(a.shape[:-2], b.shape[:-2]), *b.shape[rows:]), working_dtype(sizes, a, b))


def solve_triangular(sizes: Solver, a: Spec, b: Spec, *, upper: bool, unit: bool, as_general: bool) -> Spec:
    return solve(sizes, a, b)


def pinv(sizes: Solver, x: Spec, rtol: Spec) -> Spec:
    dtype = matrices(sizes, x).dtype
    sizes.require_broadcast_to(rtol.shape, x.shape[:-2], "rtol")
    sizes.cast([rtol], "float64")
    return Spec((*x.shape[:-2], x.shape[-1], x.shape[-2]), dtype)


def eigh(sizes: Solver, x: Spec) -> tuple[Spec, Spec]:
    vectors = square(sizes, x)
    return Spec(x.shape[:-1], dtypes.real_of(vectors.dtype)), vectors


def eig(sizes: Solver, x: Spec) -> tuple[Spec, Spec]:
    dtype = dtypes.complex_of(square(sizes, x).dtype)
    return Spec(x.shape[:-1], dtype), Spec(x.shape, dtype)


def qr(sizes: Solver, x: Spec, *, mode: str) -> tuple[Spec, Spec]:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    dtype = matrices(sizes, x).dtype
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    return Spec((*batch, rows, inner), dtype), Spec((*batch, inner, columns), dtype)


def svd(sizes: Solver, x: Spec, *, full_matrices: bool) -> tuple[Spec, Spec, Spec]:
    dtype = matrices(sizes, x).dtype
    *batch, rows, columns = x.shape
    count = sizes.minimum(rows, columns)
    return (
        Spec((*batch, rows, rows if full_matrices else count), dtype),
        Spec((*batch, count), dtypes.real_of(dtype)),
        Spec((*batch, columns if full_matrices else count, columns), dtype),
    )


def factor(sizes: Solver, x: Spec, *factors: Spec, of: str, index: int) -> Spec:
    working_dtype(sizes, x)
    return Spec(factors[index].shape, factors[index].dtype)
