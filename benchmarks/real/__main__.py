"""Time each workload beside the fastest of its peers, and compare peak memory with PyTorch's."""

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from benchmarks.real import session, workloads
from benchmarks.real.workloads import ROWS, Row, Workload
from benchmarks.training import machine
from benchmarks.training.worker import Worker

_TOLERANCE = {"float32": 2e-3, "float64": 1e-6}
_BURST_SECONDS = 0.2
_SETTLE_SECONDS = 0.05  # lets the last worker's threads stop spinning


def _can_run(peer: str, workload: Workload) -> bool:
    if getattr(workload, "sparse", False):
        return peer == "torch"
    if peer == "torch.compile":  # It has no second derivatives, and leaves an LSTM to eager code.
        return workload.trains and not isinstance(workload, workloads.Pinn | workloads.Lstm)
    return peer != "onnxruntime" or not workload.trains


def _worker(contender: str, threads: int, *, keep_heap: bool = True) -> Worker:
    return Worker(contender, threads, keep_heap=keep_heap, module=session.__name__)


def _require_agreement(workload: Workload, outputs: dict[str, list[np.ndarray]]) -> None:
    (first, expected), *others = outputs.items()
    for other, found in others:
        for ours, theirs in zip(expected, found, strict=True):
            error = np.abs(ours - theirs).max() / np.abs(theirs).max()
            if not error <= _TOLERANCE[workload.dtype]:
                raise SystemExit(f"{workload}: {first} and {other} differ by {error:.1e}, so times would mean nothing")


def _times(workload: Workload, contenders: Sequence[str], threads: int, rounds: int, clock: str) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(_worker(name, threads)) for name in contenders}
        _require_agreement(workload, {name: worker.ask("start", workload) for name, worker in workers.items()})
        best = dict.fromkeys(workers, math.inf)
        for _ in range(rounds):
            for name, worker in workers.items():
                time.sleep(_SETTLE_SECONDS)
                best[name] = min(best[name], worker.ask("fastest", _BURST_SECONDS, clock))
    return best


def _peak_memory(workload: Workload, contender: str) -> float:
    """PyTorch runs with the default heap here, which is its smallest."""
    with _worker(contender, 1, keep_heap=False) as worker:
        worker.ask("start", workload)
        return worker.ask("memory")[1] / 1e6


def _rows(parser: argparse.ArgumentParser, names: Sequence[str], sizes: Sequence[str]) -> dict[str, Row]:
    rows = {name: ROWS[name] for name in names}
    for setting in sizes:
        size, _, value = setting.partition("=")
        owners = {name: row for name, row in rows.items() if size in vars(row.workload)}
        if not owners or not value.isdecimal():
            parser.error(f"{setting!r} sets no size of these workloads")
        for name, row in owners.items():
            rows[name] = row._replace(workload=replace(row.workload, **{size: int(value)}))
    return rows


def _print_times(rows: dict[str, Row], peers: Sequence[str], threads: int, rounds: int, clock: str) -> None:
    print(f"\nMilliseconds on {threads} thread{'s' * (threads > 1)}")
    print(f"{'':20}{'ours':>9}{''.join(f'{peer:>15}' for peer in peers)}{'ratio':>8}{'target':>8}")
    ratios = []
    for workload in dict.fromkeys(row.workload for row in rows.values()):
        sharing = {name: row for name, row in rows.items() if row.workload == workload}
        able = [peer for peer in peers if _can_run(peer, workload)]
        times = _times(workload, [*(row.ours for row in sharing.values()), *able], threads, rounds, clock)
        for name, row in sharing.items():
            ratios.append(times[row.ours] / min((times[peer] for peer in able), default=math.nan))
            cells = "".join(f"{times[peer] * 1e3:15.2f}" if peer in able else " " * 15 for peer in peers)
            verdict = f"{ratios[-1]:8.2f}{row.target:8.2f}{'  MISSED' * (ratios[-1] > row.target)}"
            print(f"{name:20}{times[row.ours] * 1e3:9.2f}{cells}{verdict}", flush=True)
    print(f"Geometric mean: {math.exp(statistics.fmean(map(math.log, ratios))):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("-p", "--peers", nargs="*", choices=session.PEERS, default=list(session.PEERS))
    parser.add_argument("-t", "--threads", nargs="*", type=int, default=[1, 2][: machine.cores()])
    parser.add_argument("-s", "--sizes", nargs="+", default=[], metavar="NAME=N", help="such as batch=3 width=192")
    parser.add_argument("--rounds", type=int, default=6, help="how often the contenders take turns")
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for one thread of a busy machine")
    parser.add_argument("--profile", action="store_true", help="only show each compiled step's kernels and their times")
    options = parser.parse_args()
    rows = _rows(parser, options.workloads, options.sizes)
    if options.profile:
        for row in rows.values():
            with _worker("compiled", options.threads[0]) as worker:
                worker.ask("start", row.workload)
                print(row.workload, worker.ask("profile"), sep="\n")
        return

    print(f"{machine.processor()}, {machine.cores()} cores")
    busy, clock = machine.is_busy(), "process_time" if options.cpu_time else "perf_counter"
    for threads in options.threads:
        _print_times(rows, options.peers, threads, options.rounds, clock)
    if options.memory:
        print(f"\nPeak resident megabytes\n{'':20}{'ours':>9}{'torch':>15}{'ratio':>8}")
        for name, row in rows.items():
            ours, theirs = (_peak_memory(row.workload, contender) for contender in (row.ours, "torch"))
            print(f"{name:20}{ours:9.0f}{theirs:15.0f}{ours / theirs:8.2f}{'  MISSED' * (ours >= theirs)}", flush=True)
    if busy or machine.is_busy():
        print("Other processes were using the cores, so these times are not to be trusted.")


if __name__ == "__main__":
    main()
