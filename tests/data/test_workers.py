import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
import traceback
import warnings

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import data
from shapegrad.data import DataLoader, get_worker_info
from shapegrad.distributed import collectives

RNG = random.Random(0)


class Calling(data.Dataset):
    def __init__(self, function, length=4):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def loader_of(function, length=4, **options):
    return DataLoader(Calling(function, length), **{"num_workers": 2, "multiprocessing_context": "fork", **options})


@pytest.fixture(autouse=True)
def _nothing_is_left_behind():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def draws(index):
    return sg.tensor([np.random.rand(), random.random(), sg.rand((), dtype=sg.float64).item()], sg.float64)


@pytest.mark.parametrize("persistent", [False, True])
def test_no_number_repeats_over_workers_epochs_ranks_and_libraries(persistent):
    def run():
        numbers = []
        for rank in range(2):
            sg.manual_seed(0)
            loader = loader_of(draws, sampler=data.DistributedSampler(range(8), 2, rank), persistent_workers=persistent)
            numbers += sg.concat([*loader, *loader]).flatten().tolist()
        return numbers

    numbers = run()
    assert len(set(numbers)) == 48 and run() == numbers


def test_a_worker_knows_itself_and_keeps_a_stream_that_the_program_seeds():
    def initialize(id):
        np.random.seed(id)
        get_worker_info().dataset.length = get_worker_info().seed

    def item(index):
        worker = get_worker_info()
        return (
            worker.id,
            worker.num_workers,
            worker.dataset.length == worker.seed,
            np.random.rand(),
            sg.get_num_threads(),
        )

    expected = [(index % 2, 2, True, np.random.RandomState(index % 2).rand(2)[index // 2], 1) for index in range(4)]
    assert list(loader_of(item, batch_size=None, collate_fn=tuple, worker_init_fn=initialize)) == expected
    assert get_worker_info() is None


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def expect(kind, message, loader):
    with pytest.raises(kind, match=message) as caught:
        list(loader)
    traceback.clear_frames(caught.tb)  # They hold the loop, and so its workers.


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("item", "kind", "message"),
    [
        (lambda index: {}["label"], KeyError, r"(?s)label.*worker 0.*test_workers.py"),
        (lambda index: fail(Unpicklable(1, 2)), RuntimeError, "Unpicklable: 1 and 2"),
        (lambda index: lambda: 0, Exception, "pickle can copy"),
        (lambda index: os._exit(7), RuntimeError, "exited unexpectedly: its exit code is 7"),
        (lambda index: sys.exit(0), RuntimeError, "exit code is 0"),
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "memory runs out"),
        (lambda index: os._exit(4) if index else time.sleep(600), RuntimeError, "worker 1 .* code is 4"),
    ],
)
def test_a_workers_exception_or_death_raises_in_the_loop(item, kind, message):
    expect(kind, message, loader_of(item, batch_size=None))


def test_an_error_while_a_worker_starts_raises_in_the_loop():
    expect(OSError, "no such database", loader_of(int, worker_init_fn=lambda id: fail(OSError("no such database"))))


def test_a_timeout_ends_the_pass_and_the_next_has_new_workers(tmp_path):
    def item(index):
        return index if (tmp_path / "awake").exists() else time.sleep(600)

    loader = loader_of(item, timeout=0.05, persistent_workers=True)
    batches = iter(loader)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="timed out"):
            next(batches)
    (tmp_path / "awake").touch()
    loader.timeout = 0
    assert len(list(loader)) == 4


def test_persistent_workers_serve_passes_that_are_left_early_or_nested():
    loader = loader_of(lambda index: (index, os.getpid()), 9, batch_size=None, persistent_workers=True)
    processes = {process for _, process in loader}
    for _ in range(260):  # More replies than a socket holds.
        assert next(iter(loader))[0] == 0
    assert {process for _, process in loader} == processes
    assert [(a, b) for (a, _), (b, _) in zip(loader, loader, strict=True)] == [(index, index) for index in range(9)]


def test_without_order_a_slow_batch_holds_up_no_other():
    released = multiprocessing.get_context("fork").Event()
    seen = []
    for index in loader_of(
        lambda index: index if index or released.wait(60) else None, 8, batch_size=None, in_order=False
    ):
        seen.append(index)
        if len(seen) == 6:
            released.set()
    assert seen == [1, 3, 4, 5, 6, 7, 0, 2]


def test_large_requests_and_batches_pass_and_leave_no_file_open():
    before = len(os.listdir("/dev/fd"))
    batches = list(DataLoader(data.TensorDataset(sg.arange(600_000)), 100_000, num_workers=1, prefetch_factor=1000))
    assert len(os.listdir("/dev/fd")) <= before
    batches[0][0].add_(0)
    np.testing.assert_array_equal(sg.concat([x for (x,) in batches]), np.arange(600_000))


def test_workers_that_would_repeat_one_another_are_reported():
    class Whole(data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    class Noise:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, index):
            return self.rng.random()

    with pytest.warns(UserWarning, match="every item comes 2 times"):
        list(DataLoader(Whole(), num_workers=2, multiprocessing_context="fork"))
    with pytest.warns(UserWarning, match=r"copy of `dataset.function.rng`"):
        list(loader_of(Noise(), worker_init_fn=np.random.seed))
    with pytest.warns(UserWarning, match=r"copy of `collate_fn.rng`"):
        list(loader_of(int, collate_fn=Noise()))
    with pytest.warns(UserWarning, match=r"copy of `.*test_workers.RNG`"):
        list(loader_of(lambda index: RNG.random()))
    with warnings.catch_warnings(action="error"):
        list(loader_of(lambda index: RNG.random(), worker_init_fn=lambda id: RNG.seed(get_worker_info().seed)))


def test_ranks_that_take_their_own_part_get_their_own_numbers(monkeypatch):
    numbers = set()
    for rank in range(2):
        monkeypatch.setattr(collectives, "rank", lambda rank=rank: rank)
        sg.manual_seed(0)
        numbers.update(sg.concat(list(loader_of(draws))).flatten().tolist())
    assert len(numbers) == 24


SCRIPT = """
import os, sys
import shapegrad as sg

class Items(sg.data.Dataset):
    def __getitem__(self, index):
        return sg.ones(1) * index

if __name__ == "__main__":
    sg.set_default_dtype(sg.float64)
    batches = iter(sg.data.DataLoader(Items(), 2, None, range(99), num_workers=2, multiprocessing_context=sys.argv[1]))
    print(next(batches).tolist(), next(batches).dtype, flush=True)
    if sys.argv[1] == "fork":
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_workers_end_with_a_program_that_exits_or_is_killed(method, tmp_path):
    (tmp_path / "run.py").write_text(SCRIPT)
    # This returns only once the workers, too, have closed their output.
    done = subprocess.run([sys.executable, tmp_path / "run.py", method], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("[[0.0], [1.0]] float64\n", "")
