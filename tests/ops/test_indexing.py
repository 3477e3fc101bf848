import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapegrad as sg

ITEMS = st.one_of(
    st.integers(-3, 3),
    st.builds(slice, *[st.none() | st.integers(-4, 4)] * 2, st.sampled_from([None, 1, 2, -1, -2])),
    st.sampled_from([None, ..., True, False, [], [0, 0], [1, -1], [[0], [1]], [True, False, True]]),
    st.sampled_from([np.array(1), np.array([2, 0], np.uint8), np.eye(3, dtype=bool)]),
)
KEYS = st.lists(ITEMS, max_size=4).map(tuple)
SHAPES = st.sampled_from([(), (3,), (3, 3), (2, 3, 3), (3, 0), (3, 2, 3, 3)])


def numbered(shape):
    return np.arange(np.prod(shape), dtype=np.float64).reshape(shape)


def picked_by_numpy(shape, key):
    try:
        return np.asarray(numbered(shape)[key])
    except (IndexError, DeprecationWarning):
        return None


@pytest.mark.filterwarnings("error::DeprecationWarning")
@settings(max_examples=250)
@given(SHAPES, KEYS)
def test_reading_and_its_gradient_agree_with_numpy(shape, key):
    x, expected = sg.tensor(numbered(shape), requires_grad=True), picked_by_numpy(shape, key)
    if expected is None:
        with pytest.raises((IndexError, sg.ShapeError, DeprecationWarning)):
            x[key]
        return
    np.testing.assert_array_equal(x[key].numpy(), expected, strict=True)
    x[key].sum().backward()
    np.testing.assert_array_equal(x.grad.numpy().ravel(), np.bincount(expected.ravel().astype(int), minlength=x.size))


@pytest.mark.filterwarnings("error::DeprecationWarning")
@settings(max_examples=150)
@given(SHAPES, KEYS, st.booleans())
def test_writing_and_its_gradient_agree_with_numpy(shape, key, through_view):
    picked = picked_by_numpy(shape, key)
    if picked is None:
        return

    def written(x, value):
        x = x * 1
        (x.reshape(1, *shape)[0] if through_view else x)[key] = value
        return x

    expected, value = numbered(shape), np.asarray(-1 - numbered(picked.shape))
    expected[key] = value
    inputs = sg.tensor(numbered(shape)), sg.tensor(value)
    np.testing.assert_array_equal(written(*inputs).numpy(), expected)
    assert sg.gradcheck(written, inputs, fast_mode=True)


def test_slices_are_views_and_index_tensors_give_copies():
    x = sg.zeros(2, 2)
    x[0][1] = 1
    x[1, 0][...] = 2
    x[[0]][0] = 9
    assert x.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (2, IndexError, "index 2 is out of range for axis 0 of size 2"),
        ((0, [3]), IndexError, "3"),
        ((0, 0, 0), IndexError, "too many indices"),
        ((..., ...), IndexError, "only one"),
        (0.5, TypeError, "not float"),
        ([0.5], TypeError, "index tensor must be int or bool"),
        (slice(0.5), TypeError, "bounds are integers"),
        (slice(0, 1, 0), ValueError, "step cannot be 0"),
        ([True, False, True], sg.ShapeError, "tensor and mask"),
    ],
)
def test_a_bad_index_names_the_cause(key, error, words, backend):
    x = sg.zeros(2, 3)
    with pytest.raises(error, match=words):
        x[key]
    with pytest.raises(error, match=words):
        x[key] = 1
    assert not x.numpy().any()


def test_an_empty_mask_fits_any_axis_and_another_size_is_an_index_error(backend):
    x, nothing = sg.ones(2, 3, requires_grad=True) * 1, sg.zeros(0, dtype="bool")
    x[nothing] = 5
    assert x[nothing].shape == (0, 3)
    assert x.sum().item() == 6
    with pytest.raises(IndexError, match="2 against 3 on axis 0"):
        x[sg.ones(3, dtype="bool")]
