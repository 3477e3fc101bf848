"""Signals, forks, Python's threads, the floating-point mode and references."""

import ctypes
import ctypes.util
import gc
import os
import platform
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.backends.native import _runtime
from shapegrad.backends.native.builder import Builder
from shapegrad.core.mode import current_mode
from shapegrad.nn import functional as F
from tests.backends.lowered import SANITIZED


def product_is_right(size=200):
    return bool(((sg.ones(size, size) @ sg.ones(size, size)).numpy() == size).all())


def endless_product(row):
    """It would take many minutes, and needs little memory."""
    rows = row.broadcast_to((2**13, row.size))
    return rows @ rows.T


def soon(handler):
    signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_ctrl_c_stops_a_long_op(thread_count, in_child):
    def run():
        sg.set_num_threads(thread_count)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        row = sg.ones(2**20)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            endless_product(row)
        assert product_is_right()

    in_child(run)


def test_a_signal_handler_may_run_ops_in_the_middle_of_one(in_child):
    answers = []

    def handler(*_):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        sg.set_num_threads(2)
        answers.append(product_is_right())
        raise TimeoutError

    def run():
        sg.set_num_threads(3)
        row = sg.ones(2**20)
        soon(handler)
        with pytest.raises(TimeoutError):
            endless_product(row)
        assert answers == [True]

    in_child(run)


def test_an_interrupted_compiled_step_updates_all_or_nothing(in_child):
    first, second = (sg.zeros(400, 400, requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([first, second], lr=1.0)

    @sg.compile
    def step(x):
        optimizer.zero_grad()
        (x @ first + x @ second).sum().backward()
        optimizer.step()

    def interrupt(*arguments):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        raise KeyboardInterrupt

    def run():
        x = sg.ones(512, 400)
        step(x), step(x)
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                soon(interrupt)
                while True:
                    step(x)
            assert len(np.unique([first.numpy(), second.numpy()])) == 1

    in_child(run)


def test_a_forked_child_starts_workers_of_its_own(in_child, threads):
    threads(3)
    assert product_is_right()

    def run():
        assert product_is_right()
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 3

    in_child(run)
    assert product_is_right()


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own allocator does not survive it")
def test_a_fork_while_another_thread_is_inside_a_kernel(in_child, threads):
    threads(3)
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            assert product_is_right(400)

    def run():
        assert product_is_right()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(8):
                in_child(run)
        finally:
            stop.set()
        busy.result()


def test_python_exits_cleanly_while_daemon_threads_compute():
    script = """
import threading, time, shapegrad as sg
sg.set_num_threads(3)
x = sg.ones(2**20).broadcast_to((2**13, 2**20))
class SlowExit:
    def __del__(self, sleep=time.sleep): sleep(0.2)
threading.Thread(target=sg.matmul, args=(x, x.T), daemon=True).start()
time.sleep(0.1)
keep = SlowExit()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_python_threads_each_have_their_own_mode_and_the_same_answers(threads):
    threads(3)
    weight, x = sg.randn(130, 130, requires_grad=True), sg.randn(200, 130)
    expected = np.tanh(x.numpy().astype(float) @ weight.numpy())
    modes = [(backend, recording) for backend in ("native", "numpy") for recording in (True, False)]
    barrier = threading.Barrier(len(modes), timeout=60)

    def work(backend, recording):
        with sg.use_backend(backend), sg.enable_grad() if recording else sg.no_grad():
            barrier.wait()
            for _ in range(10):
                y = sg.tanh(x @ weight)
                assert (current_mode().backend, y.requires_grad) == (backend, recording)
                np.testing.assert_allclose(y.numpy(), expected, atol=1e-4)
            barrier.wait()

    with ThreadPoolExecutor(len(modes)) as pool:
        list(pool.map(work, *zip(*modes, strict=True)))


def test_one_compiled_function_serves_many_threads_while_the_pool_is_resized(threads):
    function = sg.compile(lambda x: (x @ x).relu() @ x)

    def work(value):
        x = sg.full((128, 128), float(value))
        for turn in range(15):
            threads(1 + (value + turn) % 4)
            assert (function(x).numpy() == 128 * 128 * value**3).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_other_python_threads_run_during_a_kernel(in_child):
    def run():
        threading.Thread(target=endless_product, args=[sg.ones(2**20)], daemon=True).start()
        time.sleep(0.05)
        assert product_is_right()

    in_child(run)


LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
ROUND_UP = 0x800 if platform.machine() == "x86_64" else 0x400000


def keeps_denormals():
    return bool(np.float32(1e-38) / np.float32(100) > 0)


@pytest.mark.parametrize("size", [8, 100_000])
def test_kernels_ignore_the_callers_floating_point_mode_and_leave_it_as_found(size, threads):
    threads(3)
    one, tiny = sg.ones(size), sg.full((size,), 1e-20)
    assert LIBM.fesetround(ROUND_UP) == 0
    try:
        total, square = one + tiny, tiny * tiny
        with pytest.raises(IndexError):
            one[sg.tensor([size])]
        assert np.float32(1) + np.float32(1e-20) > 1
        assert keeps_denormals()
    finally:
        LIBM.fesetround(0)
    assert (total.numpy() == 1).all() and not square.numpy().any()


def test_a_callback_runs_in_pythons_floating_point_mode():
    program, seen = Builder(), []
    program.call(lambda: seen.append(keeps_denormals()), [], [])
    program.finish([])()
    assert seen == [True]


def leak_workloads():
    model = nn.Sequential(nn.Linear(70, 70), nn.GELU(), nn.Linear(70, 3))
    optimizer = optim.Adam(model.parameters())
    x, labels, bad = sg.randn(70, 70), sg.zeros(70, dtype=sg.int64), sg.full((70,), 99)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels) + sg.sort(x[0])[0]  # Sorting is a callback.
        loss.backward()
        optimizer.step()
        return loss

    def failing(function, *arguments, **keywords):
        def call():
            try:
                function(*arguments, **keywords)
            except (IndexError, TypeError, ValueError):
                return
            raise AssertionError("no error")

        return call

    def build_a_program():
        program = Builder()
        program.finish(program.duplicate(program.constant(x._data))).profile()

    compiled = sg.compile(step)
    return (x, labels, bad, *model.parameters()), {
        "eager step": lambda: step(x, labels),
        "compiled step": lambda: compiled(x, labels),
        "conversions and views": lambda: (x.T[1:] + 1.5) * labels + np.float32(2),
        "building": build_a_program,
        "a kernel's error": failing(x.__getitem__, bad),
        "a compiled kernel's error": failing(compiled, x, bad),
        "a rule's error": failing(sg.matmul, x, x[1:]),
        "a bad operand": failing(sg.add, x, "text"),
        "an unhashable argument": failing(sg.sum, x, axis={0: x}),
    }


@pytest.mark.parametrize("name", leak_workloads()[1])
def test_no_reference_or_memory_leaks(name):
    tensors, workloads = leak_workloads()
    watched = [*tensors, *(each._data for each in tensors), sg.float32, sg.int64, sg.Tensor, current_mode()]

    def after(calls):
        for _ in range(calls):
            workloads[name]()
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # They hold on to the names of attributes.
        return [*map(sys.getrefcount, watched), _runtime.memory_use()[0]], tracemalloc.get_traced_memory()[0]

    after(5)
    gc.freeze()  # Collecting then takes no time.
    tracemalloc.start()
    try:
        (references, traced), (later_references, later_traced) = after(40), after(100)
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    assert later_references == references
    assert later_traced - traced < 100 * 32  # The smallest object, once a call.
