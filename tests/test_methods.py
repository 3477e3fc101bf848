"""Tensor's methods: that they do what PyTorch's do."""

import re

import numpy as np
import pytest

import shapegrad as sg
from shapegrad._methods import TensorMethods
from tests.ops.expressions import EXPRESSIONS, FLOATS, INDICES
from tests.ops.records import all_records

RANDOM_FILLS = {"uniform_", "normal_", "bernoulli_", "exponential_"}
"""No other library draws the same values. tests/ops/test_random.py holds these to their distributions."""


METHODS = {name: member for name, member in vars(TensorMethods).items() if callable(member)}


@pytest.mark.torch
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_method_gives_pytorchs_values_and_gradients(expression):
    torch = pytest.importorskip("torch")

    def run(library):
        leaves = {name: library.tensor(array, requires_grad=True) for name, array in FLOATS.items()}
        result = eval(expression, {**leaves, "lib": library, "i": library.tensor(INDICES["i"])})
        if result.requires_grad and "//" not in expression:  # PyTorch has no gradient for it.
            (result.flatten() * library.linspace(1, 2, result.numel())).sum().backward()
        gradients = [0 * leaf if leaf.grad is None else leaf.grad for leaf in leaves.values()]
        return [each.detach().numpy() for each in (result, *gradients)]

    for ours, theirs in zip(run(sg), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def test_every_method_with_a_tensor_result_has_a_record_or_an_expression():
    recorded = {record.op for record in all_records()} | {getattr(sg, record.name, None) for record in all_records()}
    called = {name for expression in EXPRESSIONS for name in re.findall(r"\.(\w+)", expression)}
    tested = recorded | {METHODS.get(name) for name in called}
    methods = {name: method for name, method in METHODS.items() if not name.startswith("_")}
    giving_tensors = [name for name, method in methods.items() if method.__annotations__["return"] is sg.Tensor]
    assert {name for name in giving_tensors if methods[name] not in tested} == RANDOM_FILLS | {"to_device"}


def test_in_place_methods_return_their_tensor_and_write_through_views():
    x = sg.zeros(2, 2)
    row = x[0]
    assert row.add_(2).pow_(2).clamp_(max=3) is row
    assert x.tolist() == [[3, 3], [0, 0]]


def test_to_device_takes_only_the_cpu():
    x = sg.ones(2)
    assert x.to_device(x.device) is x
    with pytest.raises(ValueError, match="only device"):
        x.to_device("cuda")


def test_an_in_place_method_refuses_to_drop_a_fraction():
    with pytest.raises(sg.DTypeError, match="float32 cannot be stored in int64"):
        sg.arange(3).sqrt_()


def test_equality_with_other_objects_is_left_to_python():
    x = sg.ones(2)
    assert (x == None) is False  # noqa: E711
    assert (x != "ones") is True
    assert 1 in x
    assert [each.tolist() for each in divmod(sg.tensor([7, -7]), 2)] == [[3, -4], [1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.to("cuda"), "only device is 'cpu'"),
        (lambda x: x.T, r"\.mT"),
        (lambda x: x.max(x), r"sg\.maximum"),
        (lambda x: x.sum_to_size(3), "differ"),
        (lambda x: iter(x.sum()), "0-d"),
    ],
)
def test_a_habit_from_elsewhere_gets_a_clear_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sg.ones(2, 2, 2))
