"""`shapegrad run`, and checking PyTorch code from the command line."""

import subprocess
import sys

SCRIPT = """
import multiprocessing, sys
import torch.nn.functional as F
import torch.utils.model_zoo
from torch.nn.modules.utils import _pair
from torch.utils.data.sampler import BatchSampler
from torch import nn
import torch

def library():
    return nn.Linear.__module__.split(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(library(), pool.apply(library), F is torch.nn.functional, sys.argv[1:])
    try:
        import torch.distributed.fsdp
    except ImportError as error:
        print(error)
    sys.exit(3)
"""
WRONG = "import torch\n\ntorch.ones(2, 3) @ torch.ones(2, 3)\n"


def shapegrad(folder, *arguments):
    command = [sys.executable, "-m", "shapegrad", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)


def test_run_gives_the_dialect_to_a_script_and_to_its_workers(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = shapegrad(tmp_path, "run", "train.py", "--help", "-m")
    assert done.stdout.splitlines() == [
        "shapegrad shapegrad True ['--help', '-m']",
        "shapegrad.torch does not support `torch.distributed.fsdp`",
    ], done.stderr
    assert done.returncode == 3


def test_run_takes_a_module(tmp_path):
    (tmp_path / "train.py").write_text("import sys, torch\nprint(torch.ones(2).size(), sys.argv[1:])")
    assert shapegrad(tmp_path, "run", "-m", "train", "--lr", "1").stdout == "torch.Size([2]) ['--lr', '1']\n"


def test_check_follows_torch_without_importing_it_unless_it_is_switched_off(tmp_path):
    (tmp_path / "model.py").write_text(WRONG)
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    assert "model.py:3: error: matmul" in shapegrad(tmp_path, "check", "model.py").stdout
    (tmp_path / "pyproject.toml").write_text("[tool.shapegrad]\ntorch = false\n")
    assert shapegrad(tmp_path, "check", "model.py").returncode == 0
