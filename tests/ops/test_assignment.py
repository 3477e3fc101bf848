import numpy as np
import pytest

import shapegrad as sg

pytestmark = pytest.mark.usefixtures("backend")


def fill_rows(x):
    out = sg.zeros(3, 3, dtype=x.dtype)
    for row in range(3):
        out[row] = x * row
    return out * out


def view_taken_before_the_write(x):
    out = sg.zeros(2, 3, dtype=x.dtype)
    column = out[:, 1]
    out[0] = x * x
    return column * column


def write_through_a_transposed_view(x):
    out = sg.stack([x, x * x])
    out.T[1:] *= x[:2]
    return out * out


def overlapping(x):
    y = x * x
    y[1:] += y[:-1]
    y *= y
    return y


def repeated_indices(x):
    y = x * 1
    y[[0, 0, 2]] += x * x
    return y * y


def masked(x):
    y = x * x
    y[x > 1] = x[0]
    y /= x
    return y


@pytest.mark.parametrize(
    "f",
    [fill_rows, view_taken_before_the_write, write_through_a_transposed_view, overlapping, repeated_indices, masked],
)
def test_writes_have_right_first_and_second_gradients(f):
    x = sg.tensor([0.5, 1.5, 2.0])
    assert sg.gradcheck(f, x)
    assert sg.gradcheck(sg.grad(lambda x: f(x).sum()), x)


def test_augmented_assignment_changes_the_memory_that_views_see():
    x = sg.arange(4.0)
    view, same = x[1:], x
    x += 1
    view[1:] += view[:-1]
    assert x is same
    assert x.tolist() == [1, 2, 5, 7]


def test_a_residual_may_be_added_in_place_where_backward_does_not_need_the_old_value():
    x, w = sg.ones(1, 2), sg.ones(2, 2).requires_grad_()
    y = x @ w
    y += x
    y.sum().backward()
    assert w.grad.tolist() == [[1, 1], [1, 1]]


def test_overwriting_a_saved_output_is_an_error():
    y = sg.exp(sg.ones(2).requires_grad_())
    y += 1
    with pytest.raises(RuntimeError, match="exp: backward needs its output"):
        y.sum().backward()


def test_a_leaf_is_written_only_under_no_grad():
    w = sg.ones(2).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf that requires a gradient"):
        w -= 1
    with pytest.raises(RuntimeError, match="leaf that requires a gradient"):
        w[:1][0] = 0
    with sg.no_grad():
        w -= 1
    assert (w.tolist(), w.is_leaf, w.requires_grad) == ([0, 0], True, True)


def test_a_view_from_no_grad_cannot_carry_a_gradient_to_its_root():
    x = sg.zeros(2)
    with sg.no_grad():
        view = x[:1]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        view[0] = sg.tensor(1.0, requires_grad=True)


def test_a_result_that_does_not_fit_changes_nothing():
    x = sg.arange(2)
    with pytest.raises(sg.DTypeError, match="float32 cannot be stored in int64"):
        x /= 2
    with pytest.raises(sg.ShapeError, match=r"in-place add.*\(2,\), \(3, 2\)"):
        x += sg.ones(3, 2, dtype=sg.int64)
    with pytest.raises(sg.ShapeError, match=r"\(2,\), \(3,\)"):
        x[:] = sg.arange(3)
    with pytest.raises(sg.DTypeError, match="complex"):
        x[0] = 1j
    assert x.tolist() == [0, 1]


def test_read_only_memory_is_refused():
    array = np.zeros(2)
    array.flags.writeable = False
    for x in (sg.from_numpy(array), sg.broadcast_to(sg.zeros(1), (2,))):
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 1


def test_a_stretch_that_repeats_nothing_stays_writable():
    assert sg.ones(3).expand(1, 3).reshape(-1).add_(1).tolist() == [2, 2, 2]
