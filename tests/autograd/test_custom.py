import numpy as np
import pytest

import shapegrad as sg


def scaled_product(a, b, *, scale):
    return a * b * scale


def test_the_rule_sees_the_context_and_only_inputs_that_need_it():
    seen = []

    def backward(ctx):
        seen.append((ctx.backward_output_index, ctx.forward_output.item(), dict(ctx.arguments)))
        return ctx.backward_input * ctx.forward_inputs[1 - ctx.backward_output_index] * ctx.arguments["scale"]

    b = sg.tensor(3.0, requires_grad=True)
    sg.custom_op(scaled_product, backward)(sg.tensor(2.0), b, scale=10).backward()
    assert seen == [(1, 60, {"scale": 10})]
    assert b.grad.item() == 20


@pytest.mark.parametrize(
    ("wrong", "error", "words"),
    [
        (lambda ctx: ctx.backward_input.sum(), sg.ShapeError, r"has shape \(\), but that input has shape \(2,\)"),
        (lambda ctx: ctx.backward_input.astype(sg.float64), sg.DTypeError, "has dtype float64, but"),
        (lambda ctx: None, TypeError, "is NoneType"),
    ],
)
def test_a_wrong_gradient_names_the_op_and_the_input(wrong, error, words):
    y = sg.custom_op(scaled_product, wrong)(sg.ones(2), sg.ones(2).requires_grad_(), scale=1)
    with pytest.raises(error, match=f"scaled_product: the gradient for input 1 {words}"):
        y.sum().backward()


def test_a_rule_in_tensor_ops_has_higher_orders():
    exp = sg.custom_op(lambda x: sg.tensor(np.exp(x.numpy())), lambda ctx: ctx.backward_input * ctx.forward_output)
    assert sg.grad(sg.grad(lambda x: exp(2 * x)))(0.0).item() == 4


def test_a_rule_in_numpy_refuses_a_second_order_instead_of_giving_zero():
    square = sg.custom_op(
        lambda x: x * x, lambda ctx: ctx.backward_input * sg.tensor(2 * ctx.forward_inputs[0].detach().numpy())
    )
    assert sg.grad(square)(3.0).item() == 6
    with pytest.raises(RuntimeError, match="no gradient of a gradient"):
        sg.grad(sg.grad(square))(3.0)


def test_an_identity_forward_does_not_alias_its_input():
    x = sg.ones(2).requires_grad_()
    y = sg.custom_op(lambda x: x, lambda ctx: -ctx.backward_input)(x)
    y += 1
    y.sum().backward()
    assert (x.tolist(), x.grad.tolist(), x.is_leaf) == ([1, 1], [-1, -1], True)


def test_a_tracked_keyword_and_a_positional_number_are_refused():
    op, x = sg.custom_op(scaled_product, lambda ctx: ctx.backward_input), sg.ones(1).requires_grad_()
    with pytest.raises(TypeError, match="`scale` requires a gradient"):
        op(x, x, scale=x)
    with pytest.raises(TypeError, match="input 1 is float"):
        op(x, 2.0, scale=1)
