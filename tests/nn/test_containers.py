import importlib

import pytest

import shapegrad as sg
from shapegrad import nn


def names(module):
    return [name for name, _ in module.named_children()]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_a_list_of_modules_behaves_like_a_list(make):
    a, b, c, d = (nn.Linear(1, 1) for _ in range(4))
    layers = make([a, b]).append(c).insert(0, d)
    assert (list(layers), list(layers[1:3]), layers[-1], len(layers)) == ([d, a, b, c], [a, b], c, 4)
    layers[0] = layers.pop(1)
    del layers[1]
    layers += [b]
    assert list(reversed(layers)) == [b, c, a] and names(layers) == ["0", "1", "2"]
    assert len(list(layers.parameters())) == 6


@pytest.mark.parametrize("make", [nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_a_layer_is_replaced_by_its_dotted_name(make):
    a, b, c, d = (nn.Linear(1, 1) for _ in range(4))
    layers = make([a, b])
    setattr(layers, "1", c)
    layers.add_module("2", d)
    assert list(layers) == [a, c, d] and getattr(layers, "1") is c and names(layers) == ["0", "1", "2"]


def test_sequential_applies_its_layers_in_order_and_keeps_their_names():
    model = nn.Sequential({"flat": nn.Flatten(), "act": nn.ReLU()})
    model.add_module("split", nn.Unflatten(1, (-1, 1)))
    assert model(sg.tensor([[[-1.0, 2.0]]])).tolist() == [[[0], [2]]]
    assert model.act is model[1] and names(model[1:]) == ["act", "split"]
    model.act = nn.Identity()
    assert model(sg.tensor([[[-1.0, 2.0]]])).tolist() == [[[-1], [2]]]


def test_sequential_hands_on_more_than_tensors():
    outputs, (hidden, _) = nn.Sequential(nn.Embedding(5, 3), nn.LSTM(3, 4))(sg.tensor([[1], [2]]))
    assert (outputs.shape, hidden.shape) == ((2, 1, 4), (1, 1, 4))


def test_a_dict_of_modules_is_read_by_key_or_by_attribute():
    parts = nn.ModuleDict({"a": nn.Linear(1, 1)})
    parts["b"], parts.c = nn.ReLU(), nn.Linear(1, 1, bias=False)
    assert list(parts) == ["a", "b", "c"] and parts.a is parts["a"] and "b" in parts
    del parts["a"]
    assert list(parts.state_dict()) == ["c.weight"]


def test_tensors_in_parameter_containers_become_parameters():
    model = nn.ModuleList([nn.ParameterList([sg.ones(1)]), nn.ParameterDict({"w": sg.ones(2)})])
    assert [(name, each.requires_grad) for name, each in model.named_parameters()] == [("0.0", True), ("1.w", True)]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, r"unpack it with \*"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, r"did you mean ReLU\(\)"),
        (lambda: nn.ModuleDict({"a.b": nn.ReLU()}), ValueError, "without dots"),
        (lambda: nn.ModuleList()(sg.ones(1)), NotImplementedError, "defines no forward"),
        (lambda: nn.Parameter([1.0]), TypeError, "wrap it in sg.tensor"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize("package", ["shapegrad.nn", "shapegrad.nn.functional"])
def test_the_public_names_include_every_familys(package):
    module = importlib.import_module(package)
    imported = {name for name, value in vars(module).items() if callable(value)}
    assert imported <= set(module.__all__)
