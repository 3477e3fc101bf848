"""Lowerings of the ops on the rows of an embedding table, with dense or sparse gradients."""

from __future__ import annotations

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.indexing import put_rows, reduce_rows, take_rows
from shapegrad.backends.native.layout import zeros
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.scattering import ROW_OF_TABLE, ROW_OR_NONE, Rows, link, scatter_rows
from shapegrad.backends.native.view import View
from shapegrad.shapes.dtypes import widened


@lowering("embedding")
def _embedding(program: Builder, results: Results, ids: View, table: View, *, padding_idx: int | None) -> View:
    return take_rows(program, table, ids, ROW_OF_TABLE)


@lowering("embedding_gradient")
def _embedding_gradient(
    program: Builder, results: Results, gradient: View, ids: View, *, rows: int, padding_idx: int | None
) -> View:
    entries = program.reshape(gradient, (ids.size, gradient.shape[-1]))
    table = reduce_rows(program, zeros(program, *results[0]), program.reshape(ids, (ids.size,)), ROW_OF_TABLE, entries)
    if padding_idx is not None:
        program.copy(table.select(0, padding_idx), zeros(program, (), table.dtype))
    return table


@lowering("bag_sums")
def _bag_sums(
    program: Builder,
    results: Results,
    table: View,
    ids: View,
    places: View,
    *factors: View,
    bags: int,
    padding_idx: int | None,
) -> View:
    lookup: View | None = ids
    if table.strides[1] > 1 and ids.size < table.shape[0]:
        table, lookup = take_rows(program, table, ids, ROW_OF_TABLE), None  # Or else all of it would be copied.
    source, *scales = (each.unsqueeze(1) for each in (table, *factors))
    sums = zeros(program, results[0].shape, widened(table.dtype))
    scatter_rows(program, sums, link(program, places, bags, ROW_OF_TABLE), Rows(source, lookup, ROW_OF_TABLE, scales))
    return convert(program, sums, table.dtype)


@lowering("coalesce_rows")
def _coalesce_rows(program: Builder, results: Results, entries: View, ids: View, *, rows: int) -> tuple[View, View]:
    distinct = program.allocate(*results[1])
    links = link(program, ids, rows, ROW_OR_NONE, distinct)
    totals = zeros(program, *results[0])
    scatter_rows(program, totals, links, Rows(entries.unsqueeze(1)))
    return totals, distinct


@lowering("take_rows")
def _take_rows(program: Builder, results: Results, table: View, ids: View) -> View:
    return take_rows(program, table, ids, ROW_OR_NONE)


@lowering("put_rows")
def _put_rows(program: Builder, results: Results, table: View, ids: View, entries: View) -> tuple[()]:
    put_rows(program, table, ids, entries)
    return ()
