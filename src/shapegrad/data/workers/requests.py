"""One pass over a pool of workers: which of them is asked for which batch, and when."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, Self

from shapegrad.data.reading import Signal
from shapegrad.data.workers.pool import Pool, Worker

_MOST_AHEAD = 32
"""For each worker. The system limits how many descriptors may be on their way."""


class Requests:
    """Yields the batches, and keeps each worker `ahead` of them. In order, worker `n % num_workers` reads batch `n`.

    Once it is closed or dropped, the pool goes `home` if that is a list without one, and otherwise stops.
    """

    def __init__(
        self,
        pool: Pool,
        keys: Iterator[tuple[int, Any]],
        ahead: int,
        timeout: float,
        in_order: bool,
        home: list[Pool] | None,
    ) -> None:
        self._pool: Pool | None = pool
        self._keys, self._timeout, self._in_order, self._home = keys, timeout, in_order, home
        self._waiting: deque[Worker] = deque()
        """Who owes each of the next batches."""
        for _, (number, key) in zip(range(min(ahead, _MOST_AHEAD) * len(pool.workers)), keys, strict=False):
            self._waiting.append(pool.workers[number % len(pool.workers)])
            pool.ask(self._waiting[-1], number, key)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while self._pool is not None and self._waiting:
            candidates = [self._waiting[0]] if self._in_order else list(dict.fromkeys(self._waiting))
            try:
                worker, batch = self._pool.receive(candidates, self._timeout)
                self._waiting.remove(worker)
                if batch is not Signal.END and (following := next(self._keys, None)):
                    self._pool.ask(worker, *following)
                    self._waiting.append(worker)
            except BaseException:  # Such as Ctrl-C, after which it is not known what a worker still owes.
                self._home = None
                self.close()
                raise
            if batch is not Signal.END:
                return batch
        self.close()
        raise StopIteration

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None and pool.is_running and self._home == []:
            self._home.append(pool)
        elif pool is not None:
            pool.stop()

    __del__ = close
