"""What a batching rule is given, and the ways in which it can lay that out."""

from __future__ import annotations

from typing import NamedTuple

from shapegrad.core.tensor import Tensor
from shapegrad.ops.manipulation import broadcast_to, expand_dims, moveaxis, reshape


class Mapped(NamedTuple):
    """An op's input as the code outside `vmap` sees it."""

    value: Tensor
    is_batched: bool
    """Whether `value` holds all samples along axis 0. Otherwise they share it."""
    size: int
    """The number of samples."""

    @property
    def ndim(self) -> int:
        """That of one sample."""
        return self.value.ndim - self.is_batched

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one sample."""
        return self.value.shape[1:] if self.is_batched else self.value.shape

    def sample(self, index: int) -> Tensor:
        return self.value[index] if self.is_batched else self.value

    def full(self) -> Tensor:
        """Return `(size, *shape)`, which repeats a shared value."""
        return self.value if self.is_batched else broadcast_to(self.value, (self.size, *self.shape))

    def repeated(self) -> Mapped:
        """Return this input as a batched one."""
        return Mapped(self.full(), True, self.size)

    def aligned(self, ndim: int) -> Tensor:
        """Return the value, fit to broadcast against a batch of samples with `ndim` axes."""
        if not self.is_batched or self.ndim >= ndim:
            return self.value
        return expand_dims(self.value, tuple(range(1, 1 + ndim - self.ndim)))

    def folded(self, axis: int = 0) -> Tensor:
        """Return the samples joined along their `axis`."""
        shape = self.shape
        moved = moveaxis(self.full(), 0, axis) if axis else self.full()
        return reshape(moved, (*shape[:axis], self.size * shape[axis], *shape[axis + 1 :]))

    def holding(self, value: Tensor) -> Mapped:
        """Return another input that is batched if this one is."""
        return Mapped(value, self.is_batched, self.size)


def unfolded(x: Tensor, size: int, axis: int = 0) -> Tensor:
    """Undo `Mapped.folded`: return the `size` parts of `axis` along a new first axis."""
    shape = x.shape
    split = reshape(x, (*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :]))
    return moveaxis(split, axis, 0) if axis else split
