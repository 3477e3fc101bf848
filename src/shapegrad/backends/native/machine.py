"""Chooses the instruction set and the number of threads, from the machine and the environment."""

from __future__ import annotations

import operator
import os
import re
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from shapegrad.backends.native import _runtime


class Info(NamedTuple):
    """What the native back end runs on."""

    instruction_set: str
    threads: int


def instruction_sets() -> tuple[str, ...]:
    """Return those that this CPU can run, fastest first."""
    return _runtime.instruction_sets()


def use_instruction_set(name: str) -> None:
    """Build programs from now on with the kernels of `name`."""
    global _instruction_set, _kernels, _float32, _float64
    if name not in instruction_sets():
        raise ValueError(f"SHAPEGRAD_ISA: this CPU runs {', '.join(instruction_sets())}, but not {name!r}")
    _float32, _float64 = (import_module(f"{__package__}._kernels_{name}_{dtype}") for dtype in ("float32", "float64"))
    _instruction_set, _kernels = name, (_float32.kernels, _float64.kernels)


def kernels() -> object:
    return _kernels


def has_float64(kernel: str) -> bool:
    """Return whether `kernel` is built in float64 too."""
    return kernel in _float64.names


def chain_operations() -> tuple[str, ...]:
    """Return the names of the elementwise kernel's operations, by their codes."""
    return tuple(_float32.chain_operations)


def info() -> Info:
    """Return the instruction set and the number of threads in use."""
    return Info(_instruction_set, get_num_threads())


def set_num_threads(count: int) -> None:
    """Set how many threads kernels use, the calling one included, for the whole process."""
    _runtime.set_thread_count(operator.index(count))


def get_num_threads() -> int:
    """Return how many threads kernels use."""
    return _runtime.thread_count()


def share_cores(processes: int) -> None:
    """Leave room for other processes on the same cores, unless the user has chosen a number of threads."""
    if not os.environ.get("SHAPEGRAD_NUM_THREADS", "").strip() and get_num_threads() == _DEFAULT_THREADS:
        set_num_threads(max(1, min(_DEFAULT_THREADS, available_cores() // processes)))


def available_cores(root: Path = Path("/")) -> int:
    """Return how many cores this process can keep busy, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Rounding a quota down, since threads that exceed it are all stopped for the rest of the period.
    return max(1, min(cores, _runtime.MAX_THREADS, *(int(quota) for quota in _cpu_quotas(root))))


def _cpu_quotas(root: Path) -> list[float]:
    """The limits, in cores, on this process's control groups and their ancestors."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        path = Path(group.lstrip("/"))
        for ancestor in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / ancestor
            match " ".join(_read(folder / name) for name in files).split():
                case [allowed, period] if allowed.isdecimal() and period.isdecimal() and int(period):
                    quotas.append(int(allowed) / int(period))
    return quotas


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _openmp_limit(name: str) -> int:
    """Read a setting as OpenMP does: a list has a count for each level of nesting, and a bad value is passed over."""
    setting = os.environ.get(name, "").strip()
    if count := re.fullmatch(r"\+?0*([1-9][0-9]{0,17})\s*(,.*)?", setting):
        return int(count[1])
    if setting:
        warnings.warn(f"{name} is ignored, because {setting!r} is not a number above 0", stacklevel=1)
    return _runtime.MAX_THREADS


def _default_threads() -> int:
    setting = os.environ.get("SHAPEGRAD_NUM_THREADS", "").strip()
    if not setting:
        return min(available_cores(), *map(_openmp_limit, ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT")))
    if not (setting.isdecimal() and 1 <= int(setting) <= _runtime.MAX_THREADS):
        raise ValueError(f"SHAPEGRAD_NUM_THREADS must be from 1 to {_runtime.MAX_THREADS}, not {setting!r}")
    return int(setting)


_instruction_set: str
_kernels: tuple[object, object]
_float32: ModuleType
_float64: ModuleType
use_instruction_set(os.environ.get("SHAPEGRAD_ISA", "").strip().lower() or instruction_sets()[0])
_DEFAULT_THREADS = _default_threads()
set_num_threads(_DEFAULT_THREADS)
