import numpy as np
import pytest

from shapegrad.backends.native.elementwise import _INTEGER_OPERATIONS, INTEGRAL
from tests.backends.lowered import native, reference

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint32"])
def test_integer_operations_agree_with_numpy_at_the_limits(dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, -1, -2, -7, limits.min, limits.max]).astype(dtype)
    for name in {*_INTEGER_OPERATIONS, "clip_below"} - {"astype", "class_indices"}:
        inputs = [values] if name in ("negative", "abs") else [values[:, None], values]
        inputs = [values > 1, *inputs] if name == "where" else inputs
        np.testing.assert_array_equal(native(name, *inputs), reference(name, *inputs), name, strict=True)


@pytest.mark.parametrize("source", sorted({*INTEGRAL, "float32"}))
def test_casts(source):
    x = np.linspace(0, 120, 40_000).astype(source)[::-2]
    for dtype in ("bool", "int64", "float32", "float64"):
        np.testing.assert_array_equal(native("astype", x, dtype=dtype), x.astype(dtype), strict=True)


def test_labels_are_checked():
    labels = np.array([2, -100, 1])
    assert native("class_indices", labels, classes=3, ignore_index=-100).tolist() == [2, 0, 1]
    with pytest.raises(IndexError, match="label 2 is out of range for 2 classes"):
        native("class_indices", labels, classes=2, ignore_index=-100)


def test_a_key_is_the_state_before_it_counts_the_draw():
    state = np.array([2**64 - 1, 5], np.uint64)
    assert native("next_key", state).tolist() == [2**64 - 1, 5]
    assert state.tolist() == [2**64 - 1, 6]
