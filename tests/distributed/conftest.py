import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="session")
def launch():
    """Run one of `programs/` on some ranks, all on this host, or with `ranks=None` without mpiexec."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))

    def run(ranks, program, *arguments):
        if ranks:
            pytest.importorskip("mpi4py")
            if mpiexec is None:
                pytest.skip("needs mpiexec")
        # MPICH's launcher ends its ranks after MPIEXEC_TIMEOUT, so a hang fails the test and leaves nothing behind.
        environment = {**os.environ, "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo", "MPIEXEC_TIMEOUT": "60"}
        for name in ("SHAPEGRAD_NUM_THREADS", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT"):
            environment.pop(name, None)
        command = [
            *([os.path.realpath(mpiexec), "-n", str(ranks)] if ranks else []),
            sys.executable,
            PROGRAMS / program,
            *arguments,
        ]
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180
        )

    return run
