"""What the hardware is, and how fast it can multiply."""

import ctypes
import os
import platform
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

_IDLE_SHARE = 0.9
"""The least share of a core that a process gets on an idle machine."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def is_busy() -> bool:
    """Tell whether other processes want the cores. The peers' thread pools then look far slower than they are."""

    def spin() -> float:
        start, used = time.perf_counter(), time.process_time()
        while time.perf_counter() - start < 0.2:
            pass
        return (time.process_time() - used) / (time.perf_counter() - start)

    if not hasattr(os, "sched_setaffinity"):
        return spin() < _IDLE_SHARE
    allowed, shares = os.sched_getaffinity(0), []
    for core in sorted(allowed)[-2:]:  # the workers' cores
        os.sched_setaffinity(0, [core])
        shares.append(spin())
    os.sched_setaffinity(0, allowed)
    return min(shares) < _IDLE_SHARE


def compiled(source: Path) -> ctypes.CDLL:
    """Return a file of C as a library, tuned for this processor."""
    tuning = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{source.stem}.so")
        flags = ["-O3", tuning, "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


@cache
def peak_flops() -> float:
    """Return one core's float32 operations per second, measured with peak.c."""
    multiply_add = compiled(Path(__file__).with_name("peak.c")).multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_long], ctypes.c_double

    def rate() -> float:
        start = time.perf_counter()
        return multiply_add(100_000) / (time.perf_counter() - start)

    return max(rate() for _ in range(1000))
