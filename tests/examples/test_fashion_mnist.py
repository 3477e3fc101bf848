"""Noisy stripes, stored as the data set is, stand in for it."""

import gzip
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import fashion_mnist


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for split, count in (("train", 500), ("t10k", 60)):
        labels = random.integers(10, size=count, dtype=np.uint8)
        images = random.integers(100, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 4 + 2 * labels] = 255
        packed = gzip.compress(struct.pack(">4I", 2051, *images.shape) + images.tobytes(), 1)
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(packed)
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + labels.tobytes())
    return tmp_path


def assert_learned(output, folder):
    (accuracy,) = re.findall(r"test accuracy: ([\d.]+)%", output)
    assert float(accuracy) >= 90
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_it_learns_and_draws_its_loss(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", str(folder), "--curve", str(folder / "curve.png")])
    fashion_mnist.main()
    assert_learned(capsys.readouterr().out, folder)


def test_two_ranks_learn_and_one_reports(folder):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if mpiexec is None:
        pytest.skip("needs mpiexec")
    environment = {**os.environ, "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo", "MPIEXEC_TIMEOUT": "150"}
    command = [mpiexec, "-n", "2", sys.executable, fashion_mnist.__file__, folder, "--curve", folder / "curve.png"]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_learned(done.stdout, folder)
