"""Lowerings of linear systems, determinants and the Cholesky factor. csrc/linalg/triangular.h explains the signs."""

import numpy as np

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.chain import Term, Value, evaluate
from shapegrad.backends.native.layout import zeros
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import Sizes, View
from shapegrad.formulas.numbers import maximum, minimum

_MOST_ROWS = 2**16
"""A column must fit in a thread's buffer."""


def _require(*views: View) -> None:
    if not all_real(*views) or not all(view.size for view in views) or views[0].shape[-1] > _MOST_ROWS:
        raise Unsupported("the kernels take real matrices with elements")


def _working_copy(program: Builder, shape: Sizes, value: Value) -> View:
    return evaluate(program, shape, [value], [program.allocate(shape)])[0]


def _negated(program: Builder, x: View) -> View:
    return _working_copy(program, x.shape, Term("subtract", (0.0, x)))


def _as_columns(b: View, shape: Sizes) -> View:
    """The right-hand sides as one matrix for each solution, of which all together have `shape`."""
    return b.broadcast(shape).unsqueeze(-1) if b.ndim == 1 else b.broadcast(shape)


@lowering("solve_triangular")
def _solve_triangular(
    program: Builder, results: Results, a: View, b: View, *, upper: bool, unit: bool, as_general: bool
) -> View:
    _require(a, b)
    x = _negated(program, _as_columns(b, results[0].shape))
    program.emit("solve_triangular", [x, a.broadcast((*x.shape[:-1], a.shape[-1]))], [upper, unit])
    return program.reshape(x, results[0].shape)


def _factor_cholesky(program: Builder, x: View, failures: View | None, *, lower_only: bool) -> View:
    _require(x)
    half_gap = Term("multiply", (Term("subtract", (x, x.mT)), 0.5))
    factor = _negated(program, x.mT) if lower_only else _working_copy(program, x.shape, Term("subtract", (half_gap, x)))
    program.emit("cholesky", [factor, failures])
    return factor


@lowering("cholesky")
def _cholesky(program: Builder, results: Results, x: View, *, lower_only: bool) -> View:
    return _factor_cholesky(program, x, None, lower_only=lower_only)


@lowering("failed_minor")
def _failed_minor(program: Builder, results: Results, x: View) -> View:
    failures = program.allocate(*results[0])
    # A NaN passes through the kernel, and here it must fail.
    finite = Term("where", (Term("isfinite", (x,), "bool"), x, -np.inf))
    _require(x)
    _factor_cholesky(program, _working_copy(program, x.shape, finite), failures, lower_only=True)
    return failures


@lowering("cholesky_gradient")
def _cholesky_gradient(program: Builder, results: Results, gradient: View, factor: View) -> View:
    _require(gradient, factor)
    result = _working_copy(program, factor.shape, Term("multiply", (gradient.mT, -0.5)))
    program.emit("cholesky_gradient", [result, factor])
    return result


def _factor_lu(program: Builder, a: View) -> tuple[View, View]:
    _require(a)
    factors, pivots = _negated(program, a), program.allocate(a.shape[:-1], "int32")
    program.emit("lu", [factors, pivots])
    return factors, pivots


def _solve_in_place(program: Builder, a: View, x: View, *, inverts: bool) -> View:
    factors, pivots = _factor_lu(program, a)
    rows = x.shape[:-1]
    program.emit("lu_solve", [x, factors.broadcast((*rows, a.shape[-1])), pivots.broadcast(rows)], [inverts])
    return x


@lowering("solve")
def _solve(program: Builder, results: Results, a: View, b: View) -> View:
    _require(a, b)
    x = program.duplicate(_as_columns(b, results[0].shape))
    return program.reshape(_solve_in_place(program, a, x, inverts=False), results[0].shape)


@lowering("inv")
def _inv(program: Builder, results: Results, a: View) -> View:
    ones = program.constant(np.ones((), program.precision)).broadcast(a.shape[:-1])
    identity = _diagonal_matrix(program, results, ones, offset=0)
    return _solve_in_place(program, a, identity, inverts=True)


@lowering("diagonal_matrix")
def _diagonal_matrix(program: Builder, results: Results, x: View, *, offset: int, **_: int) -> View:
    result = zeros(program, results[0].shape, x.dtype, None)
    *batch, down, across = result.strides
    program.copy(result.restride(x.shape, (*batch, down + across), maximum(offset * across, -offset * down)), x)
    return result


@lowering("eye")
def _eye(program: Builder, results: Results, *, rows: int, columns: int, k: int, dtype: str) -> View:
    count = maximum(minimum(rows + minimum(k, 0), columns - maximum(k, 0)), 0)
    return _diagonal_matrix(program, results, program.constant(np.ones((), dtype)).broadcast((count,)), offset=k)


@lowering("det", "slogdet")
def _determinant(program: Builder, results: Results, a: View) -> tuple[View, ...]:
    views = tuple(program.allocate(*result) for result in results)
    flat = [program.reshape(view, (view.size,)) for view in views]
    program.emit("determinant", [*[*flat, None][:2], *_factor_lu(program, a)])
    return views
