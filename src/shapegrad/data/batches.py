"""Batches of rows: shuffled, shared among ranks, and resumable."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from shapegrad.backends.reference import Array
from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import as_dtype
from shapegrad.core.mode import current_mode
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.data.datasets import common_length
from shapegrad.data.passes import Passes, Place, require_counts
from shapegrad.data.pitfalls import RepeatedOrder, warn_if_lazy
from shapegrad.data.samplers import shuffled
from shapegrad.io.errors import CheckpointError

if TYPE_CHECKING:
    from tqdm import tqdm


class Batches:
    """The rows of some arrays, a batch at a time. One loop over it is one pass, and yields a tensor for each array.

    Only a batch's own rows are read, so an array may be a memory map. The order depends on `seed` and the pass alone.
    `batch_size` counts the rows of all ranks together, and each rank gets an equal part of each batch; so up to
    `world_size - 1` rows of an epoch's last batch are left out. `progress` shows a bar on rank 0.
    """

    def __init__(
        self,
        *arrays: Tensor | ArrayLike,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        progress: bool = False,
    ) -> None:
        for array in arrays:
            warn_if_lazy(array)
        self._arrays = [_as_array(array) for array in arrays]
        self._rows = common_length("Batches", [array.shape for array in self._arrays])
        self._batch_size, self._rank, self._world_size = map(operator.index, (batch_size, rank, world_size))
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        if not 0 <= rank < world_size:
            raise ValueError(f"there is no rank {rank} in a world of {world_size}")
        if batch_size % world_size:
            raise ValueError(f"a batch of {batch_size} rows cannot be shared equally among {world_size} ranks")
        self._used_rows = self._rows - self._rows % (self._batch_size if drop_last else self._world_size)
        if not self._used_rows:
            raise ValueError(f"{self._rows} rows make no batch" + (f" of {batch_size}" if drop_last else ""))
        self._shuffle = bool(shuffle)
        self._seed = operator.index(seed) % 2**64
        self._progress = progress and rank == 0
        self._bar: tqdm[Any] | None = None
        self._passes = Passes(Place())
        self._repeats = RepeatedOrder() if self._shuffle and len(self) > 1 else None

    @property
    def epoch(self) -> int:
        """How many epochs are over. An evaluation or a look at a batch is not counted."""
        return self._passes.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order of that epoch, whatever passes came before. An interrupted one goes on."""
        self._passes.go_to(epoch)

    def __len__(self) -> int:
        return -(-self._used_rows // self._batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        loop = self._passes.begin()
        start = loop.place
        indices = self._passes.follow(loop, range(start.position, len(self)))
        order = self._order(start.number)
        with closing(indices):
            for index in self._shown(indices, start):
                whole = order[index * self._batch_size : (index + 1) * self._batch_size]
                part = len(whole) // self._world_size
                rows = np.asarray(whole[self._rank * part : (self._rank + 1) * part])
                batch = [_gather(array, rows) for array in self._arrays]
                if self._repeats and not index and current_mode().recording:
                    self._repeats.note((self._seed, start.number, self._rank, self._rows), batch)
                yield tuple(map(wrap, batch))

    def _order(self, number: int) -> Array | range:
        return (shuffled(self._rows, self._seed, number) if self._shuffle else range(self._rows))[: self._used_rows]

    def _shown(self, indices: Iterator[int], start: Place) -> Iterator[int]:
        if not self._progress:
            return indices
        from tqdm import tqdm

        epoch = start.epoch if self._passes.trains or current_mode().recording else start.number
        self._bar = tqdm(indices, f"epoch {epoch + 1}", len(self), initial=start.position, unit="batch")
        return iter(self._bar)

    def set_postfix(self, **values: SupportsFloat) -> None:
        """Show numbers, such as `loss=loss`, beside the progress bar if there is one."""
        if self._bar is not None:
            self._bar.set_postfix({name: f"{float(value):.4g}" for name, value in values.items()}, refresh=False)

    def state_dict(self) -> dict[str, int]:
        """Return the seed, and the place just after the last batch that was handed out."""
        return {**self._settings(), "seed": self._seed, **self._passes.state()[1]}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Make the next loop go on from a saved place. Raises `CheckpointError` if the batches were cut differently."""
        try:
            require_counts(state_dict, (*self._settings(), "seed", "position"))
            # With more ranks, the last batch may be gone.
            passes = Passes.restored({**state_dict, "position": min(state_dict["position"], len(self))})
            for name, value in self._settings().items():
                if state_dict[name] != value:
                    raise ValueError(f"{name} was {state_dict[name]}, and is {value}")
        except ValueError as error:
            raise CheckpointError(f"the state does not fit Batches: {error}") from None
        self._seed, self._repeats, self._passes = state_dict["seed"], None, passes

    def _settings(self) -> dict[str, int]:
        return {"rows": self._rows, "batch_size": self._batch_size, "shuffle": self._shuffle}


def _as_array(values: object) -> Array:
    if isinstance(values, list | tuple):
        values = tensor(values)
    array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
    as_dtype(array.dtype.newbyteorder("="))
    return array


def _gather(array: Array, rows: Array) -> Array:
    return np.ascontiguousarray(array[rows], as_dtype(array.dtype.newbyteorder("=")))
