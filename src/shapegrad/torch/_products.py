"""Products of matrices, and the older spellings of linear algebra and of the short-time Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad import linalg, ops
from shapegrad.core import tensor as ours
from shapegrad.ops.decompositions import cholesky_of_triangle
from shapegrad.ops.solving import solve_factored
from shapegrad.shapes.errors import ShapeError
from shapegrad.torch._calls import unary
from shapegrad.torch._tensor import Tensor, adopt

det = unary(linalg.det)
logdet = unary(ops.logdet)
inverse = unary(linalg.inv)
matrix_exp = unary(linalg.matrix_exp)


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _require_axes(name: str, left: Tensor, right: Tensor, counts: tuple[int, int]) -> None:
    """Unlike `matmul`, PyTorch's other products do not broadcast."""
    if (left.ndim, right.ndim) != counts:
        shapes = f"{tuple(left.shape)}, {tuple(right.shape)}"
        raise ShapeError(f"{name}: the operands must have {counts[0]} and {counts[1]} axes: {shapes}")
    if counts[0] == 3 and left.shape[0] != right.shape[0]:
        raise ShapeError(f"{name}: batch sizes differ: {tuple(left.shape)}, {tuple(right.shape)}")


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return ops.matmul(input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _require_axes("mm", input, mat2, (2, 2))
    return ops.matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _require_axes("bmm", input, mat2, (3, 3))
    return ops.matmul(input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    _require_axes("mv", input, vec, (2, 1))
    return ops.matmul(input, vec)


def _added(input: Tensor, product: ours.Tensor, beta: float, alpha: float) -> Tensor:
    """With `beta=0`, NaNs in `input` do not spread."""
    if input.dtype.kind in "biu":
        beta, alpha = (bool(beta), bool(alpha)) if input.dtype.kind == "b" else (int(beta), int(alpha))
    return product * alpha if beta == 0 else product * alpha + ops.broadcast_to(input, product.shape) * beta


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _require_axes("addmm", mat1, mat2, (2, 2))
    return ops.addmm(input, mat1, mat2) if beta == 1 and alpha == 1 else _added(input, mat1 @ mat2, beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, bmm(batch1, batch2), beta, alpha)


def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, ops.sum(bmm(batch1, batch2), 0, dtype=batch1.dtype), beta, alpha)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, mv(mat, vec), beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, outer(vec1, vec2), beta, alpha)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return ops.dot(input, tensor)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    return ops.dot(ops.conj(input), other)


def inner(input: Tensor, other: Tensor) -> Tensor:
    return ops.tensordot(input, other, ((-1,), (-1,))) if input.ndim and other.ndim else input * other


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    return ops.outer(input, vec2)


ger = outer


def kron(input: Tensor, other: Tensor) -> Tensor:
    return ops.kron(input, other)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Without `dim`, it takes the first axis of size 3."""
    if dim is None:
        for axis in range(input.ndim - 1):
            if input.shape[axis] == 3:
                return ops.cross(input, other, axis)
    return ops.cross(input, other, -1 if dim is None else dim)


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    return ops.tensordot(a, b, dims)


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    return ops.einsum(equation, *operands)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    return ops.cdist(x1, x2, p)


def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise ShapeError(f"trace: the input must have 2 axes, not shape {tuple(input.shape)}")
    return ops.trace(input, dtype="int64" if input.dtype.kind in "biu" else None)


def slogdet(input: Tensor) -> LogDeterminant:
    return LogDeterminant(*map(adopt, linalg.slogdet(input)))


def pinverse(input: Tensor) -> Tensor:
    return linalg.pinv(input)


def matrix_power(input: Tensor, n: int) -> Tensor:
    return adopt(linalg.matrix_power(input, n))


def from_triangle(x: Tensor, upper: bool) -> Tensor:
    """PyTorch reads one triangle of a Hermitian matrix, and gives a gradient to both."""
    values = x.detach()
    half = ops.triu(values, 1) if upper else ops.tril(values, -1)
    return half + half.mH + ops.diag_embed(ops.real(ops.diagonal(values))) + (x - values)


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return cholesky_of_triangle(input, upper=upper)


def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    # PyTorch gives a gradient to the triangle that it does not read, as if that held zeros.
    return solve_factored(input, input2.mH if upper else input2, as_general=True)


def qr(input: Tensor, some: bool = True) -> QR:
    return QR(*map(adopt, linalg.qr(input, mode="reduced" if some else "complete")))


def svd(input: Tensor, some: bool = True) -> SVD:
    left, values, right = linalg.svd(input, full_matrices=not some)
    return SVD(adopt(left), adopt(values), adopt(right.mH))


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: Any = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    if return_complex is None and not (input.is_complex() or (window is not None and window.is_complex())):
        raise RuntimeError("stft: a real input needs `return_complex`")
    frames = ops.stft(input, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided)
    return ops.view_as_real(frames) if return_complex is False else frames


__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "cholesky", "cholesky_solve", "cross", "det", "dot",
    "einsum", "ger", "inner", "inverse", "kron", "logdet", "matmul", "matrix_exp", "matrix_power", "mm", "mv", "outer",
    "pinverse", "qr", "slogdet", "stft", "svd", "tensordot", "trace", "vdot",
]  # fmt: skip
