"""The orders in which a loader takes a data set's items.

A random sampler makes one draw from its generator for each pass, however far ahead a loader reads.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.creation import tensor
from shapegrad.core.tensor import Tensor
from shapegrad.ops.random import Generator, multinomial, randint, randperm

_T_co = TypeVar("_T_co", covariant=True)

_BLOCK = 4096
"""How many indices are made at a time, since a pass may be endless or be left after one batch."""


class Sampler(Generic[_T_co]):
    """The base of samplers. A subclass defines `__iter__`, which yields indices or lists of them, and `__len__`."""

    def __init__(self, data_source: object = None) -> None:
        pass

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Every index in a new order, and again until there are `num_samples`; or with `replacement`, independent ones."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = _flag("replacement", replacement)
        self._num_samples = None if num_samples is None else _count("num_samples", num_samples)
        self.generator = generator
        self._require_items()

    @property
    def num_samples(self) -> int:
        """How many indices a pass has: by default, as many as there are items."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _require_items(self) -> int:
        if not (items := len(self.data_source)):
            raise ValueError("the data set is empty, so there is nothing to shuffle")
        return items

    def __iter__(self) -> Iterator[int]:
        items, left, own = self._require_items(), self.num_samples, Generator(draw_seed(self.generator))
        while left > 0:
            drawn = randint(items, (_BLOCK,), generator=own) if self.replacement else randperm(items, generator=own)
            yield from _numbers(drawn.numpy()[: min(left, len(drawn))])
            left -= len(drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """Each of `indices`, in a new order."""

    def __init__(self, indices: Sequence[int] | Tensor | Array, generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[Any]:
        for position in _numbers(randperm(len(self.indices), generator=self.generator).numpy()):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight. Each item has a weight, not each class."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor | Array,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = tensor(weights, "float64")
        if self.weights.ndim != 1:
            raise ValueError(f"weights must have one number for each item, not the shape {tuple(self.weights.shape)}")
        self.num_samples = _count("num_samples", num_samples)
        self.replacement = _flag("replacement", replacement)
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        yield from _numbers(
            multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).numpy()
        )

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = _count("batch_size", batch_size)
        self.drop_last = _flag("drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        indices, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. Call `set_epoch` before each epoch, or all have the same order.

    Shares are of one length: a few indices are repeated for that, or with `drop_last` left out. `num_replicas` and
    `rank` default to those of `sg.distributed`, and `seed` must be the same on all ranks.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from shapegrad.distributed import collectives

            num_replicas = collectives.world_size() if num_replicas is None else num_replicas
            rank = collectives.rank() if rank is None else rank
        self.num_replicas, self.rank = operator.index(num_replicas), operator.index(rank)
        if not 0 <= rank < num_replicas:
            raise ValueError(f"there is no rank {rank} in a world of {num_replicas}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next passes."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        items = len(self.dataset)
        order = shuffled(items, self.seed, self.epoch) if self.shuffle else np.arange(items)
        return _numbers(np.resize(order, self.total_size)[self.rank :: self.num_replicas])

    def __len__(self) -> int:
        return self.num_samples


def process_rank() -> int:
    """Return the rank, without starting MPI in a program that has no use for `sg.distributed`."""
    if "shapegrad.distributed.collectives" not in sys.modules:
        return 0
    from shapegrad.distributed import collectives

    return collectives.rank()


def shuffled(items: int, seed: int, number: int) -> Array:
    """Return the order of a pass, which is the same on every machine and with every version of NumPy."""
    # NumPy promises that a bit generator's stream never changes, but not that `permutation` stays as it is.
    key = np.array([operator.index(seed) % 2**64, operator.index(number) % 2**64], np.uint64)
    return np.argsort(np.random.Philox(key=key).random_raw(items), kind="stable")


def draw_seed(generator: Generator | None) -> int:
    return int(randint(2**62, (), generator=generator))


def count_batches(items: int, batch_size: int, drop_last: bool) -> int:
    return items // batch_size if drop_last else -(-items // batch_size)


def _numbers(indices: Array) -> Iterator[int]:
    return itertools.chain.from_iterable(indices[at : at + _BLOCK].tolist() for at in range(0, len(indices), _BLOCK))


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number above 0, not {value!r}")
    return operator.index(value)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
