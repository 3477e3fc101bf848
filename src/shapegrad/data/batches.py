"""Batches of rows: shuffled, shared among ranks, and resumable."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from shapegrad.backends.reference import Array
from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import as_dtype
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.errors import CheckpointError
from shapegrad.shapes.errors import ShapeError

if TYPE_CHECKING:
    from tqdm import tqdm


class Batches:
    """The rows of some arrays, a batch at a time. One loop over it is one epoch, and yields a tensor for each array.

    Only a batch's own rows are read, so an array may be a memory map. The order depends on `seed` and the epoch alone.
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
        self._arrays = [_as_array(array) for array in arrays]
        self._rows = _common_length(self._arrays)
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
        self._epoch = self._position = 0
        self._resuming = False

    @property
    def epoch(self) -> int:
        """How many epochs are over, so that `range(batches.epoch, epochs)` also suits a resumed run."""
        return self._epoch

    def __len__(self) -> int:
        return -(-self._used_rows // self._batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self._position and not self._resuming:  # The last loop was left early.
            self._epoch, self._position = self._epoch + 1, 0
        self._resuming = False
        epoch, order = self._epoch, self._order()
        for index in self._shown(range(self._position, len(self))):
            whole = order[index * self._batch_size : (index + 1) * self._batch_size]
            part = len(whole) // self._world_size
            rows = np.asarray(whole[self._rank * part : (self._rank + 1) * part])
            batch = tuple(_gather(array, rows) for array in self._arrays)
            self._epoch, self._position = epoch, index + 1
            yield batch
        # Only now, so that a run saved during its last batch still does what follows the loop when it resumes.
        self._epoch, self._position = epoch + 1, 0

    def _order(self) -> Array | range:
        if not self._shuffle:
            return range(self._used_rows)
        # NumPy promises that a bit generator's stream never changes, but not that `permutation` stays as it is.
        keys = np.random.Philox(key=np.array([self._seed, self._epoch], np.uint64)).random_raw(self._rows)
        return np.argsort(keys, kind="stable")[: self._used_rows]

    def _shown(self, indices: range) -> Iterator[int]:
        if not self._progress:
            return iter(indices)
        from tqdm import tqdm

        self._bar = tqdm(indices, f"epoch {self._epoch + 1}", len(self), initial=indices.start, unit="batch")
        return iter(self._bar)

    def set_postfix(self, **values: SupportsFloat) -> None:
        """Show numbers, such as `loss=loss`, beside the progress bar if there is one."""
        if self._bar is not None:
            self._bar.set_postfix({name: f"{float(value):.4g}" for name, value in values.items()}, refresh=False)

    def state_dict(self) -> dict[str, int]:
        """Return the seed, and the place just after the last batch that was handed out."""
        return {**self._settings(), "seed": self._seed, "epoch": self._epoch, "position": self._position}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Make the next loop go on from a saved place. Raises `CheckpointError` if the batches were cut differently."""
        for name in self.state_dict():
            if not isinstance(state_dict.get(name), int) or not 0 <= state_dict[name] < 2**64:
                raise CheckpointError(f"the state does not fit Batches: it has no valid {name}")
        for name, value in self._settings().items():
            if state_dict[name] != value:
                raise CheckpointError(f"the state does not fit Batches: {name} was {state_dict[name]}, and is {value}")
        self._seed, self._epoch = state_dict["seed"], state_dict["epoch"]
        self._position = min(state_dict["position"], len(self))  # With more ranks, the last batch may be gone.
        self._resuming = True

    def _settings(self) -> dict[str, int]:
        return {"rows": self._rows, "batch_size": self._batch_size, "shuffle": self._shuffle}


def _as_array(values: object) -> Array:
    if isinstance(values, list | tuple):
        values = tensor(values)
    array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
    as_dtype(array.dtype.newbyteorder("="))
    return array


def _common_length(arrays: list[Array]) -> int:
    if not arrays:
        raise TypeError("Batches needs at least one array")
    if any(array.shape[:1] != arrays[0].shape[:1] or not array.ndim for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ShapeError(f"Batches: the arrays need a first axis of one size, but their shapes are {shapes}")
    return len(arrays[0])


def _gather(array: Array, rows: Array) -> Tensor:
    return wrap(np.ascontiguousarray(array[rows], as_dtype(array.dtype.newbyteorder("="))))
