"""The gradient of a table of which few rows were looked up, and the ops that work on those rows alone.

No shape here depends on a tensor's values. Instead, the id that is one past a table's last row names no row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.deferred import Deferred
from shapegrad.core.dtypes import DType
from shapegrad.core.flops import no_flops
from shapegrad.core.memory import make_read_only
from shapegrad.core.primitive import Operand, Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import copy
from shapegrad.ops.creation import zeros
from shapegrad.ops.elementwise import clip, divide, multiply, where
from shapegrad.ops.gathering import index_add
from shapegrad.ops.manipulation import concat, reshape
from shapegrad.shapes.rules import embedding as rules


@dataclass(slots=True)
class Rows:
    """Zeros of `(count, width)` with `entries[i]` added to row `ids[i]`. An entry for no row is zeros."""

    ids: Tensor
    entries: Tensor
    count: int
    is_coalesced: bool = False

    def coalesce(self) -> Self:
        """Sum the entries of each row. The ids then rise, and may end with some for no row."""
        if not self.is_coalesced:
            self.entries, self.ids = _COALESCE_ROWS.all(self.entries, self.ids, rows=self.count)
            self.is_coalesced = True
        return self


class SparseGradient(Deferred):
    """An op that takes it gets a dense, read-only copy. Only scaling and clearing leave it sparse."""

    __slots__ = ()

    _parts: tuple[Rows]
    is_sparse = True
    _kinds: ClassVar[dict[bool, type[SparseGradient]]] = {}
    """The subclass for a table of the dialect's type."""

    def __init_subclass__(cls) -> None:
        cls._kinds[cls._is_dialect] = cls

    @classmethod
    def of_lookup(cls, ids: Tensor, gradient: Tensor, rows: int, padding_idx: int | None) -> Self:
        """Return a table's gradient, on memory of its own, given that of the rows which were looked up."""
        ids = reshape(ids, (ids.numel(),))
        entries = reshape(gradient.detach(), (ids.shape[0], gradient.shape[-1]))
        if padding_idx is None:
            return cls._of(Rows(copy(ids), copy(entries), rows))
        is_padding = ids == padding_idx % rows
        return cls._of(Rows(where(is_padding, rows, ids), where(is_padding[:, None], 0, entries), rows))

    def typed_for(self, table: Tensor) -> SparseGradient:
        return self._kinds.get(table._is_dialect, SparseGradient)._of(self.rows)

    @property
    def rows(self) -> Rows:
        return self._parts[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.count, self.rows.entries.shape[1]

    @property
    def dtype(self) -> DType:
        return self.rows.entries.dtype

    @property
    def ndim(self) -> int:
        return 2

    def to_dense(self) -> Tensor:
        ids = clip(self.rows.ids, max=self.rows.count - 1)
        return index_add(zeros(self.shape, dtype=self.dtype), 0, ids, self.rows.entries)

    def joined(self, other: SparseGradient) -> Self:
        """Return the sum. However many are added up, it takes at most twice the table's memory."""
        first, second = self.rows, other.rows
        total = Rows(concat([first.ids, second.ids]), concat([first.entries, second.entries]), first.count)
        return self._of(total.coalesce() if total.ids.shape[0] > 2 * total.count else total)

    def detach(self) -> Self:
        return self

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        if value is not self:  # As after `grad.data *= 2`.
            _refuse_write()

    def clone(self) -> Self:
        rows = self.rows
        return self._of(Rows(rows.ids, copy(rows.entries), rows.count, rows.is_coalesced))

    def zero_(self) -> Self:
        self.rows.ids, self.rows.entries = zeros((0,), dtype="int64"), zeros((0, self.shape[1]), dtype=self.dtype)
        return self

    def mul_(self, other: Operand) -> Self:
        return self._scale(multiply, other)

    def div_(self, other: Operand) -> Self:
        return self._scale(divide, other)

    def __mul__(self, other: Any, /) -> Tensor:
        return self.clone().mul_(other) if _is_factor(other) else self.to_dense() * other

    def __truediv__(self, other: Any, /) -> Tensor:
        return self.clone().div_(other) if _is_factor(other) else self.to_dense() / other

    __imul__, __itruediv__, __rmul__ = mul_, div_, __mul__

    def _scale(self, op: Callable[[Tensor, Operand], Tensor], factor: Operand) -> Self:
        if not _is_factor(factor):
            _refuse_write()
        assign_(self.rows.entries, op(self.rows.entries, factor))
        return self

    def _compute(self) -> Tensor:
        dense = self.to_dense()
        make_read_only(dense)  # A write would be lost.
        return dense

    @staticmethod
    def _shortcut(primitive: Primitive, position: int, *, is_written: bool) -> Callable[..., Tensor] | None:
        return _refuse_write if is_written else None

    def __repr__(self) -> str:
        return f"tensor(<sparse>, shape={tuple(self.shape)}, dtype={self.dtype})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, self._parts


def stored_part(gradient: Tensor) -> Tensor:
    """Return the tensor on whose memory a gradient's values are."""
    return gradient.rows.entries if isinstance(gradient, SparseGradient) else gradient


def _refuse_write(*inputs: object, **arguments: object) -> NoReturn:
    raise RuntimeError(
        "a sparse gradient can only be scaled by a number, or zeroed, in place; change its to_dense() instead"
    )


def _is_factor(value: object) -> bool:
    if isinstance(value, Tensor):
        return not value.ndim and value.dtype.kind != "c" and not value.requires_grad
    return isinstance(value, int | float)


def _coalesce_rows(entries: Array, ids: Array, *, rows: int) -> tuple[Array, Array]:
    size, named = min(len(ids), rows), (ids >= 0) & (ids < rows)
    distinct, places = np.unique(ids[named], return_inverse=True)
    totals = np.zeros((size, entries.shape[1]), np.promote_types(entries.dtype, np.float64))
    np.add.at(totals, places, entries[named].astype(totals.dtype))
    return totals, np.pad(distinct, (0, size - len(distinct)), constant_values=rows)


def _take_rows(table: Array, ids: Array) -> Array:
    found, named = np.zeros((len(ids), table.shape[1]), table.dtype), (ids >= 0) & (ids < len(table))
    found[named] = table[ids[named]]
    return found


def _put_rows(table: Array, ids: Array, entries: Array) -> None:
    named = (ids >= 0) & (ids < len(table))
    table[ids[named]] = entries[named]


_COALESCE_ROWS = Primitive("coalesce_rows", rules.coalesce_rows, _coalesce_rows)
_TAKE_ROWS = Primitive("take_rows", rules.take_rows, _take_rows, exact=True, flops=no_flops)
_PUT_ROWS = Primitive("put_rows", rules.put_rows, _put_rows, writes=(0,), exact=True, flops=no_flops)


def take_rows(table: Tensor, ids: Tensor) -> Tensor:
    """Return a copy of the rows that `ids` name, `(len(ids), width)`, unrecorded, with zeros for no row."""
    return _TAKE_ROWS(table, ids)


def put_rows_(table: Tensor, ids: Tensor, entries: Tensor) -> None:
    """Write `entries` to the rows that `ids` name, which must differ, unrecorded."""
    _PUT_ROWS.all(table, ids, entries)
