"""Finding out whether this process is one of several, and joining them if so."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shapegrad.distributed.world import World

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")
"""Some launchers, such as Slurm's with PMIx, give only a rank."""


@functools.cache
def current_world() -> World | None:
    """Return the ranks that this process belongs to, or None if it is alone. The first call starts MPI."""
    announced = next((int(os.environ[name]) for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)
    launched = announced is not None or any(name in os.environ for name in _RANK_VARIABLES)
    if announced == 1 or not (launched or "mpi4py.MPI" in sys.modules):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second says that mpi4py found no MPI library.
        raise ImportError(
            "several ranks need mpi4py and an MPI library: pip install 'shapegrad[mpi]' mpich"
        ) from error
    from shapegrad.distributed.world import World

    size = MPI.COMM_WORLD.Get_size()
    if announced not in (None, size):
        raise RuntimeError(
            f"the launcher started {announced} ranks, but MPI sees {size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return World() if size > 1 else None
