"""All that talks to MPI. No wait here can outlast a rank that has ended."""

from __future__ import annotations

import atexit
import json
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from shapegrad.backends.native.machine import share_cores
from shapegrad.backends.reference import Array

_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}

_SPIN_SECONDS = 0.05
"""MPI moves data only while it is being called, so a wait sleeps only once another rank is clearly busy elsewhere."""
_NAP_SECONDS = 0.0005
_PURPOSE_BYTES = 128
_MOST_BYTES = 2**30
"""In one broadcast. Before MPI 4, a count is a C int."""


@dataclass(eq=False)
class Pending:
    """A collective under way. All ranks start the same ones in the same order, and count them."""

    number: int
    purposes: Array
    """What each rank says that it is doing, as a row of text."""
    begin: Callable[[], MPI.Request]
    request: MPI.Request
    """First the exchange of purposes, and then the collective itself."""


class World:
    """The ranks of this job.

    MPI leaves undefined what collectives do that do not match, so the ranks compare their purposes before each one.
    A rank that leaves tells the others how many collectives it took part in. Whoever waits for a later one raises.
    """

    def __init__(self) -> None:
        # Two channels, because collectives must start in one order on each, and purposes run ahead of the data.
        self._channel, self._agenda = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._channel.Get_rank(), self._channel.Get_size()
        self._started = 0
        self._announced: deque[Pending] = deque()
        self._running: list[Pending] = []
        self._left: dict[int, int] = {}
        self._process = os.getpid()
        self._share_cores()
        atexit.register(self.leave)

    def start_all_reduce(self, array: Array, op: str, purpose: str) -> Pending:
        """Begin to combine a dense array with the other ranks', in place. `purpose` must tell its size and dtype."""
        return self._start(purpose, partial(self._channel.Iallreduce, MPI.IN_PLACE, array, _OPERATIONS[op]))

    def broadcast(self, array: Array, source: int) -> None:
        """Overwrite a dense array with that of rank `source`."""
        purpose = f"broadcast of {array.dtype} {array.shape} from rank {source}"
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, max(data.size, 1), _MOST_BYTES):
            self.wait(self._start(purpose, partial(self._channel.Ibcast, data[start : start + _MOST_BYTES], source)))

    def barrier(self) -> None:
        self.wait(self._start("barrier", self._channel.Ibarrier))

    def gather(self, value: object, purpose: str) -> list[Any]:
        """Return every rank's `value`, which travels as JSON."""
        text = json.dumps(value).encode()
        longest = np.array([len(text)])
        self.wait(self.start_all_reduce(longest, "max", purpose))
        texts = np.empty((self.size, longest.item()), np.uint8)
        self.wait(self._start(purpose, partial(self._channel.Iallgather, text.ljust(longest.item()), texts)))
        return [json.loads(row.tobytes()) for row in texts]

    def _start(self, purpose: str, begin: Callable[[], MPI.Request]) -> Pending:
        self._started += 1
        purposes = np.zeros(self.size, f"S{_PURPOSE_BYTES}")
        purposes[self.rank] = purpose.encode()
        request = self._agenda.Iallgather(MPI.IN_PLACE, purposes.view(np.uint8))
        self._announced.append(pending := Pending(self._started, purposes, begin, request))
        self.advance()
        return pending

    def advance(self) -> None:
        """Let MPI move the unfinished collectives along, and begin those on which the ranks have agreed."""
        while self._announced and self._announced[0].request.Test():
            pending = self._announced.popleft()
            _require_agreement(pending.purposes.tolist())
            pending.request = pending.begin()
            self._running.append(pending)
        self._running = [pending for pending in self._running if not pending.request.Test()]

    def wait(self, pending: Pending) -> None:
        def finished() -> bool:
            for rank, started in self._left.items():
                if started < pending.number:
                    raise RuntimeError(
                        f"rank {rank} has ended while rank {self.rank} waits for it; "
                        "every rank must take the same number of steps"
                    )
            self.advance()
            return pending not in self._announced and pending not in self._running

        self._wait_until(finished)

    def _wait_until(self, finished: Callable[[], bool]) -> None:
        drowsy = time.monotonic() + _SPIN_SECONDS
        while not finished():
            if time.monotonic() < drowsy:
                os.sched_yield()
            else:
                self._hear_farewells()
                time.sleep(_NAP_SECONDS)

    def _hear_farewells(self) -> None:
        while self._channel.Iprobe():
            farewell = np.empty(2, np.int64)
            self._channel.Recv(farewell)
            rank, started = farewell.tolist()
            self._left[rank] = started

    def leave(self) -> None:
        """Wait until all ranks have ended, without holding up any of them."""
        if os.getpid() != self._process or MPI.Is_finalized():
            return
        farewell = np.array([self.rank, self._started], np.int64)
        sends = [self._channel.Isend(farewell, rank) for rank in range(self.size) if rank != self.rank]

        def all_have_left() -> bool:
            self.advance()
            self._hear_farewells()
            return len(self._left) == self.size - 1 and MPI.Request.Testall(sends)

        self._wait_until(all_have_left)

    def _share_cores(self) -> None:
        """Divide the cores among the ranks that may run on them."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self._channel.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours: list[set[int]] = host.allgather(cores)
        host.Free()
        share_cores(sum(1 for other in neighbours if other & cores))


def _require_agreement(purposes: list[bytes]) -> None:
    for rank, purpose in enumerate(purposes):
        if purpose != purposes[0]:
            raise RuntimeError(
                f"the ranks are out of step: rank 0 is at {purposes[0].decode()}, but rank {rank} at "
                f"{purpose.decode()}; all ranks must make the same collective calls, in the same order"
            )
