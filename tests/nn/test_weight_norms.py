"""Weight norm, spectral norm and parametrizations."""

import copy
import operator
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.graph.python.control import unobserved
from shapegrad.nn.utils import parametrizations, parametrize

FORMS = ["weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm"]
LAYERS = {
    "Linear": ((4, 3), (5, 4), {}),
    "Conv1d": ((4, 6, 3), (2, 4, 7), {"axis": 2}),
    "Conv2d": ((4, 6, 3), (2, 4, 5, 5), {"axis": None}),
    "ConvTranspose1d": ((4, 6, 3), (2, 4, 7), {}),
    "GRUCell": ((4, 3), (2, 4), {"name": "weight_ih", "axis": -1}),
    "PReLU": ((4,), (2, 4), {}),
}
each_form = pytest.mark.parametrize("form", FORMS)


def apply(library, form, layer, **options):
    return operator.attrgetter(form)(library.utils)(layer, **options)


def remove(library, form, layer, name="weight"):
    if "." in form:
        return library.utils.parametrize.remove_parametrizations(layer, name)
    return apply(library, f"remove_{form}", layer, name=name)


def assert_same_state(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[name], value, rtol=1e-4, atol=1e-5, strict=True, err_msg=name)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::FutureWarning")
@each_form
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_loads_pytorchs_state_and_trains_as_it_does(form, kind):
    torch = pytest.importorskip("torch")
    sizes, shape, options = LAYERS[kind]
    spelled = {key.replace("axis", "dim"): value for key, value in options.items()}
    if "spectral" in form and options.get("axis") == -1:
        spelled["dim"] = 1
    torch.manual_seed(0)
    ours = apply(nn, form, getattr(nn, kind)(*sizes), **options)
    theirs = apply(torch.nn, form, getattr(torch.nn, kind)(*sizes), **spelled)
    ours.load_state_dict(theirs.state_dict())
    x = sg.randn(shape)
    for layer, library, data in ((ours, optim, x), (theirs, torch.optim, torch.tensor(x.numpy()))):
        optimizer = library.SGD(layer.parameters(), lr=0.1)
        for is_training in (True, True, False):
            optimizer.zero_grad()
            (layer.train(is_training)(data).sin().mean() + layer(2 * data).cos().mean()).backward()
            optimizer.step()
    assert_same_state(ours, theirs)
    name = options.get("name", "weight")
    assert_same_state(remove(nn, form, ours, name), remove(torch.nn, form, theirs, name))
    assert type(ours) is getattr(nn, kind)


@each_form
def test_a_compiled_step_trains_as_an_eager_one(form):
    eager = apply(nn, form, nn.Linear(4, 3))
    compiled, x = copy.deepcopy(eager), sg.randn(5, 4)
    for layer, wrap in ((eager, lambda step: step), (compiled, sg.compile)):
        optimizer, in_python = optim.SGD(layer.parameters(), lr=0.1), []

        @wrap
        def step(x, layer=layer, optimizer=optimizer, in_python=in_python):
            unobserved(in_python.append, None)
            optimizer.zero_grad()
            layer(x).sin().sum().backward()
            optimizer.step()

        for _ in range(5):
            step(x)
    assert len(in_python) <= 2
    assert_same_state(compiled, eager)


@each_form
def test_a_copy_is_independent(form):
    layer, x = apply(nn, form, nn.Linear(4, 3)).eval(), sg.randn(5, 4)
    expected = layer(x)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert sg.allclose(other(x), expected)
        assert sg.allclose(remove(nn, form, other)(x), expected)
        other.weight.data.zero_()
        assert sg.allclose(layer(x), expected)


@each_form
def test_a_frozen_weight_stays_frozen(form):
    layer = apply(nn, form, nn.Linear(4, 3).requires_grad_(False))
    assert not any(each.requires_grad for each in [*layer.parameters(), *remove(nn, form, layer).parameters()])


def test_the_parametrized_weight_norm_loads_the_keys_of_the_other_form():
    old = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 3)))
    new, x = nn.Sequential(parametrizations.weight_norm(nn.Linear(4, 3))), sg.randn(5, 4)
    new.load_state_dict(old.state_dict())
    assert sg.allclose(new(x), old(x))


def test_spectral_norm_brings_the_largest_singular_value_to_one():
    layer = nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=100)
    nn.init.constant_(layer.weight, 3.0)
    layer(sg.ones(4))
    np.testing.assert_allclose(layer.weight.detach(), np.full((3, 4), 12**-0.5), rtol=1e-5)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_parametrizations_chain_and_are_assigned_through_their_inverses():
    layer = nn.Linear(2, 2)
    weight, before = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight
    assert sg.allclose(layer.weight, before)
    parametrize.register_parametrization(layer, "weight", Doubled())
    parametrize.register_parametrization(layer, "bias", nn.Tanh())
    layer.weight = sg.ones(2, 2)
    assert weight.tolist() == [[0.25, 0.25]] * 2
    with pytest.raises(RuntimeError, match="Tanh has no right_inverse"):
        layer.bias = sg.ones(2)
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is weight
    assert [parametrize.is_parametrized(layer, name) for name in ("weight", "bias", None)] == [False, True, True]


def test_a_cached_block_computes_a_tensor_once():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", doubled := Doubled(), unsafe=True)
    with parametrize.cached():
        layer(layer(sg.ones(2)))
    layer(sg.ones(2))
    assert doubled.calls == 2


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda layer: nn.utils.remove_weight_norm(layer), ValueError, "no such norm"),
        (lambda layer: nn.utils.weight_norm(layer, axis=2), IndexError, "axis 2 is out of range"),
        (lambda layer: nn.utils.weight_norm(layer, dim=0), TypeError, "write `axis=`"),
        (lambda layer: nn.utils.weight_norm(layer, "bias"), TypeError, "no parameter"),
        (lambda layer: nn.utils.spectral_norm(layer, n_power_iterations=0), ValueError, "at least 1"),
        (lambda layer: parametrizations.spectral_norm(layer, "bias"), ValueError, "no parameter or buffer"),
        (lambda layer: parametrize.register_parametrization(layer, "weight", nn.Flatten(0)), ValueError, r"\(12,\)"),
        (lambda layer: parametrize.remove_parametrizations(layer, "weight"), ValueError, "not parametrized"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_layer_as_it_was(call, kind, message):
    layer = nn.Linear(4, 3, bias=False)
    with pytest.raises(kind, match=message):
        call(layer)
    assert (type(layer), list(layer.state_dict())) == (nn.Linear, ["weight"])
