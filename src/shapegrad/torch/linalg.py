"""`torch.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad import linalg as ours
from shapegrad import ops
from shapegrad.linalg import LinAlgError
from shapegrad.ops.decompositions import cholesky_of_triangle, failed_minor
from shapegrad.ops.solving import default_rtol
from shapegrad.torch._calls import publish
from shapegrad.torch._products import QR, LogDeterminant, from_triangle, matmul, matrix_power
from shapegrad.torch._reductions import _axes, _in
from shapegrad.torch._tensor import Dims, Tensor, adopt
from shapegrad.torch._types import dtype as DType

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "lstsq", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv",
    "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot",
    "vector_norm",
]  # fmt: skip


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


def norm(A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return ours.norm(_in(A, dtype), ord, dim, keepdim)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return ours.vector_norm(_in(x, dtype), ord, _axes(x, dim), keepdim)


def matrix_norm(
    A: Tensor, ord: Any = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    first, second = dim
    return ours.norm(_in(A, dtype), ord, (first, second), keepdim)


def cond(A: Tensor, p: Any = None) -> Tensor:
    if p is None or p in (2, -2):
        values = ours.svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return ours.matrix_norm(A, p) * ours.matrix_norm(ours.inv(A), p)


def det(A: Tensor) -> Tensor:
    return ours.det(A)


def slogdet(A: Tensor) -> LogDeterminant:
    return LogDeterminant(*map(adopt, ours.slogdet(A)))


def inv(A: Tensor) -> Tensor:
    return ours.inv(A)


def matrix_exp(A: Tensor) -> Tensor:
    return ours.matrix_exp(A)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return ours.diagonal(A, offset, dim1, dim2)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return ours.cross(input, other, dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return ops.sum(ops.conj(x) * y, dim)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    first, second, *others = tensors
    product = first @ second
    for each in others:
        product = product @ each
    return product


def vander(x: Tensor, N: int | None = None) -> Tensor:
    x = ops.atleast_1d(x.long() if x.dtype.kind in "iu" else x)
    factors = ops.broadcast_to(x[..., None], (*x.shape, (x.shape[-1] if N is None else N) - 1))
    return ops.cumulative_prod(factors, -1, include_initial=True)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    return cholesky_of_triangle(A, upper=upper)


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """The factor of a matrix that is not positive definite is the identity."""
    info = failed_minor(A.mH if upper else A)
    if not check_errors:
        A = ops.where(info[..., None, None] == 0, A, ops.eye(A.shape[-1], dtype=A.dtype))
    return Cholesky(adopt(cholesky_of_triangle(A, upper=upper)), adopt(info))


def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"eigh: UPLO must be 'L' or 'U', not {UPLO!r}")
    return Eigen(*map(adopt, ours.eigh(from_triangle(A, UPLO in ("U", "u")))))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(A, UPLO).eigenvalues


def eig(A: Tensor) -> Eigen:
    return Eigen(*map(adopt, ours.eig(A)))


def eigvals(A: Tensor) -> Tensor:
    return eig(A).eigenvalues


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    return SVD(*map(adopt, ours.svd(A, full_matrices)))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    return svd(A, False).S


def qr(A: Tensor, mode: Any = "reduced") -> QR:
    q, r = ours.qr(A, "reduced" if mode == "r" else mode)
    return QR(adopt(ops.zeros(0, dtype=q.dtype) if mode == "r" else q), adopt(r))


def _holds_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return ours.solve(A.mT, B.mT).mT
    return ours.solve(A, B[..., None])[..., 0] if _holds_vectors(A, B) else ours.solve(A, B)


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    return ours.solve_triangular(A, B, upper=upper, left=left, unitriangular=unitriangular)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    rows, columns = A.shape[:ind], A.shape[ind:]
    return ops.reshape(ours.inv(ops.reshape(A, (math.prod(rows), math.prod(columns)))), (*columns, *rows))


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    moved = A if dims is None else ops.moveaxis(A, tuple(dims), tuple(range(-len(dims), 0)))
    shape = moved.shape[B.ndim :]
    return ops.reshape(ours.solve(ops.reshape(moved, (B.numel(), math.prod(shape))), ops.flatten(B)), shape)


def _cutoff(A: Tensor, atol: Any, rtol: Any) -> Any:
    """Return the larger of the two tolerances, as a share of the largest singular value."""
    if atol is None:
        return rtol
    largest = ops.norm(ours.svdvals(A.detach()), math.inf, -1)
    share = atol / ops.where(largest == 0, 1, largest)
    return ops.where(share > 0, share, default_rtol(A)) if rtol is None else ops.maximum(share, rtol)


def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    whole = from_triangle(A, upper=False) if hermitian else A
    return ours.pinv(whole, rtol=_cutoff(whole, atol, rcond if rtol is None else rtol))


def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    whole = from_triangle(A, upper=False) if hermitian else A
    return ours.matrix_rank(whole, rtol=_cutoff(whole, atol, rtol) if tol is None else _cutoff(whole, tol, 0))


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """Each of LAPACK's drivers leaves other parts of the result empty."""
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: the driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    is_vector, by_values = _holds_vectors(A, B), driver in ("gelsd", "gelss")
    solution, residuals, rank, values = ours.lstsq(A, B[..., None] if is_vector else B, rcond)
    nothing = ops.zeros(0, dtype=values.dtype)
    has_residuals = (by_values or driver == "gels") and A.shape[-2] > A.shape[-1]
    return LeastSquares(
        adopt(solution[..., 0] if is_vector else solution),
        adopt(residuals if has_residuals and (driver == "gels" or ops.all(rank == A.shape[-1])) else nothing),
        adopt(ops.zeros(0, dtype="int64") if driver == "gels" else rank),
        adopt(values.detach() if by_values else nothing),
    )


publish(__name__)
