"""`torch.nn.utils.rnn`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shapegrad import ops
from shapegrad.core import tensor as core
from shapegrad.nn.utils import rnn as ours
from shapegrad.ops.expectation import expect_lengths
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor, adopt

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence:
    """Unpacks and indexes as PyTorch's named tuple does. Inside it stays padded, so no shape depends on the lengths."""

    _fields = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
    _batch: ours.PackedSequence
    sorted_indices: Any

    def __init__(
        self,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> None:
        present = ops.arange(int(batch_sizes[0])) < batch_sizes[:, None]
        padded = adopt(ops.zeros((*present.shape, *data.shape[1:]), dtype=data.dtype))
        padded[present] = data
        order = slice(None) if sorted_indices is None else ops.argsort(sorted_indices)
        self._batch = ours.PackedSequence(padded=padded[:, order], lengths=present.sum(0)[order])
        self.sorted_indices = sorted_indices

    @property
    def data(self) -> Tensor:
        order = slice(None) if self.sorted_indices is None else self.sorted_indices
        padded = self._batch.padded
        return padded[:, order][ops.arange(padded.shape[0])[:, None] < self._batch.lengths[order]]

    @property
    def batch_sizes(self) -> Tensor:
        return adopt(self._batch.batch_sizes)

    @property
    def unsorted_indices(self) -> Tensor | None:
        return invert_permutation(self.sorted_indices)

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else getattr(self, self._fields[index])

    def __repr__(self) -> str:
        return f"PackedSequence({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"

    def _replace(self, **changes: Any) -> PackedSequence:
        return PackedSequence(**{**dict(zip(self._fields, self, strict=True)), **changes})

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        padded = adopt(self._batch.padded).to(*args, **kwargs)
        return packed(ours.PackedSequence(padded=padded, lengths=self._batch.lengths), self.sorted_indices)

    def cpu(self) -> PackedSequence:
        return self

    def cuda(self) -> PackedSequence:
        return self.to("cuda")


class _FromPadded(PackedSequence):
    def __init__(self, batch: Any, sorted_indices: Tensor | None) -> None:
        self._batch = batch
        self.sorted_indices = sorted_indices


def packed(batch: Any, sorted_indices: Tensor | None) -> PackedSequence:
    """Return one of our packed sequences as PyTorch's."""
    return _FromPadded(batch, sorted_indices)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else ops.argsort(permutation)


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    counts = lengths.astype("int64") if isinstance(lengths, core.Tensor) else ops.asarray(lengths, dtype="int64")
    batch = ours.pack_padded_sequence(input, counts, batch_first)
    if not enforce_sorted:
        return packed(batch, adopt(batch.sorted_indices))
    return packed(
        ours.PackedSequence(padded=batch.padded, lengths=expect_lengths(counts, batch.padded, descending=True)), None
    )


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    return ours.pad_packed_sequence(sequence._batch, batch_first, padding_value, total_length)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: Any = "right"
) -> Tensor:
    return ours.pad_sequence(list(sequences), batch_first, padding_value, padding_side)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    return ours.unpad_sequence(padded_sequences, lengths, batch_first)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return ours.unpack_sequence(packed_sequences._batch)


publish(__name__)
