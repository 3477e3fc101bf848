"""Finding out whether this process is one of several, and joining them if so."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import stat
import sys
import time
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING

from shapegrad.distributed import launchers

if TYPE_CHECKING:
    from shapegrad.distributed.world import World

_OUTPUT_SECONDS = 0.25
"""Time for the launcher to pass on a traceback, which the end of the job would cut off."""


@functools.cache
def current_world() -> World | None:
    """Return the ranks that this process belongs to, or None if it is alone. The first call starts MPI."""
    announced, rank = launchers.mpi_size(), launchers.mpi_rank()
    if announced == 1:
        return None
    size = _start_mpi() if announced is not None or rank is not None or "mpi4py.MPI" in sys.modules else 1
    if announced not in (None, size) or (rank or 0) >= size:
        started = f"{announced} ranks" if announced else f"this process as rank {rank}"
        raise RuntimeError(
            f"the launcher started {started}, but MPI sees {size}; use the mpiexec of the MPI library that mpi4py loads"
        )
    if size == 1:
        launchers.warn_of_others()
        return None
    from shapegrad.distributed.world import World

    _end_job_on_exception()
    return World()


def _start_mpi() -> int:
    """Return how many ranks MPI sees."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second says that mpi4py found no MPI library.
        raise ImportError("several ranks need mpi4py and an MPI library: pip install mpi4py mpich") from error
    return MPI.COMM_WORLD.Get_size()


@functools.cache
def _end_job_on_exception() -> None:
    report = sys.excepthook

    def end_job(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        running = mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None
        try:
            if running:
                error.add_note(f"(on rank {running.Get_rank()}, which ends the job)")
            report(kind, error, traceback)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_OUTPUT_SECONDS)
        finally:
            if running:
                running.Abort(1)
            # Before MPI has started, MPICH's launcher overlooks an exit status, and heeds only a signal.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = end_job


def _join_to_leave() -> None:
    """Start MPI in a rank that exits without it, since MPICH's launcher would let the others wait for it for ever."""
    # A rank's own subprocesses inherit its variables, but only a rank leads a session.
    if "mpi4py.MPI" not in sys.modules and os.getsid(0) == os.getpid() and _holds_launcher_socket():
        with suppress(ImportError):
            if world := current_world():
                world.leave()


def _holds_launcher_socket() -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (KeyError, ValueError, OSError):
        return False


if (launchers.mpi_size() or 1) > 1:
    _end_job_on_exception()
    atexit.register(_join_to_leave)
