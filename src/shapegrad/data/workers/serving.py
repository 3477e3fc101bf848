"""What runs in a worker: it answers each request with one reply, until the loader's end is closed."""

from __future__ import annotations

import contextvars
import hashlib
import pickle
import random
import signal
import socket
import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.native import set_num_threads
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
    copied_generator: str = ""
    """In a worker's first reply, the name of a generator of the data set's from which the batch drew."""
    checksum: int | None = None
    """Of its first batch, if that is from a stream which did not ask which worker it is in."""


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
        info.current, info.was_asked = info.WorkerInfo(job.id, job.num_workers, seed, job.source.dataset), False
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
        is_watched = not source.is_stream and self._job.initialize is None
        found = generators_in(source.dataset, _DEEPEST_GENERATOR) if is_watched else ()
        own = {name: each for name, each in found if getattr(each, "state", None) is not default_generator.state}
        before, batch = fingerprints(own), self._read(number, key)
        if info.was_asked or self._job.initialize or type(batch) in (Failure, Signal):
            return Reply(batch)
        if source.is_stream:
            with suppress(Exception):  # Sending it will tell.
                return Reply(batch, checksum=zlib.crc32(pickle.dumps(batch)))
        return Reply(batch, next((name for name, state in fingerprints(own).items() if state != before[name]), ""))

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
