"""Runs one contender in a process of its own, so that no two libraries share thread pools, heaps or CPU modes."""

from __future__ import annotations

import importlib
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from benchmarks.training.contenders import MODULES, Trainer
from benchmarks.training.workloads import Workload

# glibc otherwise hands large blocks back to the system, and each step faults them in again.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
_SHORTEST_SAMPLE = 0.002


class Session:
    """The requests that a worker serves."""

    trainer: Trainer

    def __init__(self, contender: str, threads: int) -> None:
        self.contender = contender
        self.threads = threads
        self.library = importlib.import_module(f"benchmarks.training.contenders.{MODULES[contender]}")
        self.steps_per_sample = 1

    def start(self, workload: Workload | None, steps: int) -> list[float]:
        """Build a fresh model, or the recorded add for None, and return the losses of its first steps."""
        if workload is None:
            self.trainer = self.library.recorded_add()
        else:
            self.trainer = self.library.trainer(self.contender, workload, self.threads)
        self.batches = cycle(self.trainer.batches)
        self.steps_per_sample = 1
        return [self.trainer.step(*batch).item() for batch in islice(self.batches, steps)]

    def run(self, steps: int) -> float:
        """Return the mean seconds of the next `steps` steps."""
        step = self.trainer.step
        start = time.perf_counter()
        for x, y in islice(self.batches, steps):
            loss = step(x, y)
        self.trainer.wait(loss)
        return (time.perf_counter() - start) / steps

    def fastest(self, seconds: float) -> float:
        """Return the lowest time per step among the samples that fit in `seconds`."""
        deadline = time.perf_counter() + seconds
        best = self.run(self.steps_per_sample)
        while time.perf_counter() < deadline:
            self.steps_per_sample = max(1, int(_SHORTEST_SAMPLE / best))
            best = min(best, self.run(self.steps_per_sample))
        return best

    @staticmethod
    def memory() -> tuple[int, int]:
        """Return the resident bytes: now, and at their peak."""
        status = Path("/proc/self/status")
        if not status.exists():  # macOS tells only the peak, in bytes
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return peak, peak
        fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        return int(fields["VmRSS"].split()[0]) * 1024, int(fields["VmHWM"].split()[0]) * 1024

    def report(self) -> str:
        return self.trainer.step.profile(*next(self.batches))


class Worker:
    """The parent's handle on a `Session`. `send` and `receive` stand apart so that workers can set up together."""

    def __init__(self, contender: str, threads: int, *, keep_heap: bool = True, module: str = __name__) -> None:
        """`module` is the program that calls `serve`."""
        self.contender = contender
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "JAX_PLATFORMS": "cpu"}
        if keep_heap and contender not in ("compiled", "eager", "torch default"):
            environment |= _KEEP_HEAP
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, contender, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=environment,
        )

    def send(self, request: str, *arguments: object) -> None:
        pickle.dump((request, arguments), self.process.stdin)
        self.process.stdin.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            raise SystemExit(f"the process of {self.contender!r} failed; its error is above") from None

    def ask(self, request: str, *arguments: object) -> Any:
        self.send(request, *arguments)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.communicate()


def serve(make_session: Callable[[str, int], object]) -> None:
    contender, threads = sys.argv[1], int(sys.argv[2])
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the pipe
    session = make_session(contender, threads)
    while sys.stdin.buffer.peek(1):
        request, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(session, request)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    serve(Session)
