"""Data sets, and ways to split and join them."""

from __future__ import annotations

import itertools
import math
import operator
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from shapegrad.backends.reference import Array
from shapegrad.core.tensor import Tensor
from shapegrad.ops.inspection import asarray
from shapegrad.ops.random import Generator, randperm
from shapegrad.shapes.errors import ShapeError

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class Dataset(Generic[_T_co]):
    """Items by index. A subclass defines `__getitem__` and `__len__`, and may fetch a list at once in `__getitems__`.

    The checker takes a batch's shapes from the item that `__getitem__` returns, or from its annotation.
    """

    def __getitem__(self, index: Any, /) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], Iterable[_T_co]):
    """A stream of items. A subclass defines `__iter__`, which each worker runs: `get_worker_info` tells them apart."""

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """The rows of some tensors. NumPy's arrays and memory maps become tensors on the same memory."""

    def __init__(self, *tensors: Tensor | Array) -> None:
        self.tensors = tuple([each if isinstance(each, Tensor) else asarray(each) for each in tensors])
        common_length("TensorDataset", [each.shape for each in self.tensors])

    def __getitem__(self, index: Any, /) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Data sets of one length side by side: each item is a tuple of theirs, or with keywords a dict."""

    def __init__(self, *datasets: Any, **named: Any) -> None:
        if bool(datasets) == bool(named):
            raise ValueError("StackDataset takes data sets either by position or by keyword")
        self.datasets = datasets or named
        lengths = [len(each) for each in (*datasets, *named.values())]
        if len(set(lengths)) > 1:
            raise ValueError(f"StackDataset: the data sets need one length, but have {lengths} items")
        self._length = lengths[0]

    def __getitem__(self, index: Any, /) -> Any:
        if isinstance(self.datasets, dict):
            return {name: each[index] for name, each in self.datasets.items()}
        return tuple([each[index] for each in self.datasets])

    def __len__(self) -> int:
        return self._length


class Subset(Dataset[_T_co]):
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T_co] | Sequence[_T_co], indices: Sequence[int] | Tensor | Array) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any, /) -> _T_co:
        item: _T_co = self.dataset[self._outer(index)]
        return item

    def _outer(self, index: Any) -> Any:
        """Return the index in `dataset` for one in this subset, or for a list of them."""
        return list(map(self._outer, index)) if isinstance(index, list) else self.indices[index]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_T_co]):
    """The items of several data sets, one after another. `a + b` makes one."""

    def __init__(self, datasets: Iterable[Dataset[_T_co] | Sequence[_T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one data set")
        if any(isinstance(each, IterableDataset) for each in self.datasets):
            raise TypeError("an IterableDataset has no indices; join such data sets with ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any, /) -> _T_co:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range for {len(self)} items")
        position %= len(self)
        part = bisect_right(self.cumulative_sizes, position)
        item: _T_co = self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]
        return item

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[_T_co]):
    """The streams of several iterable data sets, one after another. `a + b` makes one."""

    def __init__(self, datasets: Iterable[Dataset[_T_co]]) -> None:
        self.datasets: Iterable[Any] = datasets

    def __iter__(self) -> Iterator[_T_co]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise TypeError(
                    f"ChainDataset joins iterable data sets; for a {type(dataset).__name__}, use ConcatDataset"
                )
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Dataset[_T] | Sequence[_T], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[_T]]:
    """Return disjoint random parts of `dataset`. `lengths` are their numbers of items, or fractions that sum to 1."""
    total = len(dataset)  # type: ignore[arg-type]
    if any(length < 0 for length in lengths):
        raise ValueError(f"random_split: lengths must not be negative, but are {list(lengths)}")
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for turn in range(total - sum(counts)):
            counts[turn % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: part {counts.index(0)} of {total} items is empty", stacklevel=2)
    elif sum(counts) != total or counts != list(lengths):
        raise ValueError(f"random_split: lengths {list(lengths)} must sum to the {total} items, or be fractions of 1")
    order = randperm(total, generator=generator).tolist()
    return [
        Subset(dataset, order[end - count : end])
        for count, end in zip(counts, itertools.accumulate(counts), strict=True)
    ]


def common_length(owner: str, shapes: Sequence[tuple[int, ...]]) -> int:
    if not shapes:
        raise TypeError(f"{owner} needs at least one array")
    if any(not shape or shape[0] != shapes[0][0] for shape in shapes):
        listed = ", ".join(str(tuple(shape)) for shape in shapes)
        raise ShapeError(f"{owner}: the arrays need a first axis of one size, but their shapes are {listed}")
    return shapes[0][0]
