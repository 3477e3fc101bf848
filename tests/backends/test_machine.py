import os
import subprocess
import sys

import pytest

import shapegrad as sg
from shapegrad.backends.native import machine


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/", {"cpu.max": "5 0"}, 8),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/seen/from/the/host", {"cpu.max": "400000 100000"}, 4),
        ("3:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/\n2:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_threads_are_limited_by_affinity_and_quotas(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.available_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("environment", "shown"),
    [
        ({"SHAPEGRAD_ISA": "Portable", "SHAPEGRAD_NUM_THREADS": "5"}, "instruction_set='portable', threads=5"),
        ({"SHAPEGRAD_ISA": "mmx"}, "SHAPEGRAD_ISA: this CPU runs"),
        ({"SHAPEGRAD_NUM_THREADS": "0"}, "SHAPEGRAD_NUM_THREADS must be from 1 to 256, not '0'"),
    ],
)
def test_the_environment_chooses_or_is_refused(environment, shown):
    command = [sys.executable, "-c", "from shapegrad.backends import native; print(native.info())"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert shown in done.stdout + done.stderr


@pytest.mark.parametrize("count", [0, -1, 257, 2**70, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(count):
    before = sg.get_num_threads()
    with pytest.raises((ValueError, TypeError), match=r"number of threads|integer"):
        sg.set_num_threads(count)
    assert sg.get_num_threads() == before
