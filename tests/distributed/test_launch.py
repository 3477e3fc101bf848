import os
import sys
from types import SimpleNamespace

import pytest

from shapegrad.distributed.launch import current_world


@pytest.fixture
def join(monkeypatch):
    """Start afresh in some environment, with an MPI that sees this process alone."""
    mpi = SimpleNamespace(COMM_WORLD=SimpleNamespace(Get_size=lambda: 1))
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi))

    def run(**environment):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            return current_world.__wrapped__()

    return run


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"SLURM_NTASKS": "4"}, "Slurm has set SLURM_NTASKS=4.*srun --mpi=pmi2"),
        ({"SLURM_STEP_NUM_TASKS": "2", "PMIX_RANK": "0"}, "Slurm has set SLURM_STEP_NUM_TASKS=2"),
        ({"WORLD_SIZE": "4", "RANK": "1", "SLURM_NTASKS": "2"}, "torchrun.*WORLD_SIZE=4.*mpiexec"),
        ({"HOROVOD_SIZE": "2"}, "horovodrun"),
        ({"FLUX_JOB_SIZE": " 8"}, "Flux"),
    ],
)
def test_a_launcher_that_mpi_does_not_know_is_named(join, environment, message):
    with pytest.warns(RuntimeWarning, match=message):
        assert join(**environment) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"WORLD_SIZE": "1"},
        {"WORLD_SIZE": "large"},
        {"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "4"},
        {"PMI_SIZE": "1", "SLURM_NTASKS": "4"},
        {"PMIX_RANK": "0"},
    ],
)
def test_a_process_that_was_started_alone_gets_no_warning(join, environment):
    assert join(**environment) is None


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "4 ranks"),
        ({"PMIX_RANK": "3"}, "as rank 3"),
        ({"PALS_RANKID": "1"}, "as rank 1"),
    ],
)
def test_the_launcher_of_another_mpi_is_refused(join, environment, message):
    with pytest.raises(RuntimeError, match=f"{message}, but MPI sees 1"):
        join(**environment)


def test_a_launch_without_mpi4py_names_the_install_command(join, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="pip install mpi4py mpich"):
        join(PMI_SIZE="2")
