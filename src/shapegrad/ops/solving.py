"""Linear systems, inverses and determinants. Axes before the last two are a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import conj, copy
from shapegrad.ops.creation import eye, zeros_like
from shapegrad.ops.elementwise import unbroadcast
from shapegrad.ops.inspection import finfo
from shapegrad.ops.manipulation import adjoint, broadcast_to, concat
from shapegrad.ops.patterns import tril, triu
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.rules import linalg as rules

_SERIES_TERMS = 18
"""Enough for double precision in the exponential of a matrix whose norm is below 1."""


def lapack(name: str, routine: Callable[..., Any], *, iterates: bool = False) -> Callable[..., Any]:
    """Return `routine` with the op's name in its errors. One that iterates may never end on an infinity."""

    def forward(x: Array, *others: Array, **arguments: Any) -> Any:
        if iterates and not np.isfinite(x).all():
            raise LinAlgError(f"{name}: the matrix holds an infinity or a NaN")
        try:
            return routine(x, *others, **arguments)
        except LinAlgError as error:
            raise LinAlgError(f"{name}: {str(error).lower()}") from None

    return forward


def _solve_triangular(a: Array, b: Array, *, upper: bool, unit: bool, as_general: bool) -> Any:
    triangle = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return np.linalg.solve(triangle + np.eye(a.shape[-1], dtype=a.dtype) if unit else triangle, b)


def _cofactors(x: Array) -> Any:
    """`det(x) * inv(x).mT`, which is accurate however ill-conditioned `x` is, as long as both exist."""
    determinant = np.asarray(np.linalg.det(x))[..., None, None]
    is_regular = np.abs(determinant) > np.finfo(x.dtype).tiny
    cofactors = determinant * np.linalg.inv(np.where(is_regular, x, np.eye(x.shape[-1], dtype=x.dtype))).mT
    failed = ~(is_regular & np.isfinite(cofactors)).all((-2, -1))
    cofactors[failed] = _cofactors_by_svd(x[failed])
    return cofactors


def _cofactors_by_svd(x: Array) -> Any:
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, x, 0))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.asarray(np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
    return np.where(finite, phase * ((u * others[..., None, :]) @ vh).conj(), np.nan)


def _matrix_exp(x: Array) -> Any:
    """Halve each matrix until its series converges fast, then square the sum as often."""
    x = x.astype(np.promote_types(x.dtype, np.float64))
    norm = np.abs(x).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0)
    halvings = np.maximum(np.frexp(norm)[1], 0)
    small, identity = x * 0.5**halvings, np.eye(x.shape[-1])
    result = identity
    for power in range(_SERIES_TERMS, 0, -1):
        result = identity + small @ result / power
    for done in range(halvings.max(initial=0)):
        result = np.where(done < halvings, result @ result, result)
    return result


def _matrix_exp_gradient(ctx: GradContext) -> Tensor:
    """The derivative in a direction is the corner of the exponential of a block matrix."""
    x, size = adjoint(ctx.forward_inputs[0]), ctx.backward_input.shape[-1]
    blocks = concat([concat([x, ctx.backward_input], -1), concat([zeros_like(x), x], -1)], -2)
    return matrix_exp(blocks)[..., :size, size:]


def _solve_gradient(ctx: GradContext) -> Tensor:
    """For both kinds of system. A triangular one has arguments."""
    (a, b), gradient, solution, kind = ctx.forward_inputs, ctx.backward_input, ctx.forward_output, ctx.arguments
    if b.ndim == 1:
        gradient, solution = gradient[..., None], solution[..., None]
    solver = partial(_SOLVE_TRIANGULAR, **{**kind, "upper": not kind["upper"]}) if kind else solve
    pulled = ctx.once(lambda _: solver(adjoint(a), gradient))
    if ctx.backward_output_index == 1:
        return unbroadcast(ctx, pulled[..., 0] if b.ndim == 1 else pulled)
    whole = unbroadcast(ctx, -pulled @ adjoint(solution))
    if not kind or kind["as_general"]:
        return whole
    return triu(whole, int(kind["unit"])) if kind["upper"] else tril(whole, -int(kind["unit"]))


def _inv_gradient(ctx: GradContext) -> Tensor:
    inverse = adjoint(ctx.forward_output)
    return -inverse @ ctx.backward_input @ inverse


def _det_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input[..., None, None] * conj(_COFACTORS(ctx.forward_inputs[0]))


def _cofactors_gradient(ctx: GradContext) -> Tensor:
    gradient, inverse = ctx.backward_input, adjoint(inv(ctx.forward_inputs[0]))
    cofactors = conj(ctx.forward_output)
    return (gradient * inverse).sum((-2, -1), True) * cofactors - inverse @ gradient.mT @ cofactors


def _pinv_gradient(ctx: GradContext) -> Tensor:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    x, inverse, gradient = ctx.forward_inputs[0], ctx.forward_output, ctx.backward_input
    flipped, back = adjoint(gradient), adjoint(inverse)
    outside_range = (flipped - x @ (inverse @ flipped)) @ (inverse @ back)
    inside_kernel = back @ inverse @ (flipped - flipped @ inverse @ x)
    return outside_range + inside_kernel - back @ (gradient @ back)


_SOLVE = Primitive("solve", rules.solve, lapack("solve", np.linalg.solve), _solve_gradient, may_raise=True)
_SOLVE_TRIANGULAR = Primitive(
    "solve_triangular",
    rules.solve_triangular,
    lapack("solve_triangular", _solve_triangular),
    _solve_gradient,
    may_raise=True,
)
_INV = Primitive("inv", rules.square, lapack("inv", np.linalg.inv), _inv_gradient, saves=Saves.OUTPUT, may_raise=True)
_DET = Primitive("det", rules.det, np.linalg.det, _det_gradient, saves=Saves.INPUTS, may_raise=True)
_COFACTORS = Primitive("cofactors", rules.square, _cofactors, _cofactors_gradient, may_raise=True)
_MATRIX_EXP = Primitive(
    "matrix_exp", rules.square, _matrix_exp, _matrix_exp_gradient, saves=Saves.INPUTS, may_raise=True
)
_PINV = Primitive("pinv", rules.pinv, lapack("pinv", np.linalg.pinv, iterates=True), _pinv_gradient, may_raise=True)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return `y` with `x1 @ y` equal to `x2`, which is a vector `(n,)` or matrices `(..., n, k)`. Batches broadcast."""
    return _SOLVE(x1, x2)


def solve_triangular(
    x1: Tensor, x2: Tensor, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Return `y` with `x1 @ y` equal to `x2`, or `y @ x1` if not `left`, reading only one triangle of `x1`.

    With `unitriangular`, the diagonal is taken to be ones, and is not read either.
    """
    if left:
        return _SOLVE_TRIANGULAR(x1, x2, upper=bool(upper), unit=bool(unitriangular), as_general=False)
    if x2.ndim < 2:
        return solve_triangular(x1.mT, x2, upper=not upper, unitriangular=unitriangular)
    return solve_triangular(x1.mT, x2.mT, upper=not upper, unitriangular=unitriangular).mT


def cholesky_solve(b: Tensor, factor: Tensor, /, upper: bool = False) -> Tensor:
    """Return `solve(a, b)`, given the `factor` that `linalg.cholesky(a, upper=upper)` returns."""
    return solve_factored(b, adjoint(factor) if upper else factor, as_general=False)


def solve_factored(b: Tensor, lower: Tensor, *, as_general: bool) -> Tensor:
    """Return `solve(lower @ lower.mH, b)`. If `as_general`, the unread triangle gets the gradient that zeros would."""
    if b.ndim == 1:
        return solve_factored(b[:, None], lower, as_general=as_general)[..., 0]
    half = _SOLVE_TRIANGULAR(lower, b, upper=False, unit=False, as_general=as_general)
    return _SOLVE_TRIANGULAR(adjoint(lower), half, upper=True, unit=False, as_general=as_general)


def inv(x: Tensor, /) -> Tensor:
    """Return the inverse of each square matrix. A singular one raises `LinAlgError`."""
    return _INV(x)


def det(x: Tensor, /) -> Tensor:
    """Return the determinant of each square matrix: `(..., n, n)` gives `(...)`."""
    return _DET(x)


def default_rtol(x: Tensor) -> float:
    """Return the share of the largest singular value below which the others are rounding noise."""
    return max(x.shape[-2:], default=1) * finfo("float64" if x.dtype in ("float64", "complex128") else "float32").eps


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Return each pseudo-inverse: `(..., m, n)` gives `(..., n, m)`.

    Singular values up to `rtol` times the largest count as zero. It defaults to `max(m, n) * eps`.
    """
    if rtol is None:
        rtol = default_rtol(x)
    return _PINV(x, rtol.detach() if isinstance(rtol, Tensor) else rtol)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Return the product of `n` copies of each square matrix, or of its inverse if `n` is negative."""
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"matrix_power: the input must be square matrices, not of shape {x.shape}")
    if not isinstance(n, (int, np.integer)):
        raise DTypeError(f"matrix_power: the power must be an integer, not {n!r}")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return copy(x if n else broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape))
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


def matrix_exp(x: Tensor, /) -> Tensor:
    """Return the exponential of each square matrix: `I + x + x @ x / 2 + ...`."""
    return _MATRIX_EXP(x)
