"""What the programs that start several processes leave in the environment."""

import os
import warnings
from typing import NamedTuple

_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_MPI_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
"""Some give only a rank: those that use PMIx, and those of HPE and Cray."""


class _Launcher(NamedTuple):
    name: str
    sizes: tuple[str, ...]
    cure: str = "start the script with mpiexec"


_OTHERS = (
    _Launcher("torchrun, or a launcher like it such as accelerate or deepspeed,", ("WORLD_SIZE",)),
    _Launcher("horovodrun", ("HOROVOD_SIZE",)),
    _Launcher("jsrun", ("JSM_NAMESPACE_SIZE",)),
    _Launcher("Flux", ("FLUX_JOB_SIZE",)),
    _Launcher(
        "Slurm",
        ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"),
        "start the script with mpiexec, or with srun --mpi=pmi2 (pmix for Open MPI)",
    ),
)
"""Launchers that need not connect their processes through MPI."""


def _setting(names: tuple[str, ...]) -> tuple[str, int] | tuple[None, None]:
    """Return the first of these variables that holds a number, and that number."""
    texts = ((name, os.environ.get(name, "").strip()) for name in names)
    return next(((name, int(text)) for name, text in texts if text.isdecimal()), (None, None))


def mpi_size() -> int | None:
    return _setting(_MPI_SIZES)[1]


def mpi_rank() -> int | None:
    return _setting(_MPI_RANKS)[1]


def warn_of_others() -> None:
    """Warn if this process, which MPI finds alone, was started as one of several. They may be meant to be apart."""
    for launcher in _OTHERS:
        name, size = _setting(launcher.sizes)
        if size is not None and size > 1:
            warnings.warn(
                f"{launcher.name} has set {name}={size}, but MPI connects this process with no other, so each one "
                f"trains alone, as rank 0 of 1; {launcher.cure}",
                RuntimeWarning,
                stacklevel=4,
            )
            return
