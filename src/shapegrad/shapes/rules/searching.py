"""Rules of ops that sort, search and count."""

from shapegrad.shapes.axes import normalize_axis, require_rank
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.creation import checked_shape
from shapegrad.shapes.rules.elementwise import REAL_KINDS
from shapegrad.shapes.rules.manipulation import replaced
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec


def argsort(sizes: Solver, x: Spec, *, axis: int, descending: bool) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    normalize_axis(axis, x.ndim)
    return Spec(x.shape, "int64")


def topk(sizes: Solver, x: Spec, *, k: Size, axis: int, largest: bool) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    axis = normalize_axis(axis, x.ndim)
    (count,) = checked_shape(sizes, (k,))
    sizes.require_at_least(x.shape[axis], count, f"axis {axis} has fewer than k entries")
    return Spec(replaced(x.shape, axis, sizes.inserted_one() if count == 1 else count), "int64")


def ranked(sizes: Solver, x: Spec, *, first: Size, count: int, axis: int) -> Spec:
    top = topk(sizes, x, k=first + count, axis=axis, largest=False)
    return Spec(
        replaced(x.shape, normalize_axis(axis, x.ndim), sizes.inserted_one() if count == 1 else count), top.dtype
    )


def searchsorted(sizes: Solver, edges: Spec, values: Spec, *, side: str) -> Spec:
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    sizes.require_kind(sizes.promote(edges, values), REAL_KINDS)
    if edges.ndim != 1:
        if edges.ndim == 0 or values.ndim != edges.ndim:
            raise ShapeError("the sorted input must have 1 axis, or as many as the values")
        for axis in range(edges.ndim - 1):
            sizes.require_equal(edges.shape[axis], values.shape[axis], "sizes", (axis, axis))
    return Spec(values.shape, "int64")


def argwhere(sizes: Solver, x: Spec) -> Spec:
    return Spec((sizes.data_dependent(x), x.ndim), "int64")


def unique(sizes: Solver, x: Spec) -> tuple[Spec, Spec, Spec]:
    """Each distinct value's first position, each element's distinct value, and each distinct value's count."""
    distinct = Spec((sizes.data_dependent(x),), "int64")
    return distinct, Spec(x.shape, "int64"), distinct


def isin(sizes: Solver, x: Spec, members: Spec) -> Spec:
    sizes.promote(x, members)
    return Spec(x.shape, "bool")


def bincount(sizes: Solver, x: Spec, *, minlength: Size) -> Spec:
    sizes.require_kind(x.dtype, ("int",))
    require_rank(x.ndim, (1,), "the input")
    checked_shape(sizes, (minlength,))
    return Spec((sizes.data_dependent(x),), "int64")
