"""Rules of ops that read or write through a tensor of positions along one axis."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.elementwise import REAL_KINDS
from shapegrad.shapes.rules.manipulation import replaced
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec

SCATTER_REDUCTIONS = ("sum", "mean", "amax", "amin")


def _indexed_axis(sizes: Solver, x: Spec, index: Spec, axis: int) -> int:
    sizes.require_kind(index.dtype, ("int",), "the index")
    if index.ndim != x.ndim:
        raise ShapeError("the index must have as many axes as the input", f"{index.ndim} against {x.ndim}")
    return normalize_axis(axis, x.ndim)


def take_along_axis(sizes: Solver, x: Spec, index: Spec, *, axis: int) -> Spec:
    axis = _indexed_axis(sizes, x, index, axis)
    shape = sizes.broadcast(replaced(x.shape, axis, 1), replaced(index.shape, axis, 1))
    return Spec(replaced(shape, axis, index.shape[axis]), x.dtype)


def gather(sizes: Solver, x: Spec, index: Spec, *, axis: int) -> Spec:
    axis = _indexed_axis(sizes, x, index, axis)
    for position, size in enumerate(index.shape):
        if position != axis:
            sizes.require_at_least(x.shape[position], size, f"the index is longer than the input on axis {position}")
    return Spec(index.shape, x.dtype)


def scatter(sizes: Solver, x: Spec, index: Spec, source: Spec, *, axis: int) -> Spec:
    gather(sizes, x, index, axis=axis)
    if source.ndim not in (0, index.ndim):
        raise ShapeError("the source must have as many axes as the index", f"{source.ndim} against {index.ndim}")
    for position, size in enumerate(source.shape):
        sizes.require_at_least(size, index.shape[position], f"the index is longer than the source on axis {position}")
    return Spec(x.shape, _stored(sizes, source, x))


def scatter_extreme(sizes: Solver, x: Spec, index: Spec, source: Spec, *, axis: int, largest: bool) -> Spec:
    sizes.require_kind(x.dtype, REAL_KINDS)
    return scatter(sizes, x, index, source, axis=axis)


def index_add(sizes: Solver, x: Spec, index: Spec, source: Spec, *, axis: int) -> Spec:
    sizes.require_kind(index.dtype, ("int",), "the index")
    axis = normalize_axis(axis, x.ndim)
    if index.ndim != 1 or source.ndim != x.ndim:
        raise ShapeError("the index must have 1 axis, and the source as many as the input")
    for position, size in enumerate(replaced(x.shape, axis, index.shape[0])):
        other = "index" if position == axis else "input"
        sizes.require_equal(size, source.shape[position], f"sizes of the {other} and the source")
    return Spec(x.shape, _stored(sizes, source, x))


def _stored(sizes: Solver, source: Spec, x: Spec) -> str:
    """Have `source` cast to the dtype of `x`, unless that would drop a fraction or an imaginary part."""
    kind = dtypes.kind(x.dtype)
    if kind in dtypes.KINDS and not (source.weak and kind == "bool"):
        sizes.require_kind(source.dtype, dtypes.KINDS[: dtypes.KINDS.index(kind) + 1], f"a source for {x.dtype}")
    return sizes.cast([source], x.dtype)
