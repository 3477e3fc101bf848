import math

import pytest

import shapegrad as sg


def test_derivatives_nest_to_any_order():
    f, x = sg.sin, sg.tensor(0.5, sg.float64)
    for order in range(1, 6):
        f = sg.grad(f)
        assert f(x).item() == pytest.approx(math.sin(0.5 + order * math.pi / 2))


def test_nested_calls_do_not_leak_into_each_other():
    one = sg.tensor(1.0)
    assert sg.grad(lambda x: x * sg.grad(lambda y: x + y)(one))(one).item() == 1
    assert sg.grad(lambda x: x * sg.grad(lambda y: x * y)(x))(sg.tensor(3.0)).item() == 6


def test_a_use_by_closure_is_not_the_argument():
    w = sg.tensor(3.0, requires_grad=True)
    assert sg.grad(lambda x: x * w)(w).item() == 3
    assert w.grad is None


def test_results_are_tracked_only_if_something_outside_needs_them():
    w = sg.tensor(3.0, requires_grad=True)
    assert not any(each.requires_grad for each in sg.value_and_grad(lambda x: x * x)(sg.tensor(2.0)))
    gradient = sg.grad(lambda x: w * x * x)(sg.tensor(2.0))
    assert {key: value.item() for key, value in sg.gradients(gradient).items()} == {w: 4}


def test_grad_works_under_no_grad_and_leaves_an_outer_graph_whole():
    w = sg.tensor(3.0, requires_grad=True)
    square = w * w
    with sg.no_grad():
        assert sg.grad(lambda x: x * square)(sg.tensor(2.0)).item() == 9
    square.backward()
    assert w.grad.item() == 6


def test_argnums_and_containers_keep_their_structure():
    def f(scale, parameters, unused):
        return scale * parameters["a"] * parameters["b"][0]

    value, (parameters, scale, unused) = sg.value_and_grad(f, (1, 0, -1))(
        2.0, {"a": sg.tensor(3.0), "b": [sg.tensor(5.0)]}, sg.ones(2)
    )
    assert (value.item(), scale.item(), parameters["a"].item(), parameters["b"][0].item()) == (30, 15, 10, 6)
    assert unused.tolist() == [0, 0]


def test_the_identity_and_a_constant_have_gradients():
    assert sg.grad(lambda x: x)(2.0).item() == 1
    assert sg.grad(sg.grad(lambda x: x))(2.0).item() == 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sg.grad(sg.exp)(sg.ones(2)), sg.ShapeError, "must return a scalar"),
        (lambda: sg.grad(sg.exp)(sg.tensor(1)), sg.DTypeError, "not int64"),
        (lambda: sg.grad(sg.exp)(sg.tensor(1j)), sg.DTypeError, "real float"),
        (lambda: sg.grad(sg.exp, 1)(sg.tensor(1.0)), TypeError, "argument 1"),
        (lambda: sg.grad(lambda x: 1.0)(sg.tensor(1.0)), TypeError, "must return a tensor"),
    ],
)
def test_bad_input_names_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
