"""Sizes and offsets past 32 bits, and memory that runs out. Zero sizes are tried by every op's record."""

import mmap
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.backends.native import _runtime
from shapegrad.nn import functional as F
from tests.backends.lowered import SANITIZED, native, normal

BIG = 2**31 + 2**20 + 3
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address space")


def untouched(count, dtype):
    """Zeros that take memory only where they are written."""
    no_reserve = 0x4000
    memory = mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | no_reserve)
    return np.frombuffer(memory, dtype)


def repeated(value, *shape):
    return sg.from_numpy(np.broadcast_to(np.float32(value), shape))


@pytest.mark.skipif(SANITIZED, reason="too slow")
def test_more_than_2_to_the_31_elements_are_counted():
    row = np.zeros(2**16 + 1, np.float32)
    row[-1] = 1
    x = sg.from_numpy(np.broadcast_to(row, (2**15 + 1, row.size)))
    assert x.size > 2**31
    assert x.sum().item() == len(x)
    assert x.mean().item() == pytest.approx(1 / row.size, rel=1e-6)


@linux_only
@pytest.mark.skipif(SANITIZED, reason="too slow")
def test_a_position_past_2_to_the_31_is_found():
    array = untouched(BIG, "f4")
    array.base.obj.madvise(mmap.MADV_HUGEPAGE)  # Reading then maps the zero page in few faults.
    array[-2] = 1
    assert sg.from_numpy(array).argmax().item() == BIG - 2


@linux_only
def test_rows_that_lie_more_than_2_to_the_32_elements_apart(instruction_set):
    values = normal(np.random.default_rng(0), 20, 70)
    far = untouched(20 * 2**28, "f4").reshape(20, -1)[:, -70:]
    far[...] = values
    plain = {"transpose_a": False, "transpose_b": False, "activation": None}
    for name, arrange, arguments in [
        ("add", lambda x: (x, x[::-1]), {}),
        ("add", lambda x: (values.T.copy(), x.T), {}),
        ("sum", lambda x: (x,), {"axis": 0, "keepdims": False}),
        ("argmax", lambda x: (x,), {"axis": 0, "keepdims": False}),
        ("astype", lambda x: (x,), {"dtype": "int64"}),
        ("matmul", lambda x: (x, x.T), plain),
        ("matmul", lambda x: (x.T, x), plain),
        ("matmul", lambda x: (x[::-19], x.T), plain),
    ]:
        expected = native(name, *arrange(values), **arguments)
        np.testing.assert_allclose(native(name, *arrange(far), **arguments), expected, atol=1e-4)


@linux_only
def test_an_index_past_2_to_the_32_reads_and_writes():
    table = sg.from_numpy(untouched(2**32 + 8, "f4"))
    index = sg.tensor([2**32 + 5, 5, -1])
    table[index] = sg.tensor([1.0, 2.0, 3.0])
    assert table[2**32 :].tolist() == [0, 0, 0, 0, 0, 1, 0, 3]
    assert table[index].tolist() == [1, 2, 3]
    assert F.embedding(sg.tensor([2**30 + 1]), table.reshape(-1, 4)).tolist() == [[0, 1, 0, 3]]


@pytest.mark.parametrize("side", [2**23, 2**24, 2**30, 2**32, 2**60])
@pytest.mark.parametrize("combine", [sg.add, sg.matmul])
def test_a_result_too_large_for_any_memory_is_refused(combine, side):
    with pytest.raises(MemoryError):
        combine(repeated(1, side, 1), repeated(1, 1, side))


def cap_memory(spare_bytes):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + spare_bytes, resource.RLIM_INFINITY))


needs_cap = pytest.mark.skipif(SANITIZED or sys.platform != "linux", reason="needs a limit on the address space")


@needs_cap
def test_under_a_cap_cached_memory_is_given_back_and_then_comes_memory_error(in_child):
    def run():
        sg.set_num_threads(1)
        _runtime.empty_cache()
        cap_memory(200 << 20)
        assert (repeated(1, 30 << 20) + 1)[-1].item() == 2
        assert (repeated(1, 40 << 20) + 1)[-1].item() == 2  # It fits only in the place of the first.
        with pytest.raises(MemoryError):
            repeated(1, 400 << 20) + 1
        assert (sg.ones(300, 300) @ sg.ones(300, 300)).mean().item() == 300

    in_child(run)


@needs_cap
@pytest.mark.parametrize("compiled", [False, True])
def test_memory_may_run_out_at_any_point_of_a_step(compiled, in_child):
    """The cap rises until the step fits, so it fails in turn at threads, their buffers, scratch, arena and results."""
    images, kernels = sg.randn(8, 16, 48, 48), sg.randn(16, 16, 3, 3)

    def loss(kernels):
        x = F.relu(F.conv2d(images, kernels)).flatten(2)
        return F.scaled_dot_product_attention(x, x, x).square().mean()

    step = sg.compile(sg.grad(loss)) if compiled else sg.grad(loss)
    step(kernels)
    expected = step(kernels).numpy()

    def run():
        sg.set_num_threads(4)
        _runtime.empty_cache()
        hoard, failures = [], 0
        cap_memory(0)
        cap, _ = resource.getrlimit(resource.RLIMIT_AS)
        with pytest.raises(MemoryError):
            while True:
                hoard.append(np.empty(128 << 10, np.uint8))
        for spare in range(0, 100 << 20, 128 << 10):
            # Without a cap, even for a moment, malloc may reserve a heap of 64 MB.
            resource.setrlimit(resource.RLIMIT_AS, (cap + spare, resource.RLIM_INFINITY))
            try:
                actual = step(kernels)
                break
            except MemoryError:
                failures += 1
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-3)
        assert failures > 0 or compiled  # A compiled step keeps its arena.

    in_child(run)
