"""Reading one batch from a data set, in this process or in a worker."""

from __future__ import annotations

import enum
import itertools
import operator
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.tensor import wrap
from shapegrad.data.datasets import IterableDataset, Subset, TensorDataset
from shapegrad.data.samplers import BatchSampler


class Signal(enum.Enum):
    END = enum.auto()
    """An iterable data set has no more."""


class Failure(NamedTuple):
    """Stands for a batch that could not be read. The loop raises the error, and may go on with the next batch."""

    error: Exception


class Source(NamedTuple):
    """All that it takes to read a loader's batches. Each worker gets a copy."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    stacks: bool
    """Whether `collate` is the default one."""
    batch_size: int | None
    drop_last: bool

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)


class Reader:
    """Reads the batches of one pass."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stream: Iterator[Any] | None = None

    def read(self, key: Any) -> Any:
        """Return the batch for what a sampler gave, or a stream's next batch; or else a `Failure` or `Signal.END`."""
        try:
            return self._next() if self._source.is_stream else self._fetch(key)
        except StopIteration as stop:  # Raised in the loop, it would end the epoch in silence.
            error = RuntimeError("the data set or its collate_fn raised StopIteration")
            error.__cause__ = stop
            return Failure(error)
        except Exception as error:
            return Failure(error)

    def read_all(self, keys: Iterator[Any]) -> Iterator[Any]:
        return itertools.takewhile(lambda batch: batch is not Signal.END, map(self.read, keys))

    def _next(self) -> Any:
        dataset, collate, _, _, batch_size, drop_last = self._source
        if self._stream is None:
            self._stream = iter(())  # A stream that fails to start is not started again.
            self._stream = iter(dataset if batch_size is None else BatchSampler(dataset, batch_size, drop_last))
        items = next(self._stream, Signal.END)
        return items if items is Signal.END else collate(items)

    def _fetch(self, key: Any) -> Any:
        dataset, collate, is_batched, stacks, _, _ = self._source
        if not is_batched:
            return collate(dataset[key])
        key = key if isinstance(key, Sized) else list(key)
        while _inherits_items(dataset, Subset):
            dataset, key = dataset.dataset, dataset._outer(list(key))
        if stacks and _inherits_items(dataset, TensorDataset) and (rows := _as_rows(key)) is not None:
            return list(dataset[wrap(rows)])
        fetch_all = getattr(dataset, "__getitems__", None)
        return collate(fetch_all(key) if fetch_all else [dataset[index] for index in key])


def _inherits_items(dataset: object, kind: type[Subset[Any] | TensorDataset]) -> bool:
    return getattr(type(dataset), "__getitem__", None) is kind.__getitem__ and not hasattr(dataset, "__getitems__")


def _as_rows(key: Any) -> Array | None:
    """Return a batch's indices as one array, if each is a plain number."""
    try:
        return np.fromiter(map(operator.index, key), np.int64)
    except TypeError:
        return None
