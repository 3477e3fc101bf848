"""A loader's side of its workers. No wait here can outlast a worker that has died."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import time
import warnings
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import IO, Any, NoReturn

from shapegrad.core.default_dtype import get_default_dtype
from shapegrad.data.origins import fingerprints
from shapegrad.data.reading import Source
from shapegrad.data.workers.channel import Channel, read_message
from shapegrad.data.workers.serving import Begin, Job, Reply, copied_generators, serve

_POLL_SECONDS = 0.1
"""A dead worker's socket stays open if a process that it started lives on, so a wait also asks the system."""
_GRACE_SECONDS = 2
"""For workers to finish the batch that they are at, before they are killed."""


@dataclass(eq=False)
class Worker:
    id: int
    process: BaseProcess
    channel: Channel
    owed: int = 0
    """How many replies are to come."""

    def fileno(self) -> int:
        return self.channel.fileno()


class Pool:
    """Processes that read from one source. They end when this object does."""

    def __init__(
        self, source: Source, count: int, initialize: Callable[[int], object] | None, context: BaseContext | str | None
    ) -> None:
        starter: Any = context if isinstance(context, BaseContext) else multiprocessing.get_context(context)
        self.workers: list[Worker] = []
        self._stop = weakref.finalize(self, _stop, self.workers, os.getpid())
        self._source = source
        self._checksums: set[int] = set()
        self._warnings: set[str] = set()
        for id in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                job = Job(source, id, count, initialize, get_default_dtype())
                worker = Worker(id, starter.Process(target=serve, args=(theirs, job), daemon=True), Channel(ours))
                worker.process.start()
            self.workers.append(worker)

    @property
    def is_running(self) -> bool:
        return self._stop.alive

    def stop(self) -> None:
        self._stop()

    def begin(self, seed: int, rank: int, timeout: float) -> None:
        for worker in self.workers:
            while worker.owed:  # To a pass that was left early. Left unread, replies would fill the socket.
                self._next_reply([worker], timeout)[1].close()
            self._send(worker, Begin(seed, rank))

    def ask(self, worker: Worker, number: int, key: object) -> None:
        self._send(worker, (number, key))
        worker.owed += 1

    def _send(self, worker: Worker, message: object) -> None:
        try:
            worker.channel.send(message)
        except EOFError:
            self._report_death(worker)

    def receive(self, candidates: Collection[Worker], timeout: float) -> tuple[Worker, Any]:
        """Return the next batch of whichever of these workers has one first."""
        worker, file = self._next_reply(candidates, timeout)
        return worker, self._unpacked(read_message(file))

    def _next_reply(self, candidates: Collection[Worker], timeout: float) -> tuple[Worker, IO[bytes]]:
        deadline = time.monotonic() + timeout
        while True:
            ready: list[Any] = wait(candidates, min(timeout or _POLL_SECONDS, _POLL_SECONDS))  # type: ignore[arg-type]
            for worker in ready:
                try:
                    file = worker.channel.receive()
                except EOFError:
                    self._report_death(worker)
                worker.owed -= 1
                return worker, file
            for worker in self.workers:
                if not worker.process.is_alive():
                    self._report_death(worker)
            if timeout and time.monotonic() > deadline:
                self._abort(f"DataLoader timed out after {timeout} seconds without a batch")

    def _unpacked(self, reply: Reply) -> Any:
        ours = fingerprints(copied_generators(self._source)) if reply.drawn_from else {}
        for name in [name for name, state in reply.drawn_from if ours.get(name) == state]:
            self._warn(
                f"each DataLoader worker has a copy of `{name}`, so they all draw the same numbers, in every epoch. "
                "Draw from np.random, random or shapegrad's own generator, which are seeded for you, or make a new "
                "generator from get_worker_info().seed in a worker_init_fn"
            )
        if reply.checksum in self._checksums:
            self._warn(
                "two DataLoader workers gave the same batch: each runs the whole IterableDataset, so every item comes "
                f"{len(self.workers)} times. Use get_worker_info() in __iter__ to give each worker a part"
            )
        if reply.checksum is not None:
            self._checksums.add(reply.checksum)
        return reply.batch

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warnings.warn(message, stacklevel=1)

    def _report_death(self, worker: Worker) -> NoReturn:
        process = worker.process
        if process.is_alive():  # Its socket closes just before it ends.
            process.join(_GRACE_SECONDS)
        self._abort(
            f"DataLoader worker {worker.id} (pid {process.pid}) exited unexpectedly: {_cause(process.exitcode)}"
        )

    def _abort(self, message: str) -> NoReturn:
        for worker in self.workers:
            worker.process.kill()
        self.stop()
        raise RuntimeError(message) from None


def _cause(code: int | None) -> str:
    if code is None:
        return "it closed its connection"
    if code >= 0:
        return f"its exit code is {code}; num_workers=0 may show why"
    hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
    return f"it was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def _stop(workers: Sequence[Worker], parent: int) -> None:
    if os.getpid() != parent:  # A forked process has a copy of each pool.
        return
    for worker in workers:
        worker.channel.close()
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        if worker.process.is_alive():
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.process.kill()
        worker.process.join()
