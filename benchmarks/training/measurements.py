"""Each row of the report: what is run, and what it is compared with."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from benchmarks.training.machine import peak_flops
from benchmarks.training.worker import Worker
from benchmarks.training.workloads import Workload

OURS = ("compiled", "eager")
TUNED_PEERS = ("torch tuned", "torch.compile", "jax.jit")

_COMPARED_STEPS = 5
_LOSS_TOLERANCE = 2e-3
_BURST_SECONDS = 0.12
_SETTLE_SECONDS = 0.01  # lets the last worker's threads stop spinning
_FLAT_STEPS = 10_000


class Row(NamedTuple):
    """One comparison. It holds if `ours / theirs` is at most `target`."""

    case: str
    ours: float
    peer: str
    theirs: float
    unit: str
    target: float | None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def holds(self) -> bool:
        return self.target is None or self.ratio <= self.target


@dataclass
class Bench:
    workloads: dict[str, Workload]
    contenders: Sequence[str]
    threads: Sequence[int]
    rounds: int
    step_times: dict[tuple[str, int], dict[str, float]] = field(default_factory=dict)
    """Seconds per step of each contender, by workload and thread count."""

    def _among(self, *contenders: str) -> list[str]:
        return [contender for contender in contenders if contender in self.contenders]

    def _interleave(self, workers: Sequence[Worker]) -> list[float]:
        best = [math.inf] * len(workers)
        for _ in range(self.rounds):
            for index, worker in enumerate(workers):
                time.sleep(_SETTLE_SECONDS)
                best[index] = min(best[index], worker.ask("fastest", _BURST_SECONDS))
        return best

    def steps(self) -> Iterator[Row]:
        for threads in self.threads:
            with ExitStack() as stack:
                workers = [stack.enter_context(Worker(contender, threads)) for contender in self.contenders]
                for name, workload in self.workloads.items():
                    if name == "tiny" and threads > min(self.threads):
                        continue
                    for worker in workers:
                        worker.send("start", workload, _COMPARED_STEPS)
                    _require_agreement(name, {worker.contender: worker.receive() for worker in workers})
                    times = dict(zip(self.contenders, self._interleave(workers), strict=True))
                    self.step_times[name, threads] = times
                    yield from _step_rows(name, threads, times)

    def add(self) -> Iterator[Row]:
        with Worker("eager", 1) as ours, Worker("torch tuned", 1) as theirs:
            for worker in (ours, theirs):
                worker.ask("start", None, 0)
            times = self._interleave([ours, theirs])
        yield Row("one recorded 8-element add", times[0] * 1e6, "torch", times[1] * 1e6, "us", 1.0)

    def startup(self) -> Iterator[Row]:
        """We are timed through two steps, the capture and the first replay; PyTorch through one."""
        for name, workload in self.workloads.items():
            best = {"compiled": math.inf, "torch default": math.inf}
            for _ in range(2):
                for contender in best:
                    start = time.perf_counter()
                    with Worker(contender, max(self.threads)) as worker:
                        worker.ask("start", workload, 2 if contender == "compiled" else 1)
                        best[contender] = min(best[contender], time.perf_counter() - start)
            yield Row(f"start to first step, {name}", best["compiled"], "torch eager", best["torch default"], "s", 0.25)

    def memory(self) -> Iterator[Row]:
        """Peers run with the default heap here, which is their smallest. torch.compile only adds to torch's."""
        peers = self._among("torch tuned", "jax.jit")
        for name, workload in self.workloads.items():
            peaks = {}
            for contender in (*self._among(*OURS), *peers):
                with Worker(contender, 1, keep_heap=False) as worker:
                    worker.ask("start", workload, 10)
                    peaks[contender] = worker.ask("memory")[1] / 1e6
            yield from _against_best(f"peak memory, compiled {name}", peaks, "compiled", peers, "MB", 0.4)
            yield from _against_best(f"peak memory, eager {name}", peaks, "eager", peers, "MB", 0.4)

    def scaling(self) -> Iterator[Row]:
        """Compares time per operation, so 1.0 is linear even where some layers do not grow with the depth."""
        for name, workload in self.workloads.items():
            if name == "tiny":
                continue
            grown = {size: replace(workload, **{size: 10 * getattr(workload, size)}) for size in ("batch", "depth")}
            with ExitStack() as stack:
                workers = [stack.enter_context(Worker("compiled", 1)) for _ in range(1 + len(grown))]
                for worker, variant in zip(workers, (workload, *grown.values()), strict=True):
                    worker.ask("start", variant, 2)
                base, *times = replace(self, rounds=3)._interleave(workers)
            for (size, variant), seconds in zip(grown.items(), times, strict=True):
                growth = variant.flops() / workload.flops()
                peer = f"{growth:.1f} x {base * 1e3:.3g} ms"
                yield Row(f"10x {size}, compiled {name}", seconds * 1e3, peer, growth * base * 1e3, "ms", 1.25)

    def flat(self) -> Iterator[Row]:
        """Each kind of model is shrunk, so that its steps take seconds in all."""
        small = {"batch": 2, "width": 16, "depth": 1, "context": 8, "heads": 2, "image": 8, "channels": 4}
        for name, workload in self.workloads.items():
            if name == "mlp" and "tiny" in self.workloads:
                continue
            shrunk = replace(workload, **{size: value for size, value in small.items() if hasattr(workload, size)})
            for contender in self._among(*OURS):
                with Worker(contender, 1) as worker:
                    worker.ask("start", shrunk, 200)
                    before = worker.ask("memory")[0]
                    worker.ask("run", _FLAT_STEPS)
                    after = worker.ask("memory")[0]
                case = f"memory after {_FLAT_STEPS:,} steps, {contender} small {name}"
                yield Row(case, after / 1e6, "before", before / 1e6, "MB", 1.01)

    def floors(self) -> Iterator[Row]:
        for (name, threads), times in self.step_times.items():
            if "compiled" in times:
                floor = self.workloads[name].flops() / (threads * peak_flops())
                yield Row(
                    _case("compiled", name, threads), times["compiled"] * 1e3, "FLOP floor", floor * 1e3, "ms", None
                )


def _require_agreement(name: str, losses: dict[str, list[float]]) -> None:
    first, *others = losses.values()
    if not all(
        math.isclose(a, b, rel_tol=_LOSS_TOLERANCE) for other in others for a, b in zip(first, other, strict=True)
    ):
        lines = "".join(f"\n  {contender}: {values}" for contender, values in losses.items())
        raise SystemExit(f"{name}: the losses disagree, so the times would mean nothing{lines}")


def _case(contender: str, name: str, threads: int) -> str:
    return f"{contender} {name}, {threads} thread{'s' * (threads > 1)}"


def _against_best(
    case: str, figures: dict[str, float], ours: str, peers: Sequence[str], unit: str, target: float
) -> Iterator[Row]:
    best = min((peer for peer in peers if peer in figures), key=figures.__getitem__, default=None)
    if ours in figures and best is not None:
        yield Row(case, figures[ours], best, figures[best], unit, target)


def _step_rows(name: str, threads: int, times: dict[str, float]) -> Iterator[Row]:
    ms = {contender: seconds * 1e3 for contender, seconds in times.items()}
    compiled, eager = (0.25, 0.5) if name == "tiny" else (0.85 if threads == 1 else 0.90, 1.0)
    yield from _against_best(_case("compiled", name, threads), ms, "compiled", TUNED_PEERS, "ms", compiled)
    yield from _against_best(_case("eager", name, threads), ms, "eager", ["torch tuned"], "ms", eager)
    if name == "mlp":
        yield from _against_best(_case("eager", name, threads), ms, "eager", ["torch default"], "ms", 1.0)
