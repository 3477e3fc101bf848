"""All that talks to MPI. No wait here can outlast a rank that has ended."""

from __future__ import annotations

import atexit
import json
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from shapegrad.backends.native.machine import available_cores, get_num_threads, set_num_threads
from shapegrad.backends.reference import Array

_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}

_SPIN_SECONDS = 0.05
"""MPI moves data only while it is being called, so a wait sleeps only once another rank is clearly busy elsewhere."""
_NAP_SECONDS = 0.0005


class Pending(NamedTuple):
    """A collective under way. All ranks start the same ones in the same order, and count them."""

    request: MPI.Request
    number: int


class World:
    """The ranks of this job.

    A rank that leaves tells the others how many collectives it took part in. Whoever waits for a later one raises.
    """

    def __init__(self) -> None:
        self._channel = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._channel.Get_rank(), self._channel.Get_size()
        self._started = 0
        self._unfinished: list[Pending] = []
        self._left: dict[int, int] = {}
        self._process = os.getpid()
        self._share_cores()
        atexit.register(self._leave)

    def start_all_reduce(self, array: Array, op: str) -> Pending:
        """Begin to combine a dense array with the other ranks', in place."""
        return self._start(self._channel.Iallreduce(MPI.IN_PLACE, array, _OPERATIONS[op]))

    def broadcast(self, array: Array, source: int) -> None:
        """Overwrite a dense array with that of rank `source`."""
        self.wait(self._start(self._channel.Ibcast(array.reshape(-1).view(np.uint8), source)))

    def barrier(self) -> None:
        self.wait(self._start(self._channel.Ibarrier()))

    def gather(self, value: object) -> list[Any]:
        """Return every rank's `value`, which travels as JSON."""
        text = json.dumps(value).encode()
        longest = np.array([len(text)])
        self.wait(self.start_all_reduce(longest, "max"))
        texts = np.empty((self.size, longest.item()), np.uint8)
        self.wait(self._start(self._channel.Iallgather(text.ljust(longest.item()), texts)))
        return [json.loads(row.tobytes()) for row in texts]

    def _start(self, request: MPI.Request) -> Pending:
        self._started += 1
        self._unfinished.append(pending := Pending(request, self._started))
        self.advance()
        return pending

    def advance(self) -> None:
        """Let MPI move the unfinished collectives along."""
        self._unfinished = [pending for pending in self._unfinished if not pending.request.Test()]

    def wait(self, pending: Pending) -> None:
        def finished() -> bool:
            for rank, started in self._left.items():
                if started < pending.number:
                    raise RuntimeError(
                        f"rank {rank} has ended while rank {self.rank} waits for it; "
                        "every rank must take the same number of steps"
                    )
            return pending.request.Test()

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

    def _leave(self) -> None:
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
        """Divide the cores among the ranks that may run on them, unless the user has chosen a number of threads."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self._channel.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours: list[set[int]] = host.allgather(cores)
        host.Free()
        if not os.environ.get("SHAPEGRAD_NUM_THREADS", "").strip() and get_num_threads() == available_cores():
            set_num_threads(max(1, available_cores() // sum(1 for other in neighbours if other & cores)))
