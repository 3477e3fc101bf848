import itertools
import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F
from shapegrad.shapes.rules.matmul import ACTIVATIONS

ROWS, INNER, COLUMNS = 3, 4, 5
BATCHES = [((), ()), ((2,), ()), ((), (2,)), ((2,), (2,)), ((1,), (2,)), ((2, 1), (3,)), ((2, 3), (1, 1))]


def values_and_gradients(result, inputs):
    weights = sg.linspace(-1, 1, result.size).reshape(result.shape)
    gradients = sg.gradients(result, weights)
    return [result.numpy(), *(gradients[each].numpy() for each in inputs)]


@pytest.mark.parametrize("batches", BATCHES, ids=str)
@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_fused_matmul_equals_the_unfused_ops(batches, transpose_a, transpose_b, backend):
    a = sg.randn(*batches[0], *((INNER, ROWS) if transpose_a else (ROWS, INNER)), requires_grad=True)
    b = sg.randn(*batches[1], *((COLUMNS, INNER) if transpose_b else (INNER, COLUMNS)), requires_grad=True)
    batch = np.broadcast_shapes(*batches)
    for shape in [None, (), (COLUMNS,), (ROWS, 1), (*batch, 1, COLUMNS), (*batch, ROWS, COLUMNS)]:
        bias = None if shape is None else sg.randn(shape, requires_grad=True)
        inputs = [a, b] if bias is None else [a, b, bias]
        for activation in (None, *ACTIVATIONS):
            fused = sg.fused_matmul(
                a, b, transpose_a=transpose_a, transpose_b=transpose_b, bias=bias, activation=activation
            )
            # Spelled without matmul, so that the two share no gradient rule.
            left, right = a.mT if transpose_a else a, b.mT if transpose_b else b
            unfused = (left[..., None] * right[..., None, :, :]).sum(-2) + (0 if bias is None else bias)
            unfused = getattr(F, activation)(unfused) if activation else unfused
            found, expected = values_and_gradients(fused, inputs), values_and_gradients(unfused, inputs)
            for actual, wanted in zip(found, expected, strict=True):
                assert actual.shape == wanted.shape
                assert abs(actual - wanted).max() < 2e-5, (shape, activation)


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_activations_that_need_their_input_are_fused_only_without_gradients(activation):
    a, b = sg.randn(3, 4), sg.randn(4, 5)
    with sg.no_grad():
        fused = sg.fused_matmul(a, b, activation=activation)
    np.testing.assert_allclose(fused, getattr(F, activation)(a @ b), atol=1e-6)


def test_a_plain_product_is_not_kept_for_backward():
    w = sg.ones(2, 2, requires_grad=True)
    product = w @ w
    memory, total = weakref.ref(product._data), product.sum()
    del product
    assert memory() is None
    total.backward()
    assert w.grad.tolist() == [[4, 4], [4, 4]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_float32_meets_narrow_weights_without_a_copy_of_them(dtype):
    x, weight = sg.randn(3, 20, requires_grad=True), sg.randn(5, 20).astype(dtype).requires_grad_()
    compiled = sg.compile(lambda x: x @ weight.T)
    y = compiled(x)
    assert "astype" not in compiled.explain()
    y.sum().backward()
    wide = weight.detach().double().numpy()
    np.testing.assert_allclose(y.detach().numpy(), x.detach().numpy() @ wide.T, atol=1e-5)
    np.testing.assert_allclose(x.grad.numpy(), np.ones((3, 5)) @ wide, atol=1e-5)
    assert (y.dtype, weight.grad.dtype) == (sg.float32, weight.dtype)
    np.testing.assert_allclose(weight.grad.float().numpy(), np.ones((5, 3)) @ x.detach().numpy(), rtol=2**-8, atol=1e-6)
