"""`.data` and `.grad`, as in PyTorch."""

import threading

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim

OPTIMISERS = [lambda ps: optim.SGD(ps, lr=0.1, momentum=0.5), optim.Adam, optim.AdamW, optim.RMSprop]


def test_swapping_in_other_data_keeps_the_old():
    p, averaged = nn.Parameter(sg.ones(2)), sg.zeros(2)
    kept = p.data
    p.data = averaged
    assert (p.tolist(), kept.tolist()) == ([0, 0], [1, 1])
    p.data = kept
    assert (p.tolist(), averaged.tolist()) == ([1, 1], [0, 0])


def test_assigning_data_ties_and_keeps_the_gradient():
    a, b = nn.Parameter(sg.ones(2)), nn.Parameter(sg.zeros(2))
    b.sum().backward()
    b.data = a.data
    a.data.add_(1)
    assert (b.tolist(), b.grad.tolist(), b.requires_grad) == ([2, 2], [1, 1], True)


def test_a_computed_tensor_keeps_its_history_under_other_data():
    w = sg.tensor([0.4], requires_grad=True)
    y = w * 2
    y.data = y.data.round()
    (y * y).sum().backward()
    assert w.grad.tolist() == [4]


def test_a_swap_and_back_between_forward_and_backward_is_harmless():
    p, other = nn.Parameter(sg.tensor([3.0])), nn.Parameter(sg.tensor([5.0]))
    loss = (p * p + other * other).sum() + sg.checkpoint(lambda: p**3).sum()
    kept, p.data = p.data, other.data
    p.data = kept
    loss.backward()
    assert (p.grad.tolist(), other.grad.tolist()) == ([33], [10])


@pytest.mark.parametrize(
    "forward",
    [
        lambda p: p * p,
        lambda p: sg.checkpoint(lambda: p * p),
        lambda p: sg.checkpoint(lambda: p.sum() * (p.data * 2)),
        sg.custom_op(lambda x: x * x, lambda ctx: 2 * ctx.forward_inputs[0] * ctx.backward_input),
    ],
)
def test_backward_never_reads_data_that_was_assigned_after_forward(forward):
    p = nn.Parameter(sg.tensor([3.0]))
    loss = forward(p).sum()
    p.data = sg.tensor([5.0])
    with pytest.raises(RuntimeError, match=r"changed in place|other `data`"):
        loss.backward()


def test_a_view_does_not_follow_its_base_to_other_memory():
    base, w = sg.ones(2), sg.tensor(2.0, requires_grad=True)
    view = base[:1]
    base.data = sg.zeros(2)
    view += 1
    assert (base.tolist(), view.tolist()) == ([0, 0], [2])
    with pytest.raises(RuntimeError, match="take the view again"):
        view += w


@pytest.mark.parametrize("make", OPTIMISERS)
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T.clone().T, lambda x: sg.stack([x, x], -1)[..., 0]])
def test_an_optimiser_trains_the_memory_that_a_parameter_was_given(make, layout):
    p, twin = nn.Parameter(sg.ones(3, 4)), nn.Parameter(sg.ones(3, 4))
    optimizers = make([p]), make([twin])
    for step in range(3):
        if step == 1:
            p.data = given = layout(p.detach().clone())
        p.grad = twin.grad = sg.randn(3, 4)
        for optimizer in optimizers:
            optimizer.step()
    np.testing.assert_allclose(given, twin, rtol=1e-6)


def test_parameters_tied_by_data_get_both_updates():
    a, b = nn.Parameter(sg.zeros(300_001)), nn.Parameter(sg.zeros(300_001))
    b.data = a.data
    a.grad, b.grad = sg.ones_like(a), 2 * sg.ones_like(b)
    optimizer = optim.SGD([a, b], lr=1)
    for _ in range(50):
        optimizer.step()
    assert a.unique().tolist() == [-150]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_backward_adds_to_the_memory_of_grad(dtype, backend):
    p, flat = sg.ones(2, dtype=dtype, requires_grad=True), sg.zeros(4, dtype=dtype)
    p.grad = view = flat[::2]
    for _ in range(2):
        p.real.sum().backward()
    assert p.grad is view
    assert flat.tolist() == [2, 0, 2, 0]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda layer: layer.zero_grad(set_to_none=False), 0),
        (lambda layer: optim.SGD(layer.parameters(), lr=1).zero_grad(set_to_none=False), 0),
        (lambda layer: nn.utils.clip_grad_value_(layer.parameters(), 2), 2),
        (lambda layer: nn.utils.clip_grad_norm_(layer.parameters(), 2), 2),
    ],
)
def test_zeroing_and_clipping_keep_the_memory_of_grad(change, expected):
    layer, flat = nn.Linear(1, 1, bias=False), sg.full(1, 5.0)
    layer.weight.grad = flat.view(1, 1)
    change(layer)
    assert flat.item() == pytest.approx(expected)


def test_a_retained_gradient_accumulates_in_place():
    y = sg.ones(2, requires_grad=True) * 2
    y.retain_grad()
    y.sum().backward(retain_graph=True)
    first = y.grad
    y.sum().backward()
    assert first.tolist() == [2, 2]


def test_a_gradient_with_a_history_or_without_memory_is_replaced():
    p = sg.tensor([3.0], requires_grad=True)
    (p**2).sum().backward(create_graph=True)
    slope = p.grad
    (p * 10).sum().backward()
    assert (slope.item(), sg.gradients(slope.sum())[p].item(), p.grad.item()) == (6, 2, 16)
    q = sg.ones(2, requires_grad=True)
    q.grad = sg.ones(()).expand(2)
    q.sum().backward()
    assert q.grad.tolist() == [2, 2]


def test_accumulating_changes_neither_dy_nor_another_leaf():
    a, b, dy = sg.ones(2, requires_grad=True), sg.ones(2, requires_grad=True), sg.ones(2)
    (a + b).backward(dy)
    a.backward(dy)
    assert (a.grad.tolist(), b.grad.tolist(), dy.tolist()) == ([2, 2], [1, 1], [1, 1])


@pytest.mark.parametrize("create_graph", [False, True])
def test_threads_lose_no_gradient(create_graph):
    p = sg.ones(20_000, requires_grad=True)

    def train():
        for _ in range(300):
            (p * 1).sum().backward(create_graph=create_graph)

    threads = [threading.Thread(target=train) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert p.grad.unique().tolist() == [1200]
