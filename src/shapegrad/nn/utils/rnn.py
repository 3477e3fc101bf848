"""Batches of sequences whose lengths differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shapegrad.core.creation import tensor
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import arange, full
from shapegrad.ops.elementwise import where
from shapegrad.ops.expectation import expect_lengths
from shapegrad.ops.manipulation import concat, stack
from shapegrad.ops.searching import argsort

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedSequence:
    """Sequences with their lengths, which a recurrent layer reads only as far as each one goes.

    The padding stays in place, so no shape depends on the lengths, and one compiled step serves them all.
    """

    padded: Tensor
    """`(steps, batch, *features)`, with zeros past each sequence's end."""
    lengths: Tensor
    """`(batch,)`, each from 1 to `steps`."""

    @property
    def sorted_indices(self) -> Tensor:
        """The samples from the longest to the shortest, `(batch,)`."""
        return argsort(self.lengths, descending=True)

    @property
    def unsorted_indices(self) -> Tensor:
        """Each sample's place in `sorted_indices`, `(batch,)`."""
        return argsort(self.sorted_indices)

    @property
    def batch_sizes(self) -> Tensor:
        """How many sequences reach each step, `(longest,)`."""
        counts = (arange(self.padded.shape[0])[:, None] < self.lengths).sum(1)
        return counts[counts > 0]

    @property
    def data(self) -> Tensor:
        """The elements without padding, `(total, *features)`: step by step, and within a step the longest first."""
        order = self.sorted_indices
        return self.padded[:, order][arange(self.padded.shape[0])[:, None] < self.lengths[order]]


def fill_past_ends(padded: Tensor, lengths: Tensor, value: float = 0) -> Tensor:
    """Return `(steps, batch, *features)` sequences with `value` after the end of each."""
    real = arange(padded.shape[0])[:, None] < lengths
    return where(real.reshape(*real.shape, *(1,) * (padded.ndim - 2)), padded, full((), value, dtype=padded.dtype))


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Return `(steps, batch, *features)` sequences, or `(batch, steps, *features)` with `batch_first`, as one value.

    The lengths may come in any order, whatever `enforce_sorted` says.
    """
    padded = input.transpose(0, 1) if batch_first else input
    counts = expect_lengths(lengths if isinstance(lengths, Tensor) else tensor(lengths), padded)
    return PackedSequence(padded=fill_past_ends(padded, counts), lengths=counts)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the sequences as `(steps, batch, *features)`, or `(batch, steps, *features)`, and their lengths.

    `steps` is `total_length`, or else the longest length. A compiled function cannot read that, and needs
    `total_length`.
    """
    steps = int(sequence.lengths.amax()) if total_length is None else total_length
    padded = _padded_to(sequence.padded[:steps], steps, 0, "right")
    lengths = expect_lengths(sequence.lengths, padded)
    padded = fill_past_ends(padded, lengths, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: Literal["left", "right"] = "right",
) -> Tensor:
    """Return `(length, *features)` sequences as `(longest, batch, *features)`, or `(batch, longest, *features)`."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', not {padding_side!r}")
    if len(sequences) == 0:
        raise ValueError("pad_sequence needs at least one sequence")
    longest = max(len(sequence) for sequence in sequences)
    padded = [_padded_to(sequence, longest, padding_value, padding_side) for sequence in sequences]
    return stack(padded, axis=0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Return the `(length, *features)` sequences that `pad_sequence` padded on the right."""
    padded = padded_sequences.transpose(0, 1) if batch_first else padded_sequences
    counts = expect_lengths(lengths, padded, shortest=0)
    return [padded[: int(count), sample] for sample, count in enumerate(counts)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Return `(length, *features)` sequences, in any order, as one value."""
    return pack_padded_sequence(pad_sequence(sequences), [len(sequence) for sequence in sequences])


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Return each sequence, as `(length, *features)`."""
    return unpad_sequence(packed_sequences.padded, packed_sequences.lengths)


def _padded_to(x: Tensor, length: int, value: float, side: str) -> Tensor:
    padding = full((length - x.shape[0], *x.shape[1:]), value, dtype=x.dtype)
    return concat([padding, x] if side == "left" else [x, padding])
