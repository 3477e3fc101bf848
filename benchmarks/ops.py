"""Time single eager ops beside PyTorch's, forward and with their backward pass. Run: python -m benchmarks.ops

Each expression runs on PyTorch and on the dialect, which calls the same primitives as our own namespace.
A figure is our time over PyTorch's, each the least of several turns. Results and gradients must agree.
"""

import argparse
import ctypes
import importlib
import platform
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.op_cases import EXPRESSIONS, OPERANDS, RANDOM
from benchmarks.training import machine

TARGET = 3.0
TOLERANCES = {"float32": 1e-3, "float64": 1e-8, "float16": 5e-2, "bfloat16": 2e-1}
"""Of the error's norm, over the result's. PyTorch's 16-bit kernels round their intermediate values."""
TURN_SECONDS = 0.004

Run = Callable[[], list[Any]]


class Figure(NamedTuple):
    expression: str
    column: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


@cache
def _values(name: str) -> Any:
    return OPERANDS[name](np.random.default_rng(list(name.encode())))


def _runs(lib: Any, expression: str, dtype: str) -> Iterator[Run]:
    """Yield the forward pass, and then both passes if the result has a gradient."""
    names = [name for name in compile(expression, "<op>", "eval").co_names if name in OPERANDS]
    scope = {"torch": lib, "F": lib.nn.functional, "dtype": getattr(lib, dtype)}
    function = eval(f"lambda {', '.join(names)}: {expression}", scope)
    inputs = [lib.tensor(_values(name)) for name in names]
    inputs = [each.to(scope["dtype"]) if each.is_floating_point() else each for each in inputs]
    yield lambda: [function(*inputs)]

    tracked = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    leaves, result = [each for each in tracked if each.requires_grad], function(*tracked)
    if not result.requires_grad:
        return
    seed = lib.tensor(np.random.default_rng(0).uniform(0.5, 1.5, tuple(result.shape))).to(result.dtype)

    def both() -> list[Any]:
        for leaf in leaves:
            leaf.grad = None
        function(*tracked).backward(seed)
        return [leaf.new_zeros(leaf.shape) if leaf.grad is None else leaf.grad for leaf in leaves]

    yield both


def _norm(values: np.ndarray) -> float:
    """Not by BLAS, whose threads would go on spinning while ops are timed."""
    return float(np.sqrt(np.square(values).sum()))


def _agree(ours: list[Any], theirs: list[Any], dtype: str) -> bool:
    for pair in zip(ours, theirs, strict=True):
        found, expected = ((each.abs() if each.is_complex() else each).double().numpy() for each in pair)
        if found.shape != expected.shape or str(pair[0].dtype).split(".")[-1] != str(pair[1].dtype).split(".")[-1]:
            return False
        finite = np.isfinite(expected)  # 16 bits overflow.
        if not _norm(found[finite] - expected[finite]) <= TOLERANCES[dtype] * _norm(expected[finite]):
            return False
    return True


def _seconds(run: Run, clock: Callable[[], float]) -> float:
    start, count = clock(), 0
    while (spent := clock() - start) < TURN_SECONDS or not count:
        run()
        count += 1
    return spent / count


def _measure(libraries: list[Any], expression: str, dtype: str, threads: int, rounds: int) -> Iterator[Figure | str]:
    """Yield a figure for each pass, and a complaint for each that gives other values than PyTorch's."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    our_runs = _runs(libraries[0], expression, dtype)
    for column, theirs in zip((dtype, f"{dtype} +grad"), _runs(libraries[1], expression, dtype), strict=False):
        try:
            expected = theirs()
        except RuntimeError:  # PyTorch has no kernel for this dtype.
            return
        ours = next(our_runs)
        if not _agree(ours(), expected, dtype) and expression not in RANDOM:
            yield f"{expression}, {column}: the results differ"
        turns = []
        for _ in range(rounds):
            turns.append([_after_a_pause(run, clock, threads) for run in (ours, theirs)])
        yield Figure(expression, column, *map(min, zip(*turns, strict=True)))


def _after_a_pause(run: Run, clock: Callable[[], float], threads: int) -> float:
    if threads > 1:
        time.sleep(0.008)  # The other library's workers stop spinning.
        run()
    return _seconds(run, clock)


def _sweep(libraries: list[Any], expressions: list[str], options: argparse.Namespace, threads: int) -> list[str]:
    """Print the table for one number of threads, and return the complaints."""
    for lib in libraries:
        lib.set_num_threads(threads)
    columns = [dtype + suffix for dtype in options.dtypes for suffix in ("", " +grad")]
    print(f"\n{f'{threads} thread(s): our us, and ratio':58}", *(f"{column:>14}" for column in columns))
    figures: list[Figure] = []
    complaints: list[str] = []
    for expression in expressions:
        found = [
            each for dtype in options.dtypes for each in _measure(libraries, expression, dtype, threads, options.rounds)
        ]
        complaints += [each for each in found if isinstance(each, str)]
        row = {each.column: each for each in found if isinstance(each, Figure)}
        figures += row.values()
        cells = (f"{row[name].ours * 1e6:8.0f}{row[name].ratio:6.2f}" if name in row else " " * 14 for name in columns)
        print(f"{expression[:58]:58}", *cells, flush=True)
    _summarize(figures, columns)
    return complaints


def _summarize(figures: list[Figure], columns: list[str]) -> None:
    print()
    for column in columns:
        if ratios := [figure.ratio for figure in figures if figure.column == column]:
            slow, mean = sum(ratio > TARGET for ratio in ratios), statistics.geometric_mean(ratios)
            print(f"{column:15} {slow} of {len(ratios)} over {TARGET:g}x; geometric mean {mean:.2f}")
    for figure in sorted(figures, key=lambda figure: -figure.ratio)[:10]:
        print(f"{figure.ratio:7.2f}  {figure.expression}, {figure.column}")


def _keep_heap() -> None:
    """glibc otherwise hands PyTorch's large results back to the system, and each op faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(-3, 1 << 25)  # M_MMAP_THRESHOLD, at its largest


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("-k", "--ops", default="", metavar="REGEX", help="only the expressions that match")
    parser.add_argument("-d", "--dtypes", nargs="+", choices=TOLERANCES, default=["float32", "float64", "float16"])
    parser.add_argument("-t", "--threads", nargs="+", type=int, default=[1, 2][: machine.cores()])
    parser.add_argument("-e", "--expressions", nargs="+", default=EXPRESSIONS, help="others than those of op_cases.py")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two take turns")
    options = parser.parse_args()
    _keep_heap()
    warnings.simplefilter("ignore")
    libraries = [importlib.import_module(name) for name in ("shapegrad.torch", "torch")]
    expressions = [each for each in options.expressions if re.search(options.ops, each)]
    print(f"{machine.processor()}, PyTorch {libraries[1].__version__}")
    complaints = [each for threads in options.threads for each in _sweep(libraries, expressions, options, threads)]
    if complaints:
        sys.exit("\n".join(complaints))


if __name__ == "__main__":
    main()
