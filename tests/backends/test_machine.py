import os
import subprocess
import sys
from types import SimpleNamespace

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
        ({"OMP_NUM_THREADS": "1", "SHAPEGRAD_NUM_THREADS": ""}, "threads=1)"),
        ({"SHAPEGRAD_ISA": "mmx"}, "SHAPEGRAD_ISA: this CPU runs"),
        ({"SHAPEGRAD_NUM_THREADS": "0"}, "SHAPEGRAD_NUM_THREADS must be from 1 to 256, not '0'"),
    ],
)
def test_the_environment_chooses_or_is_refused(environment, shown):
    command = [sys.executable, "-c", "from shapegrad.backends import native; print(native.info())"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert shown in done.stdout + done.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        *[({"OMP_NUM_THREADS": text}, 3) for text in ("3", " 3 ", "+3", "03", "3,2", "3 , 1,1")],
        ({"OMP_NUM_THREADS": ""}, 8),
        ({"OMP_NUM_THREADS": "1000"}, 8),
        ({"OMP_NUM_THREADS": "4", "OMP_THREAD_LIMIT": "2"}, 2),
        ({"OMP_NUM_THREADS": "1", "SHAPEGRAD_NUM_THREADS": "5"}, 5),
    ],
)
def test_openmps_settings_limit_the_threads_unless_ours_is_given(environment, threads, monkeypatch):
    monkeypatch.setattr(machine, "available_cores", lambda: 8)
    monkeypatch.setattr(machine, "os", SimpleNamespace(environ=environment))
    assert machine._default_threads() == threads


@pytest.mark.parametrize("text", ["0", "-1", "auto", "1.5", "500m", ",2"])
def test_a_bad_openmp_setting_is_passed_over_aloud(text, monkeypatch):
    monkeypatch.setattr(machine, "available_cores", lambda: 8)
    monkeypatch.setattr(machine, "os", SimpleNamespace(environ={"OMP_NUM_THREADS": text}))
    with pytest.warns(UserWarning, match="OMP_NUM_THREADS is ignored"):
        assert machine._default_threads() == 8


@pytest.mark.parametrize("count", [0, -1, 257, 2**70, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(count):
    before = sg.get_num_threads()
    with pytest.raises((ValueError, TypeError), match=r"number of threads|integer"):
        sg.set_num_threads(count)
    assert sg.get_num_threads() == before
