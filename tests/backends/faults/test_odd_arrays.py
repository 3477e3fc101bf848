"""Every op, on memory that NumPy allows and a kernel might not expect."""

import ctypes
import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import shapegrad as sg
from shapegrad.backends.native import _runtime
from tests.backends.lowered import float32_records, normal
from tests.ops.running import Sample

LIBC = ctypes.CDLL(None)


def placed(array, memory, offset, strides=None):
    view = np.ndarray(array.shape, array.dtype, memory, offset, strides)
    view[...] = array
    return view


def reversed_in_memory(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def unaligned(array):
    return placed(array, bytearray(array.nbytes + 1), 1)


def in_packed_records(array):
    """Strides that are no multiple of the element's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")])
    records["value"] = array
    return records["value"]


def guarded(array, *, at_end):
    """Read-only memory that touches a page which may not be read. This also catches what sanitizers cannot see."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    view = placed(array, memory, mmap.PAGESIZE + (size - array.nbytes) * at_end)
    view.flags.writeable = False
    for start, length, access in (0, memory.size, 0), (mmap.PAGESIZE, size, mmap.PROT_READ):
        assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(length), access) == 0
    return view


def before_a_guard_page(array):
    return guarded(array, at_end=True)


def after_a_guard_page(array):
    return guarded(array, at_end=False)


@pytest.mark.parametrize("record", float32_records(), ids=lambda record: record.name)
def test_odd_memory_changes_no_result_or_gradient(record):
    sample = Sample(record, record.cases[0], "float32")
    expected = sample.results()
    for layout in reversed_in_memory, unaligned, in_packed_records, before_a_guard_page, after_a_guard_page:
        sample.assert_close(sample.results(layout), expected, layout.__name__)
    for case in record.large:
        sample = Sample(record, case, "float32")
        sample.assert_close(sample.results(before_a_guard_page), sample.results())


def test_elements_that_overlap_each_other_can_be_read():
    windows = as_strided(normal(np.random.default_rng(0), 200), (90, 70), (4, 4), writeable=False)
    x, values = sg.from_numpy(windows), windows.astype(float)
    for actual, expected in (x @ x.T, values @ values.T), (x.sum(0), values.sum(0)), (x * x, values**2):
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("size", [9, 300])
@pytest.mark.parametrize("change", ["__iadd__", "__imul__", "__imatmul__", "assign"])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x[1:, 1:], x[:-1, :-1]),
        lambda x: (x[:-1, :-1], x[1:, 1:]),
        lambda x: (x, x.T),
        lambda x: (x, x[::-1]),
        lambda x: (x, x),
    ],
)
def test_a_write_sees_an_overlapping_source_as_it_was_before(pick, change, size):
    expected = np.round(normal(np.random.default_rng(0), size, size))
    actual = sg.tensor(expected)
    for target, source in pick(expected), pick(actual):
        if change == "assign":
            target[...] = source
        else:
            getattr(target, change, lambda source, target=target: target.__setitem__(..., target @ source))(source)
    np.testing.assert_array_equal(actual.numpy(), expected)


def test_two_tensors_on_one_array_may_overlap_too():
    array = np.arange(50_000, dtype=np.float32)
    sg.from_numpy(array[1:])[...] = sg.from_numpy(array[:-1])
    np.testing.assert_array_equal(array[1:], np.arange(49_999))


def test_foreign_byte_order_is_converted_or_refused():
    swapped = np.arange(40, dtype=np.dtype("f4").newbyteorder())
    assert (sg.tensor(swapped) + swapped).tolist() == list(range(0, 80, 2))
    with pytest.raises(sg.DTypeError, match="byte order"):
        sg.from_numpy(swapped)


@pytest.mark.parametrize("compiled", [False, True])
def test_read_only_memory_is_not_written(compiled):
    def double(x):
        x *= 2

    run = sg.compile(double) if compiled else double
    for _ in range(2):
        run(sg.ones(40))
    with pytest.raises(ValueError, match="read-only"):
        run(sg.from_numpy(before_a_guard_page(np.ones(40, np.float32))))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "value"), [("shape", (2, 20)), ("dtype", ">f4"), ("dtype", "u1"), ("strides", (0,))])
def test_reinterpreting_a_shared_array_leaves_the_tensor_as_it_was(name, value):
    array = np.arange(40, dtype=np.float32)
    x = sg.from_numpy(array)
    # NumPy itself refuses new strides for the arrays that a tensor lends.
    for shared in [array] if name == "strides" else [array, x.numpy(), np.asarray(x)]:
        setattr(shared, name, value)
        assert (x + x).tolist() == list(range(0, 80, 2))


def test_a_tensor_holds_its_memory_against_resizing():
    x = sg.ones(100_000) * 2
    with pytest.raises(ValueError, match="resize"):
        x.numpy().resize(3)


def test_a_result_can_be_resized_by_its_only_owner():
    """NumPy then calls our allocator's `realloc`."""
    live = _runtime.memory_use()[0]
    array = (sg.ones(100_000) * 2)._data
    array.resize(300_000, refcheck=False)
    assert (array.sum(), _runtime.memory_use()[0] - live >= array.nbytes) == (200_000, True)
