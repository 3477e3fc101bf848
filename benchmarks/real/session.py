"""One library on one workload, in a process of its own."""

from __future__ import annotations

import importlib
import itertools
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.real.workloads import Arrays, Workload
from benchmarks.training import worker

OURS = ("compiled", "eager")
PEERS = ("torch", "torch.compile", "onnxruntime", "jax")

_COMPARED_STEPS, _WARM_ROUNDS, _BATCHES = 3, 2, 4


class Runner(NamedTuple):
    step: Callable[..., Any]
    """Returns the output or the loss, once it is there."""
    prepare: Callable[[Arrays], tuple[Any, ...]]
    profile: Callable[..., str] | None = None


class Session:
    memory = staticmethod(worker.Session.memory)

    def __init__(self, contender: str, threads: int) -> None:
        self.contender, self.threads = contender, threads
        if contender in OURS:
            import shapegrad
            from shapegrad.torch._importing import stand_in_for_torch

            stand_in_for_torch()
            warnings.simplefilter("error", shapegrad.CaptureWarning)
        else:
            warnings.simplefilter("ignore")

    def start(self, workload: Workload) -> list[np.ndarray]:
        """Build the model and warm it up. Return what its first steps give."""
        library = self.contender if self.contender in ("onnxruntime", "jax") else "torch"
        runner = importlib.import_module(f"benchmarks.real.in_{library}").runner
        self.workload, self.runner = workload, runner(self.contender, workload, self.threads)
        self.batches = (self.runner.prepare(workload.inputs(step)) for step in itertools.count())
        if not workload.steps:
            self.batches = itertools.cycle(list(itertools.islice(self.batches, _BATCHES)))
        warm = max(_WARM_ROUNDS * workload.steps, _BATCHES + 1)
        return [np.array(self.runner.step(*next(self.batches)).tolist()) for _ in range(warm)][:_COMPARED_STEPS]

    def fastest(self, seconds: float, clock: str) -> float:
        """Return the seconds of a step: the least of those that fit in `seconds`, or the mean over a round."""
        now, times, deadline = getattr(time, clock), [], time.perf_counter() + seconds
        while len(times) < self.workload.steps if self.workload.steps else time.perf_counter() < deadline:
            inputs, start = next(self.batches), now()
            self.runner.step(*inputs)
            times.append(now() - start)
        return sum(times) / len(times) if self.workload.steps else min(times)

    def profile(self) -> str:
        return self.runner.profile(*next(self.batches))


if __name__ == "__main__":
    worker.serve(Session)
