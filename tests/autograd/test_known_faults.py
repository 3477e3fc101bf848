"""Kinds of fault that users have met in autograd libraries. Each expected value is worked out by hand."""

import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")

BATCH = np.arange(1, 5, dtype=np.float32).reshape(2, 1, 2)

CASES = {
    "a broadcast batch axis is summed": (lambda b: sg.tensor(BATCH) @ b, [[1.0], [1.0]], [[4], [6]]),
    "a reduction over one axis": (lambda x: x.mean(axis=0) * sg.tensor([2, 6]), [[1.0, 2], [3, 4]], [[1, 3], [1, 3]]),
    "repeated indices add": (lambda x: x[[2, 0, 2]] * sg.tensor([1, 10, 100]), [1.0, 2, 3], [10, 0, 101]),
    "ties share": (sg.max, [5.0, 5, 1], [0.5, 0.5, 0]),
    "a removable singularity": (lambda x: x ** sg.tensor([3, 1, 0]), [0.0, 0, 0], [0, 1, 0]),
    "an empty result": (lambda x: x + sg.zeros(3, 0), [[1.0], [2], [3]], [[0], [0], [0]]),
    "the conjugate": (lambda z: sg.real(sg.exp(z)), 1j * math.pi / 2, -1j),
    "real in, complex out": (lambda x: sg.imag(x * (2 + 3j)), 1.0, 3),
    "a node used twice": (lambda x: (y := x**2) ** 2 + y, 3.0, 114),
    "overflow inside an op": (F.sigmoid, [-150.0, 0, 150], [0, 0.25, 0]),
}


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Calls a step on tensors. A compiled step is recorded on other tensors first, so that this call is a replay."""

    def compiled(step, *tensors):
        step = sg.compile(step)
        for _ in range(2):
            step(*[sg.ones_like(x, requires_grad=x.requires_grad) for x in tensors])
        return step(*tensors)

    return compiled if request.param == "compiled" else lambda step, *tensors: step(*tensors)


@pytest.mark.parametrize(("f", "data", "expected"), CASES.values(), ids=CASES)
def test_the_gradient_is_right(f, data, expected, run):
    x = sg.tensor(data, requires_grad=True)
    run(lambda x: f(x).sum().backward(), x)
    assert (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-6)


def test_a_deep_graph_overflows_no_stack_in_backward_or_when_freed():
    def chain(x):
        for _ in range(100_000):
            x = x + 1
        return x

    x = sg.tensor(0.0, requires_grad=True)
    chain(x)
    chain(x).backward()
    assert x.grad.item() == 1


def test_a_fully_masked_attention_row_gives_zeros(run):
    def step(q, k, v, mask):
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        out.sum().backward()
        return out.detach()

    q, k, v = (sg.randn(1, 2, 3, 4).requires_grad_() for _ in range(3))
    mask = sg.tensor([[True, False, True], [False, False, False], [True, True, True]])
    out = run(step, q, k, v, mask)
    assert not out.numpy()[:, :, 1].any()
    assert not q.grad.numpy()[:, :, 1].any()
    assert all(np.isfinite(each.numpy()).all() for each in (out, q.grad, k.grad, v.grad))


WRITES = {
    "an item": lambda x: x.__setitem__(0, 9),
    "augmented": lambda x: x.__iadd__(1),
    "through a view": lambda x: x.reshape(1, 2).__setitem__((0, 0), 9),
    "through detach": lambda x: x.detach().__setitem__(0, 9),
    "through a second from_numpy": lambda x: sg.from_numpy(x.numpy()).__setitem__(0, 9),
    "data, in place": lambda x: setattr(x, "data", sg.tensor([9.0, 9.0])),
    "data, of another shape": lambda x: setattr(x, "data", sg.tensor([9.0])),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_changing_a_saved_value_is_an_error(write):
    w, x = sg.ones(2).requires_grad_(), sg.tensor([1.0, 2.0])
    y = (w * x).sum()
    write(x)
    with pytest.raises(RuntimeError, match=r"multiply: backward needs its input 1.*changed in place"):
        y.backward()
    assert w.grad is None


def test_changing_a_saved_value_inside_a_step_is_an_error(run):
    def step(w, x):
        y = (w * x).sum()
        x[0] = 9
        y.backward()

    with pytest.raises(RuntimeError, match="changed in place"):
        run(step, sg.ones(2, requires_grad=True), sg.ones(2))


def test_a_step_that_changes_a_value_saved_outside_it_makes_backward_an_error(run):
    w, x = sg.ones(2, requires_grad=True), sg.ones(2)
    y = (w * x).sum()
    run(lambda x: x.add_(1), x)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()
