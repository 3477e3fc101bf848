"""Rules of looking up rows of a table, singly or in bags."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec


def embedding(sizes: Solver, ids: Spec, weight: Spec, *, padding_idx: int | None) -> Spec:
    sizes.require_kind(ids.dtype, ("int",), "the indices")
    if weight.ndim != 2:
        raise ShapeError(f"the table must have 2 axes, not {weight.ndim}")
    if padding_idx is not None:
        sizes.require_index(sizes.size(padding_idx, "padding_idx"), weight.shape[0], 0)
    sizes.cast((ids,), "int64")
    return Spec((*ids.shape, weight.shape[1]), weight.dtype)


def embedding_gradient(sizes: Solver, gradient: Spec, ids: Spec, *, rows: Size, padding_idx: int | None) -> Spec:
    return Spec((rows, gradient.shape[-1]), gradient.dtype)


def bag_sums(
    sizes: Solver, table: Spec, ids: Spec, places: Spec, *factors: Spec, bags: Size, padding_idx: int | None
) -> Spec:
    """`ids`, `places` and the factors, of which there may be one, are vectors of one length."""
    found = embedding(sizes, ids, table, padding_idx=padding_idx)
    return Spec((bags, found.shape[-1]), table.dtype)


def coalesce_rows(sizes: Solver, entries: Spec, ids: Spec, *, rows: Size) -> tuple[Spec, Spec]:
    count = sizes.slice_length(ids.shape[0], None, rows, None)
    return Spec((count, entries.shape[1]), entries.dtype), Spec((count,), "int64")


def take_rows(sizes: Solver, table: Spec, ids: Spec) -> Spec:
    return Spec((ids.shape[0], table.shape[1]), table.dtype)


def put_rows(sizes: Solver, table: Spec, ids: Spec, entries: Spec) -> tuple[()]:
    return ()


def bag_of_each(sizes: Solver, offsets: Spec, ids: Spec) -> Spec:
    """The number of the bag that each index is in."""
    sizes.require_kind(offsets.dtype, ("int",), "the offsets")
    if (offsets.ndim, ids.ndim) != (1, 1):
        raise ShapeError("the offsets, and an input that has offsets, must have 1 axis")
    sizes.cast((offsets,), "int64")
    return Spec(ids.shape, "int64")


def require_bag_mode(mode: str) -> None:
    if isinstance(mode, str) and mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
