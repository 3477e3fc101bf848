"""Linear algebra and Fourier transforms. XLA gives NaNs where LAPACK reports a failure, so these check for that."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import expm
from numpy.linalg import LinAlgError

from shapegrad.capture.xla.lowerings.table import Array, Call, lowering, plainly

plainly({name: getattr(jnp.fft, name) for name in ("fft", "ifft", "rfft", "irfft")})
plainly(
    {
        "factor": lambda x, *factors, of, index: factors[index],
        "det": jnp.linalg.det,
        "slogdet": lambda x: tuple(jnp.linalg.slogdet(x)),
        "qr": lambda x, mode: tuple(jnp.linalg.qr(x, mode)),
        "matrix_exp": lambda x: expm(x.astype(jnp.promote_types(x.dtype, "float64")), max_squarings=64),
    }
)


def _finite(call: Call, x: Array) -> Array:
    """A routine that iterates may never end on an infinity."""
    call.require(jnp.isfinite(x), LinAlgError, f"{call.name}: the matrix holds an infinity or a NaN")
    return jnp.where(jnp.isfinite(x), x, 0)


def _regular(call: Call, x: Array) -> Array:
    pivots = jnp.linalg.diagonal(lax.linalg.lu(x)[0])
    call.require(pivots != 0, LinAlgError, f"{call.name}: singular matrix")
    return x


@lowering("solve")
def _solve(call: Call, a: Array, b: Array) -> Array:
    return jnp.linalg.solve(_regular(call, a), b)


@lowering("solve_triangular")
def _solve_triangular(call: Call, a: Array, b: Array, *, upper: bool, unit: bool, as_general: bool) -> Array:
    if not unit:
        call.require(jnp.linalg.diagonal(a) != 0, LinAlgError, "solve_triangular: singular matrix")
    columns = jnp.broadcast_to(b, call.shape)[..., None] if b.ndim == 1 else jnp.broadcast_to(b, call.shape)
    a = jnp.broadcast_to(a, (*columns.shape[:-2], *a.shape[-2:]))
    solution = lax.linalg.triangular_solve(a, columns, left_side=True, lower=not upper, unit_diagonal=unit)
    return solution.reshape(call.shape)


@lowering("inv")
def _inv(call: Call, x: Array) -> Array:
    return jnp.linalg.inv(_regular(call, x))


@lowering("cholesky")
def _cholesky(call: Call, x: Array, *, lower_only: bool) -> Array:
    factor = jnp.linalg.cholesky(x, symmetrize_input=not lower_only)
    is_explained = jnp.isnan(jnp.tril(x) if lower_only else x).any((-2, -1), keepdims=True)
    call.require(~jnp.isnan(factor) | is_explained, LinAlgError, "cholesky: matrix is not positive definite")
    return factor


@lowering("failed_minor")
def _failed_minor(call: Call, x: Array) -> Array:
    """Bisect for the largest leading block that has a factor. The identity stands in for the rest."""
    size = x.shape[-1]
    rings = jnp.maximum(*jnp.indices((size, size)))

    def narrow(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high + 1) // 2
        block = jnp.where(rings < middle[..., None, None], x, jnp.eye(size, dtype=x.dtype))
        works = jnp.isfinite(lax.linalg.cholesky(block, symmetrize_input=False)).all((-2, -1))
        return jnp.where(works, middle, low), jnp.where(works, high, middle - 1)

    largest, _ = lax.fori_loop(0, size.bit_length(), narrow, (jnp.full(call.shape, 0), jnp.full(call.shape, size)))
    return (largest + 1) % (size + 1)


@lowering("eigh", "eig", "svd")
def _decompose(call: Call, x: Array, **arguments: Any) -> tuple[Array, ...]:
    return tuple(getattr(jnp.linalg, call.name)(_finite(call, x), **arguments))


@lowering("pinv")
def _pinv(call: Call, x: Array, rtol: Array) -> Array:
    return jnp.linalg.pinv(_finite(call, x), rtol)


@lowering("cofactors")
def _cofactors(call: Call, x: Array) -> Array:
    finite = jnp.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = jnp.linalg.svd(jnp.where(finite, x, 0))
    others = jnp.where(jnp.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = (jnp.linalg.det(u) * jnp.linalg.det(vh))[..., None, None]
    return jnp.where(finite, phase * (u * others[..., None, :] @ vh).conj(), jnp.nan)
