"""Time training steps beside PyTorch and JAX, and print each figure with its target."""

import argparse
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.training import machine, report
from benchmarks.training.contenders import CONTENDERS
from benchmarks.training.measurements import Bench
from benchmarks.training.worker import Worker
from benchmarks.training.workloads import WORKLOADS, Workload

SECTIONS = {
    "steps": "Training step",
    "add": "Dispatch",
    "startup": "Start-up",
    "memory": "Resident memory",
    "scaling": "Scaling, against linear in FLOPs",
    "flat": "Long runs",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-r", "--rows", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("-t", "--threads", nargs="+", type=int, default=[1, 2][: machine.cores()])
    parser.add_argument("-s", "--sizes", nargs="+", default=[], metavar="NAME=N", help="such as batch=50 width=300")
    parser.add_argument("--rounds", type=int, default=8, help="how often the contenders take turns")
    parser.add_argument("--chart", type=Path, metavar="PATH.svg", help="save a chart of the step times")
    parser.add_argument("--profile", action="store_true", help="only show each compiled step's kernels and their times")
    return parser


def _resized(parser: argparse.ArgumentParser, names: list[str], sizes: list[str]) -> dict[str, Workload]:
    workloads = {name: WORKLOADS[name] for name in names}
    for setting in sizes:
        size, _, value = setting.partition("=")
        owners = [name for name, workload in workloads.items() if size in vars(workload)]
        if not owners or not value.isdecimal():
            parser.error(f"{setting!r} sets no size of {' or '.join(map(str, workloads.values()))}")
        workloads |= {name: replace(workloads[name], **{size: int(value)}) for name in owners}
    return workloads


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    workloads = _resized(parser, options.workloads, options.sizes)
    if options.profile:
        for workload in workloads.values():
            with Worker("compiled", options.threads[0]) as worker:
                worker.ask("start", workload, 5)
                print(workload, worker.ask("report"), sep="\n")
        return

    print(f"{machine.processor()}, {machine.cores()} cores of {machine.peak_flops() / 1e9:.0f} GFLOP/s each", end="; ")
    print(", ".join(map(_version, ("numpy", "torch", "jax"))))
    busy = machine.is_busy()
    bench = Bench(workloads, options.contenders, options.threads, options.rounds)
    rows = [row for section in options.rows for row in report.print_rows(SECTIONS[section], getattr(bench, section)())]
    if bench.step_times:
        report.print_rows("Distance from the floor", bench.floors())
        report.print_step_times(bench.step_times)
        if options.chart:
            report.draw_chart(bench.step_times, options.chart)
    print(f"\n{sum(row.holds for row in rows)} of {len(rows)} targets hold.")
    if busy or machine.is_busy():
        print("Other processes were using the cores, so these times are not to be trusted.")


if __name__ == "__main__":
    main()
