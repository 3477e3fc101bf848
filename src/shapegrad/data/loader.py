"""`DataLoader`: a data set's items in batches, read here or by worker processes, and resumable."""

from __future__ import annotations

import itertools
import operator
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from shapegrad.data.collation import default_collate, default_convert
from shapegrad.data.datasets import Dataset, IterableDataset
from shapegrad.data.origins import Origin, fingerprints, restore, rewound, states_of
from shapegrad.data.passes import Passes, Place
from shapegrad.data.pitfalls import generators_in
from shapegrad.data.reading import Failure, Reader, Source
from shapegrad.data.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    count_batches,
    draw_seed,
    process_rank,
)
from shapegrad.io import generators
from shapegrad.io.errors import CheckpointError
from shapegrad.ops import random

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    from shapegrad.data.workers.pool import Pool

_T_co = TypeVar("_T_co", covariant=True)

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")
"""The sampler was made from these, so a change would have no effect."""


class DataLoader(Generic[_T_co]):
    """A data set's items, a batch at a time, with PyTorch's arguments. One loop over it is one pass.

    Each pass draws its order, and the seed of its workers, from `generator` or else from the one of `sg.manual_seed`.
    `pin_memory` is accepted and changes nothing, since the only device is the CPU.
    """

    _collate, _convert = staticmethod(default_collate), staticmethod(default_convert)

    def __init__(
        self,
        dataset: Dataset[_T_co] | Sequence[_T_co] | Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: random.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if operator.index(num_workers) < 0 or timeout < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise ValueError("num_workers and timeout must not be negative, and prefetch_factor must be at least 1")
        if not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context or timeout):
            raise ValueError(
                "prefetch_factor, persistent_workers, multiprocessing_context and timeout need num_workers"
            )
        self.sampler, self.batch_sampler = _samplers(
            dataset, batch_size, shuffle, sampler, batch_sampler, drop_last, generator
        )
        self.dataset, self.drop_last, self.generator = dataset, drop_last, generator
        self.batch_size = batch_size if batch_sampler is None else None
        self.collate_fn = collate_fn or (self._convert if self.batch_sampler is None else self._collate)
        self.num_workers, self.worker_init_fn, self.persistent_workers = num_workers, worker_init_fn, persistent_workers
        self.multiprocessing_context, self.timeout, self.in_order = multiprocessing_context, timeout, in_order
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self._idle: list[Pool] = []
        """The persistent workers, unless a loop has them."""
        self._passes = Passes(Place())

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_passes" in vars(self):
            raise ValueError(f"the {name} of a DataLoader cannot be changed; make a new one")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    @property
    def epoch(self) -> int:
        """How many epochs are over. An evaluation or a look at a batch is not counted."""
        return self._passes.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next loop is, also to a sampler that has a `set_epoch`. An interrupted one goes on."""
        self._passes.go_to(epoch)
        for sampler in self._all_samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        loop = self._passes.begin()
        if loop.place.position:
            batches = self._resume(loop.place.origin, loop.place.position)
        else:
            self._warn_of_a_repeated_order(loop.place)
            seed, states = draw_seed(self.generator), states_of(self._generators())
            checksum, keys = self._keys()
            loop.place = loop.place._replace(origin=Origin(seed, states, self._shard()[0], checksum))
            batches = self._read(keys, 0, seed)
        return _Batches(self, self._passes.follow(loop, batches))

    def _keys(self) -> tuple[int, Iterator[Any]]:
        """Return a checksum of the first batch's indices, and those of each batch."""
        is_plain = self.batch_sampler is None or isinstance(self.dataset, IterableDataset)
        keys = iter(self.sampler if is_plain else self.batch_sampler)
        first = list(itertools.islice(keys, 1))
        return zlib.crc32(ascii(first).encode()), itertools.chain(first, keys)

    def _resume(self, origin: Origin, position: int) -> Iterator[Any]:
        """Repeat the start of a pass. Only a stream has to read the batches that it passes over."""
        named, is_stream = self._generators(), isinstance(self.dataset, IterableDataset)
        present = fingerprints(named)
        with rewound(named, origin.states):
            checksum, keys = self._keys()
            rest = self._read(keys, 0, origin.seed) if is_stream else keys
            next(rest, None)
            started = fingerprints(named)
            for _ in zip(range(position - 1), rest, strict=False):
                pass
            # Draws after the first batch are repeated only if nothing else drew from that generator in between.
            is_shared = any(state not in (started[name], present[name]) for name, state in fingerprints(named).items())
        starts_otherwise = origin.rank == self._shard()[0] and checksum != origin.checksum
        if is_shared or starts_otherwise or (self.num_workers and not self.in_order):
            warnings.warn(
                "this DataLoader cannot repeat the order of the epoch that was interrupted, so the rest of it may miss "
                "some items and repeat others. Call set_epoch before the loop, keep in_order=True, and give a sampler "
                "or a stream that draws as it goes a generator of its own",
                stacklevel=3,
            )
        return rest if is_stream else self._read(rest, position, origin.seed)

    def _read(self, keys: Iterator[Any], first: int, seed: int) -> Iterator[Any]:
        stacks = self.collate_fn is self._collate
        source = Source(
            self.dataset, self.collate_fn, self.batch_sampler is not None, stacks, self.batch_size, self.drop_last
        )
        if not self.num_workers:
            return Reader(source).read_all(keys)
        from shapegrad.data.workers.pool import Pool
        from shapegrad.data.workers.requests import Requests

        pool = (
            self._idle.pop()
            if self._idle
            else Pool(source, self.num_workers, self.worker_init_fn, self.multiprocessing_context)
        )
        pool.begin(seed, self._shard()[0] or process_rank(), self.timeout)
        home = self._idle if self.persistent_workers else None
        return Requests(pool, enumerate(keys, first), self.prefetch_factor or 2, self.timeout, self.in_order, home)

    def _all_samplers(self) -> list[Any]:
        found = [self.sampler, self.batch_sampler, getattr(self.batch_sampler, "sampler", None)]
        return list({id(each): each for each in found if each is not None}.values())

    def _shard(self) -> tuple[int, int]:
        """Return the sampler's rank, and the number of ranks."""
        for sampler in self._all_samplers():
            if isinstance(rank := getattr(sampler, "rank", None), int):
                return rank, int(getattr(sampler, "num_replicas", 0))
        return 0, 1

    def _own_generators(self) -> dict[str, Any]:
        """Return those that choose the order, but for the global ones, which a checkpoint holds anyway."""
        owners = [*self._all_samplers(), *[self.dataset] * isinstance(self.dataset, IterableDataset)]
        found = {f"{at}{name}": each for at, owner in enumerate(owners) for name, each in generators_in(owner, 1)}
        named = {"generator": self.generator, **found}
        return {name: each for name, each in named.items() if each not in (None, random.default_generator)}

    def _generators(self) -> dict[str, Any]:
        return generators.GLOBAL | self._own_generators()

    def _warn_of_a_repeated_order(self, place: Place) -> None:
        for sampler in self._all_samplers() if self._passes.trains and place.epoch > 1 else ():
            if isinstance(sampler, DistributedSampler) and sampler.shuffle and not sampler.epoch:
                warnings.warn(
                    "this DistributedSampler gives every epoch the same order; call set_epoch(epoch) before each",
                    stacklevel=3,
                )

    def state_dict(self) -> dict[str, Any]:
        """Return the place just after the last batch that was handed out, and what it takes to get there again."""
        place, state = self._passes.state()
        origin = place.origin._asdict() if place.position else None
        return {
            **state,
            "settings": self._settings(),
            "origin": origin,
            "generators": states_of(self._own_generators()),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved place. Raises `CheckpointError` if the batches were cut differently."""
        try:
            origin = Origin(**state_dict["origin"]) if state_dict["position"] else None
            passes = Passes.restored(state_dict, origin)
            for name, value in self._settings().items() if origin else ():
                if state_dict["settings"][name] != value:
                    raise ValueError(f"{name} was {state_dict['settings'][name]}, and is {value}")
            for states in (state_dict["generators"], origin.states if origin else {}):
                with rewound(self._generators(), states):  # Only to see that they fit.
                    operator.index(origin.seed if origin else 0)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"the state does not fit DataLoader: {cause}") from error
        restore(self._own_generators(), state_dict["generators"])
        self._passes = passes

    def _settings(self) -> dict[str, Any]:
        """Return what must stay the same for a pass to go on in its middle."""
        batch_size = getattr(self.batch_sampler, "batch_size", None)
        settings = {"batch_size": batch_size if isinstance(batch_size, int) else None, "ranks": self._shard()[1]}
        if isinstance(self.dataset, IterableDataset):
            return {**settings, "num_workers": self.num_workers}
        items = len(self.dataset) if hasattr(self.dataset, "__len__") else None
        return {**settings, "items": items, "sampler": type(self.sampler).__name__}


class _Batches:
    """One loop over a loader. After an error in a batch it can go on with the next."""

    def __init__(self, loader: DataLoader[Any], batches: Generator[Any]) -> None:
        self._loader, self._batches = loader, batches
        self._breakdown: str | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._breakdown:
            raise RuntimeError(f"this pass over the DataLoader was ended by {self._breakdown}; start a new one")
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._breakdown = repr(error)
            raise
        if type(batch) is not Failure:
            return batch
        try:
            raise batch.error
        finally:
            del batch  # With the traceback it would make a cycle, which would keep the workers alive.


def _samplers(
    dataset: Any,
    batch_size: int | None,
    shuffle: bool | None,
    sampler: Iterable[Any] | None,
    batch_sampler: Iterable[Any] | None,
    drop_last: bool,
    generator: random.Generator | None,
) -> tuple[Any, Any]:
    """Return a loader's sampler, and its batch sampler or None."""
    if isinstance(dataset, IterableDataset):
        if shuffle or sampler is not None or batch_sampler is not None:
            raise ValueError("an IterableDataset chooses its own order, so it takes no shuffle and no sampler")
        sampler = _Endless()
    elif not hasattr(dataset, "__getitem__"):
        raise TypeError(f"a {type(dataset).__name__} has no __getitem__; for a stream, subclass IterableDataset")
    elif batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
        raise ValueError("a batch_sampler takes the place of batch_size, shuffle, sampler and drop_last")
    elif sampler is not None and shuffle:
        raise ValueError("a sampler chooses the order, so it cannot be combined with shuffle")
    elif sampler is None:
        sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
    if batch_size is None and drop_last:
        raise ValueError("drop_last needs a batch_size")
    if batch_sampler is None and batch_size is not None:
        batch_sampler = BatchSampler(sampler, batch_size, drop_last)
    return sampler, batch_sampler


class _Endless:
    """The sampler of a stream, which says itself when it ends."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)
