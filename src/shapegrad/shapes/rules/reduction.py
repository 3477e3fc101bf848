"""Rules of ops that reduce axes, or scan along one."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.axes import Axes, normalize_axes, normalize_axis
from shapegrad.shapes.dtypes import DType
from shapegrad.shapes.rules.elementwise import REAL_KINDS
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec


def reduced(sizes: Solver, shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    axes = normalize_axes(axis, len(shape))
    if keepdims:
        return tuple(sizes.inserted_one() if position in axes else size for position, size in enumerate(shape))
    return tuple(size for position, size in enumerate(shape) if position not in axes)


def _widened(dtype: DType) -> DType:
    if dtypes.kind(dtype) in ("bool", "int"):
        return "uint64" if dtype.startswith("u") else "int64"
    return dtype


def total(sizes: Solver, x: Spec, *, axis: Axes, keepdims: bool) -> Spec:
    return Spec(reduced(sizes, x.shape, axis, keepdims), _widened(x.dtype))


def mean(sizes: Solver, x: Spec, *, axis: Axes, keepdims: bool) -> Spec:
    return Spec(reduced(sizes, x.shape, axis, keepdims), sizes.promote(x, floating=True))


def extreme(sizes: Solver, x: Spec, *, axis: Axes, keepdims: bool) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    for position in normalize_axes(axis, x.ndim):
        sizes.require_at_least(x.shape[position], 1, f"axis {position} is empty")
    return Spec(reduced(sizes, x.shape, axis, keepdims), x.dtype)


def position_of_extreme(sizes: Solver, x: Spec, *, axis: int | None, keepdims: bool) -> Spec:
    if axis is not None:
        normalize_axis(axis, x.ndim)
    return Spec(extreme(sizes, x, axis=axis, keepdims=keepdims).shape, "int64")


def truth(sizes: Solver, x: Spec, *, axis: Axes, keepdims: bool) -> Spec:
    return Spec(reduced(sizes, x.shape, axis, keepdims), "bool")


def cumulative(sizes: Solver, x: Spec, *, axis: int) -> Spec:
    normalize_axis(axis, x.ndim)
    return Spec(x.shape, _widened(x.dtype))


def logcumsumexp(sizes: Solver, x: Spec, *, axis: int) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    return Spec(cumulative(sizes, x, axis=axis).shape, sizes.promote(x, floating=True))


def linear_scan(sizes: Solver, terms: Spec, factors: Spec, *, axis: int) -> Spec:
    return Spec(terms.shape, sizes.promote(terms, factors))


def running_extreme(sizes: Solver, x: Spec, *, axis: int, largest: bool) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    return Spec(cumulative(sizes, x, axis=axis).shape, "int64")
