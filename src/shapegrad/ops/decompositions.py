"""Matrix decompositions. Axes before the last two are a batch.

A primitive has one result with a gradient, and a decomposition has several. So it runs once, untracked, and `factor`
then ties each result to the input. A factor that is never used adds nothing to the gradient, not even a NaN.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.mode import is_grad_enabled
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import reduction
from shapegrad.ops.conversion import astype, conj
from shapegrad.ops.creation import eye
from shapegrad.ops.elementwise import where
from shapegrad.ops.manipulation import adjoint, concat, expand_dims, moveaxis
from shapegrad.ops.patterns import diag_embed, diagonal, tril
from shapegrad.ops.solving import default_rtol, inv, lapack, pinv, solve, solve_triangular
from shapegrad.ops.statistics import vector_norm
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import linalg as rules


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _symmetrized(x: Array) -> Any:
    return x + (x.conj().mT - x) / 2


def _hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) / 2


def _lower_half(x: Tensor) -> Tensor:
    """Return the lower triangle, with half of the diagonal."""
    return tril(x) - diag_embed(diagonal(x)) / 2


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Return `x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    same = eye(values.shape[-1], dtype="bool")
    return where(same, 0, x / where(same, 1, values[..., None, :] - values[..., :, None]))


def _pull_back_cholesky(gradient: Array, factor: Array) -> Any:
    inverse, inner = np.linalg.inv(factor), factor.conj().mT @ np.tril(gradient)
    return _symmetrized(inverse.conj().mT @ (np.tril(inner) + np.tril(inner, -1)) @ inverse) / 2


def _pull_back_cholesky_unfused(gradient: Tensor, factor: Tensor) -> Tensor:
    upper = adjoint(factor)
    half = solve_triangular(upper, _lower_half(upper @ gradient), upper=True)
    return _hermitian_part(solve_triangular(upper, adjoint(half), upper=True))


def _cholesky_gradient(ctx: GradContext) -> Tensor:
    pull_back = _pull_back_cholesky_unfused if is_grad_enabled() else _CHOLESKY_GRADIENT
    return pull_back(ctx.backward_input, ctx.forward_output)


def _slogdet_gradient(index: int, gradient: Tensor, x: Tensor, sign: Tensor, _: Tensor) -> Tensor:
    if index == 0:
        if x.dtype.kind != "c":
            return x.new_zeros(x.shape)
        gradient = 1j * (conj(sign) * gradient).imag
    return gradient[..., None, None] * adjoint(inv(x))


def _eigh_gradient(index: int, gradient: Tensor, x: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    inner = diag_embed(gradient) if index == 0 else _over_gaps(adjoint(vectors) @ gradient, values)
    return _hermitian_part(vectors @ inner @ adjoint(vectors))


def _eig_gradient(index: int, gradient: Tensor, x: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    back = adjoint(vectors)
    if index == 0:
        inner = diag_embed(gradient)
    else:
        # The vectors have length 1, so the part of the gradient that would stretch them is removed.
        stretch = diagonal(back @ gradient).real[..., None, :]
        inner = _over_gaps(back @ (gradient - vectors * stretch), conj(values))
    return astype(solve(back, inner @ back), x.dtype, copy=False)


def _svd_gradient(index: int, gradient: Tensor, x: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    count = s.shape[-1]
    if index == 0:
        return _singular_vectors_gradient(gradient, u, s, vh[..., :count, :])
    if index == 1:
        return u[..., :count] * gradient[..., None, :] @ vh[..., :count, :]
    return adjoint(_singular_vectors_gradient(adjoint(gradient), adjoint(vh), s, adjoint(u[..., :count])))


def _singular_vectors_gradient(gradient: Tensor, full: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    count, s_row = s.shape[-1], s[..., None, :]
    u = full[..., :count]
    inside = adjoint(u) @ gradient[..., :count]
    turn = inside - adjoint(inside)
    inner = _over_gaps(turn, s * s) * s_row
    if u.dtype.kind == "c":
        # Each pair of vectors may share a phase. Half of its change is put down to each side.
        inner = inner + diag_embed(diagonal(turn) / (4 * s))
    if u.shape[-2] == count:
        return u @ inner @ vh
    outside = gradient[..., :count] - u @ inside - full[..., count:] @ (adjoint(gradient[..., count:]) @ u)
    return (u @ inner + outside / s_row) @ vh


def _qr_gradient(index: int, gradient: Tensor, x: Tensor, q: Tensor, r: Tensor) -> Tensor:
    count = min(x.shape[-2:])
    rest, q, r = q[..., count:], q[..., :count], r[..., :count, :]
    if index == 0:
        direct = gradient[..., :count] - rest @ (adjoint(gradient[..., count:]) @ q)
        turn, remainder = -adjoint(gradient[..., :count]) @ q, x.new_zeros((*x.shape[:-1], x.shape[-1] - count))
    else:
        # A wide matrix is a square one, followed by columns that are only multiplied by the adjoint of Q.
        gradient = gradient[..., :count, :]
        direct, remainder = x[..., count:] @ adjoint(gradient[..., count:]), q @ gradient[..., count:]
        turn = r[..., :count] @ adjoint(gradient[..., :count]) - adjoint(direct) @ q
    mirrored = 2 * _hermitian_part(_lower_half(turn))
    return concat(
        [adjoint(solve_triangular(r[..., :count], adjoint(direct + q @ mirrored), upper=True)), remainder], -1
    )


_GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "slogdet": _slogdet_gradient,
    "eigh": _eigh_gradient,
    "eig": _eig_gradient,
    "svd": _svd_gradient,
    "qr": _qr_gradient,
}


def _tracked(name: str, x: Tensor, factors: Sequence[Tensor]) -> list[Tensor]:
    return [_FACTOR(x, *factors, of=name, index=index) for index in range(len(factors))]


def _factor_gradient(ctx: GradContext) -> Tensor:
    (x, *factors), name = ctx.forward_inputs, ctx.arguments["of"]
    return _GRADIENTS[name](ctx.arguments["index"], ctx.backward_input, x, *_tracked(name, x, factors))


_FACTOR = Primitive(
    "factor", rules.factor, lambda x, *factors, of, index: factors[index], _factor_gradient, saves=Saves.INPUTS
)


def _has_cholesky(x: Array) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(x)).all())
    except LinAlgError:
        return False


def _failed_minor(x: Array) -> Array:
    sizes = np.zeros(x.shape[:-2], np.int32)
    for at in () if _has_cholesky(x) else np.ndindex(sizes.shape):
        matrix, candidates = x[at], range(x.shape[-1] + 1)
        sizes[at] = bisect.bisect(candidates, False, key=lambda n: not _has_cholesky(matrix[:n, :n])) % len(candidates)
    return sizes


_FAILED_MINOR = Primitive("failed_minor", rules.failed_minor, _failed_minor)
_CHOLESKY = Primitive(
    "cholesky",
    rules.cholesky,
    lapack("cholesky", lambda x, lower_only: np.linalg.cholesky(x if lower_only else _symmetrized(x))),
    _cholesky_gradient,
    saves=Saves.OUTPUT,
    may_raise=True,
)
_CHOLESKY_GRADIENT = Primitive(
    "cholesky_gradient", rules.cholesky_gradient, _pull_back_cholesky, unfused=_pull_back_cholesky_unfused
)
_SLOGDET = Primitive("slogdet", rules.slogdet, np.linalg.slogdet, may_raise=True)
_EIGH = Primitive(
    "eigh", rules.eigh, lapack("eigh", lambda x: np.linalg.eigh(_symmetrized(x)), iterates=True), may_raise=True
)
_EIG = Primitive("eig", rules.eig, lapack("eig", np.linalg.eig, iterates=True), may_raise=True)
_SVD = Primitive("svd", rules.svd, lapack("svd", np.linalg.svd, iterates=True), may_raise=True)
_QR = Primitive("qr", rules.qr, lapack("qr", np.linalg.qr), may_raise=True)


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """Return the lower triangular `L` for which `L @ L.mH` is the Hermitian part of `x`, or with `upper`, `L.mH`.

    A matrix that is not positive definite raises `LinAlgError`.
    """
    lower = _CHOLESKY(x, lower_only=False)
    return adjoint(lower) if upper else lower


def cholesky_of_triangle(x: Tensor, *, upper: bool) -> Tensor:
    """Return `cholesky` of the Hermitian matrix that has one triangle of `x`. The gradient goes to both triangles."""
    return adjoint(_CHOLESKY(adjoint(x), lower_only=True)) if upper else _CHOLESKY(x, lower_only=True)


def failed_minor(x: Tensor) -> Tensor:
    """Return, as int32, the size of each matrix's first leading block that is not positive definite, or else 0.

    It reads the lower triangle.
    """
    return _FAILED_MINOR(x)


def slogdet(x: Tensor, /) -> SignedLog:
    """Return `(sign, logabsdet)` of each determinant, without overflow: `(..., n, n)` gives two of `(...)`."""
    return SignedLog(*_tracked("slogdet", x, _SLOGDET.all(x)))


def logdet(x: Tensor, /) -> Tensor:
    """Return `log(det(x))` without overflow: `(..., n, n)` gives `(...)`. A negative determinant gives NaN."""
    sign, magnitude = slogdet(x)
    return magnitude + 1j * sign.angle() if sign.dtype.kind == "c" else where(sign < 0, math.nan, magnitude)


def eigh(x: Tensor, /) -> Eigen:
    """Return the real `eigenvalues` of the Hermitian part of `x`, ascending, and its `eigenvectors` as columns.

    The vectors have a gradient only where the values are distinct.
    """
    return Eigen(*_tracked("eigh", x, _EIGH.all(x)))


def eigvalsh(x: Tensor, /) -> Tensor:
    """Return the eigenvalues that `eigh` gives: `(..., n, n)` gives `(..., n)`."""
    return eigh(x).eigenvalues


def eig(x: Tensor, /) -> Eigen:
    """Return the complex `eigenvalues` of each square matrix, and its `eigenvectors` as columns of length 1."""
    return Eigen(*_tracked("eig", x, _EIG.all(x)))


def eigvals(x: Tensor, /) -> Tensor:
    """Return the eigenvalues that `eig` gives: `(..., n, n)` gives `(..., n)`."""
    return eig(x).eigenvalues


def svd(x: Tensor, /, full_matrices: bool = True) -> SVD:
    """Return `(U, S, Vh)`, of shapes `(..., m, m)`, `(..., k)` and `(..., n, n)`, where `k = min(m, n)` and S descends.

    With `full_matrices=False`, U keeps `k` columns and Vh `k` rows, so that `U * S[..., None, :] @ Vh` is `x`. They
    have a gradient only where the singular values are distinct.
    """
    return SVD(*_tracked("svd", x, _SVD.all(x, full_matrices=full_matrices)))


def svdvals(x: Tensor, /) -> Tensor:
    """Return the singular values, descending: `(..., m, n)` gives `(..., min(m, n))`."""
    return svd(x, full_matrices=False).S


def qr(x: Tensor, /, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    """Return orthonormal `Q` of shape `(..., m, k)` and upper triangular `R` of `(..., k, n)`, whose product is `x`.

    `k` is `min(m, n)`, or `m` if the mode is "complete". The gradient needs the first `min(m, n)` columns independent.
    """
    return QR(*_tracked("qr", x, _QR.all(x, mode=mode)))


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Return how many singular values exceed `rtol` times the largest. It defaults to `max(m, n) * eps`."""
    values = svdvals(x.detach())
    if rtol is None:
        rtol = default_rtol(x)
    return reduction.sum(values > values[..., :1] * (rtol[..., None] if isinstance(rtol, Tensor) else rtol), -1)


def lstsq(a: Tensor, b: Tensor, /, rcond: float | None = None) -> LeastSquares:
    """Return the shortest `solution` that brings `a @ solution` closest to `b`, a vector `(m,)` or `(..., m, k)`.

    With it come each column's squared error, and the `matrix_rank` and `svdvals` of `a`. `rcond` is `pinv`'s `rtol`.
    """
    columns = b[:, None] if b.ndim == 1 else b
    solution = pinv(a, rtol=rcond) @ columns
    residuals = vector_norm(a @ solution - columns, 2, -2) ** 2
    return LeastSquares(
        solution[..., 0] if b.ndim == 1 else solution, residuals, matrix_rank(a, rtol=rcond), svdvals(a)
    )


def matrix_norm(x: Tensor, /, ord: float | Literal["fro", "nuc"] = "fro", *, keepdims: bool = False) -> Tensor:
    """Return a norm of each matrix: `(..., m, n)` gives `(...)`.

    "fro" is the root of the sum of squares, and "nuc" the sum of the singular values. 2 is the largest singular value,
    1 the largest column sum of magnitudes and inf the largest row sum; their negatives give the smallest.
    """
    if x.ndim < 2:
        raise ShapeError(f"matrix_norm: the input must have at least 2 axes, not shape {x.shape}")
    if ord == "fro":
        result = vector_norm(x, 2, (-2, -1))
    elif ord == "nuc":
        result = reduction.sum(svdvals(x), -1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        candidates = svdvals(x) if abs(ord) == 2 else vector_norm(x, 1, -2 if abs(ord) == 1 else -1)
        result = vector_norm(candidates, math.inf if ord > 0 else -math.inf, -1)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf, not {ord!r}")
    return result[..., None, None] if keepdims else result


def norm(
    x: Tensor, /, ord: float | Literal["fro", "nuc"] | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Return `vector_norm` over one axis or `matrix_norm` over two. Without `ord`, the 2-norm over any axes."""
    axes = normalize_axes(axis, x.ndim)
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return vector_norm(x, 2 if ord is None else ord, axes, keepdims)
    if len(axes) != 2:
        raise ShapeError(f"norm: ord={ord!r} does not apply to {len(axes)} axes of {x.shape}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord)
    return expand_dims(result, axes) if keepdims else result
