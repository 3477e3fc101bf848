"""Reduces whole rows into a table: sorts the index, and then takes each row's entries in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from shapegrad.backends.native.builder import PRECISIONS, Builder, Unsupported
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.elementwise import compute_integers
from shapegrad.backends.native.layout import with_adjacent_rows
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View

ROW_OF_TABLE, ROW_OR_NONE = -1, -2
"""What positions.h holds an index to. From 0 up it is the user's axis, along which a negative one counts back."""

SUM, MAXIMUM, MINIMUM = range(3)
NARROWEST_ROW = 8
"""Fewer elements are reduced faster than their index is sorted."""

_MOST_LINKED = 2**31 - 1


class Rows(NamedTuple):
    """A row for each entry of an index: `source[lookup]`, times the factors."""

    source: View
    """`(rows, heads, width)`."""
    lookup: View | None = None
    axis: int = ROW_OF_TABLE
    """What `lookup` is held to."""
    factors: Sequence[View] = ()
    """At most two, each `(entries, heads)`."""


def can_link(entries: int, rows: int) -> bool:
    return entries <= _MOST_LINKED and rows <= _MOST_LINKED


def link(program: Builder, index: View, rows: int, axis: int, distinct: View | None = None) -> View:
    """Return the entries of the vector `index`, sorted by row.

    `distinct` is filled with the rows that occur, and then with `rows`. The links then name its entries instead.
    """
    if not can_link(index.size, rows):
        raise Unsupported("a link has 32 bits for the row, and 32 for the entry")
    links, spare = (program.allocate(index.shape, "uint64") for _ in range(2))
    program.emit("links", [links, spare, distinct, as_int64(program, index)], [rows, axis])
    return links


def scatter_rows(program: Builder, table: View, links: View, rows: Rows, reduction: int = SUM) -> None:
    """Reduce `rows` into the dense `table`. If that is float32, they may be narrower."""
    source, lookup, axis, factors = rows
    if table.dtype not in PRECISIONS:
        raise Unsupported(f"adding up {table.dtype}")
    source = source if reduction == SUM else convert(program, source, table.dtype)
    factors = [convert(program, factor, table.dtype) for factor in factors]
    operands = [program.reshape(table, (table.shape[0], *source.shape[1:])), links, with_adjacent_rows(program, source)]
    operands += [lookup and as_int64(program, lookup), *factors, None, None][:3]  # type: ignore[arg-type]
    program.emit("scatter_rows", operands, [reduction, axis])


def as_int64(program: Builder, index: View) -> View:
    return index if index.dtype == "int64" else compute_integers(program, "astype", index.shape, "int64", index)


# The calls that `sg.compile` makes of a graph network's gathers and scatters.


@lowering("link_rows")
def _link_rows(program: Builder, results: Results, index: View, *, rows: int, axis: int) -> View:
    return link(program, index, rows, axis)


@lowering("scatter_rows")
def _scatter_rows(
    program: Builder,
    results: Results,
    base: View,
    links: View,
    source: View,
    lookup: View | None = None,
    *factors: View,
    axis: int,
) -> View:
    total, heads = program.duplicate(base.broadcast(results[0].shape)), factors[0].shape[1] if factors else 1
    scatter_rows(program, total, links, Rows(_by_head(program, source, heads), lookup, axis, factors))
    return total


@lowering("dot_rows")
def _dot_rows(program: Builder, results: Results, *inputs: View, width: int, axes: tuple[int, int]) -> View:
    (first, first_lookup, second, second_lookup), dots = inputs, program.allocate(*results[0])
    heads = first.shape[1] // width
    operands = [program.reshape(dots, (first_lookup.size, heads))]
    for table, lookup in ((first, first_lookup), (second, second_lookup)):
        operands += _by_head(program, table, heads), as_int64(program, lookup)
    program.emit("dot_rows", operands, axes)
    return dots


def _by_head(program: Builder, table: View, heads: int) -> View:
    return program.reshape(table, (table.shape[0], heads, table.shape[1] // heads))
