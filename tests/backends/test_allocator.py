import gc

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.backends.native import _runtime
from shapegrad.backends.native.builder import Builder
from tests.backends.lowered import SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build caches nothing")

MB = 1 << 20


def allocated(nbytes):
    """An array from our allocator, whose pages are never touched."""
    program = Builder()
    return program.finish(program.allocate([nbytes], "uint8"))()


def cached():
    return _runtime.memory_use()[1]


@pytest.fixture(autouse=True)
def _empty_cache():
    gc.disable()  # Garbage from other tests would come into the cache at any time.
    _runtime.empty_cache()
    yield
    _runtime.empty_cache()
    gc.enable()


def test_a_freed_block_serves_the_next_result_of_about_its_size():
    address = allocated(MB).ctypes.data
    assert address % 64 == 0 and cached() == MB
    assert allocated(MB - 1000).ctypes.data == address


def test_the_cache_has_a_limit():
    arrays = [allocated(100 * MB) for _ in range(8)]
    arrays.clear()
    assert 0 < cached() <= 512 * MB


def test_ever_new_sizes_hold_little_more_than_was_ever_needed():
    live = _runtime.memory_use()[0]
    for size in range(1, 65):
        allocated(size * MB)
    assert live + cached() <= 1.5 * (live + 64 * MB) + 8 * MB


def test_numpy_keeps_its_own_allocator():
    sg.ones(MB) + 1
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_a_full_cache_gives_a_larger_block_rather_than_free_one():
    addresses = {allocated(size * MB).ctypes.data for size in (8, 10)}
    address = allocated(7 * MB).ctypes.data
    assert address in addresses and cached() == 18 * MB
