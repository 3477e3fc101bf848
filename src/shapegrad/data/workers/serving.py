"""What runs in a worker: it answers each request with one reply, until the loader's end is closed."""

from __future__ import annotations

import contextvars
import hashlib
import pickle
import random
import signal
import socket
import sys
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.native import set_num_threads
from shapegrad.core.callers import is_installed, is_standard
from shapegrad.core.default_dtype import set_default_dtype
from shapegrad.core.dtypes import DType
from shapegrad.data.origins import fingerprints
from shapegrad.data.pitfalls import generators_in
from shapegrad.data.reading import Failure, Reader, Signal, Source
from shapegrad.data.workers import info
from shapegrad.data.workers.channel import Channel, read_message
from shapegrad.io import generators
from shapegrad.ops.random import default_generator, manual_seed

_SEEDERS: dict[str, Callable[[int], object]] = {
    "random.shapegrad": manual_seed,
    "random.numpy": lambda seed: np.random.seed(divmod(seed, 2**32)),
    "random.python": random.seed,
}
_DEEPEST_GENERATOR = 5
"""So many attributes and items away from the data set, as in `dataset.transform.transforms[0].rng`."""


class Job(NamedTuple):
    source: Source
    id: int
    num_workers: int
    initialize: Callable[[int], object] | None
    default_dtype: DType


class Begin(NamedTuple):
    """A pass starts. This message alone gets no reply."""

    seed: int
    rank: int


class Reply(NamedTuple):
    batch: Any
    drawn_from: Sequence[tuple[str, bytes]] = ()
    """In a worker's first reply, those of `copied_generators` from which the batch drew, with their earlier states."""
    checksum: int | None = None
    """Of its first batch, if that is from a stream which did not ask which worker it is in."""


def copied_generators(source: Source) -> dict[str, Any]:
    """Return the generators that nobody seeds for a worker: the source's, and the globals of the user's modules."""
    found = [
        *generators_in(source.dataset, _DEEPEST_GENERATOR, "dataset"),
        *generators_in(source.collate, _DEEPEST_GENERATOR, "collate_fn"),
    ]
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}
        if name == "__main__" or ((path := names.get("__file__")) and not (is_standard(path) or is_installed(path))):
            found += [(f"{name}.{key}", each) for key, each in names.items() if generators.has_state(each)]
    seeded = default_generator.state
    return {name: each for name, each in found if getattr(each, "state", None) is not seeded}


def serve(end: socket.socket, job: Job) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C goes to the whole group, and is the loop's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    set_num_threads(1)
    set_default_dtype(job.default_dtype)
    with suppress(EOFError):
        contextvars.Context().run(_Worker(Channel(end), job).run)  # A fork may have come under `no_grad` or a trace.


class _Worker:
    def __init__(self, channel: Channel, job: Job) -> None:
        self._channel, self._job = channel, job
        self._streams = list(_SEEDERS)
        """The global generators that are ours to seed."""
        self._setup: Failure | None = None
        self._is_new = True

    def run(self) -> None:
        while True:
            message = read_message(self._channel.receive())
            if type(message) is Begin:
                self._begin(message)
            else:
                self._send(self._first_reply(*message) if self._is_new else Reply(self._read(*message)))

    def _begin(self, begin: Begin) -> None:
        job, is_first = self._job, not hasattr(self, "_reader")
        self._pass, self._reader = begin, Reader(job.source)
        seed = _mixed(*begin) // 2 + job.id
        info.current = info.WorkerInfo(job.id, job.num_workers, seed, job.source.dataset)
        self._seed("worker", job.id)
        if "random.shapegrad" in self._streams:
            manual_seed(seed)  # A `worker_init_fn` reads it from there.
        if is_first and job.initialize is not None:
            before = fingerprints(generators.GLOBAL)
            try:
                job.initialize(job.id)
            except Exception as error:
                self._setup = Failure(error)
            self._streams = [name for name, state in fingerprints(generators.GLOBAL).items() if state == before[name]]

    def _seed(self, *purpose: object) -> None:
        # NumPy and Python share an algorithm, so one seed would give both the same numbers.
        for name in self._streams:
            _SEEDERS[name](_mixed(*self._pass, *purpose, name))

    def _read(self, number: int, key: Any) -> Any:
        if not self._job.source.is_stream:  # So a batch is the same whichever worker reads it, also after resuming.
            self._seed("batch", number)
        batch = self._setup or self._reader.read(key)
        return self._portable(batch.error) if type(batch) is Failure else batch

    def _first_reply(self, number: int, key: Any) -> Reply:
        """Also look for the two ways in which workers repeat one another, unless the program has seen to them."""
        self._is_new, source = False, self._job.source
        own = {} if source.is_stream else copied_generators(source)  # Streams may shuffle alike, and then take a part.
        info.was_asked = False
        before, batch = fingerprints(own), self._read(number, key)
        if info.was_asked or type(batch) in (Failure, Signal):
            return Reply(batch)
        if source.is_stream and not self._job.initialize:
            with suppress(Exception):  # Sending it will tell.
                return Reply(batch, checksum=zlib.crc32(pickle.dumps(batch)))
        return Reply(batch, [(name, before[name]) for name, now in fingerprints(own).items() if now != before[name]])

    def _send(self, reply: Reply) -> None:
        try:
            self._channel.send(reply)
        except EOFError:
            raise
        except Exception as error:
            error.add_note("A worker's batch must be something that pickle can copy.")
            self._channel.send(Reply(self._portable(error)))

    def _portable(self, error: Exception) -> Failure:
        """Return an error that can be pickled, with this process's traceback as a note."""
        story = "".join(traceback.format_exception(error)).rstrip()
        try:
            copy: Exception = pickle.loads(pickle.dumps(error))
            copy.__notes__ = []
        except Exception:
            copy = RuntimeError(f"{type(error).__name__}: {error}")
        copy.add_note(f"It was raised in DataLoader worker {self._job.id}:\n{story}")
        return Failure(copy)


def _mixed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) // 2
