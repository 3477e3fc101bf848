"""The sparse gradient of an embedding table, which is the one sparse tensor here."""

from __future__ import annotations

from typing import Self

from shapegrad.ops import sparse
from shapegrad.torch._tensor import Size, Tensor, adopt
from shapegrad.torch._types import sparse_coo


class SparseGradient(sparse.SparseGradient, Tensor):  # type: ignore[misc]
    layout = sparse_coo

    @property
    def shape(self) -> Size:
        return tuple.__new__(Size, super().shape)

    def to_dense(self) -> Tensor:
        return adopt(super().to_dense())

    def coalesce(self) -> Self:
        twin = self.clone()
        twin.rows.coalesce()
        return twin

    def is_coalesced(self) -> bool:
        return self.rows.is_coalesced

    def _indices(self) -> Tensor:
        return adopt(self._named_rows().ids[None])

    def _values(self) -> Tensor:
        return adopt(self._named_rows().entries)

    def _named_rows(self) -> sparse.Rows:
        """Drop the entries for no row from its own memory, so that a write to the values counts."""
        rows = self.rows
        if not (is_row := rows.ids < rows.count).all():
            rows.ids, rows.entries = rows.ids[is_row], rows.entries[is_row]
        return rows

    def _nnz(self) -> int:
        return self._indices().shape[1]

    def indices(self) -> Tensor:
        return self._if_coalesced("indices")._indices()

    def values(self) -> Tensor:
        return self._if_coalesced("values")._values()

    def _if_coalesced(self, what: str) -> Self:
        if not self.rows.is_coalesced:
            raise RuntimeError(f"cannot get the {what} of an uncoalesced tensor; call coalesce() first")
        return self
