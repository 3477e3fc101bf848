import gc
import itertools
import weakref

import numpy as np
import pytest

import shapegrad as sg


def leaf(data):
    return sg.tensor(data, requires_grad=True)


def test_backward_accumulates_into_grad():
    x = leaf([1.0, 2.0])
    (x * x).sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [5, 7]


def test_a_leaf_is_its_own_graph():
    x = leaf(2.0)
    x.backward()
    assert x.grad.item() == 1


def test_a_non_scalar_needs_dy_of_its_shape():
    x = leaf([1.0, 2.0])
    with pytest.raises(sg.ShapeError, match=r"shape \(2,\) is no scalar"):
        (x * x).backward()
    with pytest.raises(sg.ShapeError, match=r"\(2,\), `dy` is \(3,\)"):
        (x * x).backward(sg.ones(3))
    (x * x).backward(dy=sg.tensor([1, 10]))
    assert x.grad.tolist() == [2, 40]


def test_a_complex_scalar_needs_dy():
    with pytest.raises(sg.DTypeError, match="complex"):
        (leaf(1j) * 2).backward()


def test_backward_on_an_untracked_tensor_says_why():
    x = leaf(1.0)
    with sg.no_grad():
        y = x * 2
    with pytest.raises(RuntimeError, match="does not require a gradient"):
        y.backward()


@pytest.mark.parametrize("run", [sg.Tensor.backward, sg.gradients, lambda y, **k: list(sg.iter_gradients(y, **k))])
def test_the_graph_is_freed_unless_retained(run):
    y = (leaf([1.0]) ** 2).sum()
    run(y, retain_graph=True)
    run(y)
    with pytest.raises(RuntimeError, match="freed by an earlier backward"):
        run(y)


def test_a_freed_branch_changes_no_grad():
    x, w = leaf(1.0), leaf(1.0)
    shared = x * 2
    shared.backward()
    with pytest.raises(RuntimeError, match="freed"):
        (shared + w).backward()
    assert w.grad is None


def test_gradients_gives_a_dict_and_touches_no_grad():
    x, w, unused = leaf(2.0), leaf(5.0), leaf(1.0)
    found = sg.gradients(x * w)
    assert {key: value.item() for key, value in found.items()} == {x: 5, w: 2}
    assert unused not in found
    assert x.grad is None


def test_iter_gradients_yields_the_last_layer_before_it_visits_the_first():
    visited = []
    spy = sg.custom_op(lambda x: x * 1, lambda ctx: visited.append(True) or ctx.backward_input)
    first, last = leaf(2.0), leaf(3.0)
    pairs = sg.iter_gradients(spy(first) * last)
    assert next(pairs)[0] is last
    assert not visited
    assert sg.is_grad_enabled()
    assert next(pairs)[0] is first


def test_a_leaf_may_be_updated_as_soon_as_its_gradient_is_yielded():
    first, last = leaf(2.0), leaf(3.0)
    for each, gradient in sg.iter_gradients(first * 1 * last):
        with sg.no_grad():
            each -= gradient
    assert (first.item(), last.item()) == (-1, 1)


def test_each_gradient_has_memory_of_its_own():
    leaves = [leaf([1.0, 2.0]) for _ in range(4)]
    a, b, c, d = leaves
    dy = sg.ones(2)
    ((a + b.reshape(2)) * 2 + c + d.sum()).backward(dy)
    arrays = [dy.numpy(), *(each.grad.numpy() for each in leaves)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_backward_frees_saved_values_without_the_cycle_collector():
    gc.disable()
    try:
        hidden = sg.exp(leaf([1.0]))
        saved = weakref.ref(hidden._data)
        y = (hidden * hidden).sum()
        del hidden
        assert saved() is not None
        y.backward()
        assert saved() is None
    finally:
        gc.enable()


def test_a_value_that_no_gradient_reads_is_not_kept():
    hidden = leaf([1.0]) + 1
    unneeded = weakref.ref(hidden._data)
    y = hidden + 1
    del hidden
    assert unneeded() is None
    assert y.requires_grad


def test_mixed_dtypes_give_each_leaf_a_gradient_of_its_own_dtype():
    narrow, wide = leaf([2.0]), sg.tensor([3.0], sg.float64, requires_grad=True)
    (narrow * wide).sum().backward()
    assert (narrow.grad.dtype, narrow.grad.item(), wide.grad.dtype, wide.grad.item()) == (sg.float32, 3, sg.float64, 2)


def test_create_graph_allows_a_gradient_penalty():
    x = leaf(3.0)
    (sg.gradients(x**3, create_graph=True)[x] ** 2).backward()
    assert x.grad.item() == 36 * 27  # d/dx (3x^2)^2


def test_a_leaf_frozen_after_forward_gets_nothing():
    x, w = leaf(1.0), leaf(2.0)
    y = x * w
    w.requires_grad = False
    y.backward()
    assert w.grad is None
    assert x.grad.item() == 2
