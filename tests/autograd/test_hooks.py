import weakref

import pytest

import shapegrad as sg
from shapegrad.nn import functional as F


def test_a_hook_sees_the_total_of_earlier_and_later_uses_and_may_replace_it():
    x, seen = sg.tensor([1.0, 2.0], requires_grad=True), []
    y = x * 2
    earlier = y * 3
    y.register_hook(seen.append)
    y.register_hook(lambda gradient: -gradient)
    y.register_hook(lambda gradient: 0 * gradient).remove()
    (earlier + y * y).sum().backward()
    assert [each.tolist() for each in seen] == [[7, 11]]
    assert x.grad.tolist() == [-14, -22]


def test_a_hook_reaches_no_other_call_of_its_op_and_no_other_gradient():
    x = sg.ones(2, requires_grad=True)
    hooked, other = x * 2, x * 2
    hooked.register_hook(lambda gradient: gradient.zero_())
    (hooked + other).backward(sg.ones(2))
    assert x.grad.tolist() == [2, 2]


def test_a_hook_on_a_fused_op_runs_once_for_a_graph_of_gradients():
    x, seen = sg.randn(2, 4, requires_grad=True), []
    y = F.layer_norm(x, (4,))
    y.register_hook(seen.append)
    sg.gradients((3 * y).sum(), create_graph=True)
    assert [each.tolist() for each in seen] == [[[3] * 4] * 2]


def test_a_retained_gradient_accumulates_and_keeps_no_tensor_alive():
    y = sg.ones(2, requires_grad=True) * 2
    y.retain_grad()
    y.retain_grad()
    total = (y * 3).sum()
    total.backward(retain_graph=True)
    total.backward()
    assert y.grad.tolist() == [6, 6]
    reference = weakref.ref(y)
    del y
    assert reference() is None


def test_a_compiled_function_replays_its_hooks():
    @sg.compile
    def gradients(x):
        y = (x * w).exp()
        y.register_hook(lambda gradient: gradient.clip(max=1))
        y.retain_grad()
        return sg.gradients((y * x).sum())[w], y.grad

    w = sg.zeros(2, requires_grad=True)
    for _ in range(3):
        gradients(sg.ones(2))
    assert [each.tolist() for each in gradients(sg.tensor([0.5, 3]))] == [[0.25, 3], [0.5, 1]]


@pytest.mark.parametrize(
    ("hook", "error"), [(sg.sum, sg.ShapeError), (sg.Tensor.double, sg.DTypeError), (sg.Tensor.tolist, TypeError)]
)
def test_a_hook_that_returns_something_else_is_an_error(hook, error):
    y = sg.ones(2, requires_grad=True) * 2
    y.register_hook(hook)
    with pytest.raises(error, match="gradient hook"):
        y.sum().backward()


def test_a_hook_on_a_leaf_sees_the_whole_gradient_before_it_is_accumulated():
    x = sg.ones(2, requires_grad=True)
    handle = x.register_hook(lambda gradient: gradient * gradient)
    (x + 2 * x).sum().backward()
    assert x.grad.tolist() == [9, 9]
    handle.remove()
    (x + 2 * x).sum().backward()
    assert x.grad.tolist() == [12, 12]


def test_only_a_tracked_tensor_takes_a_hook():
    with pytest.raises(RuntimeError, match="does not require"):
        sg.ones(2).register_hook(print)
