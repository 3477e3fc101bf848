import copy
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
        self.head = nn.Linear(3, 3, bias=False)
        self.head.weight = self.body[0].weight
        self.register_buffer("count", sg.zeros((), dtype=sg.int64))
        self.scratch = nn.Buffer(sg.ones(3), persistent=False)

    def forward(self, x):
        return self.head(self.body(x)) * self.scratch


def values(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def test_parts_are_found_by_dotted_name():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["body.0.weight", "body.0.bias"]
    assert [name for name, _ in model.named_buffers()] == ["count", "scratch"]
    assert [name for name, _ in model.named_modules()] == ["", "body", "body.0", "body.1", "head"]
    assert list(model.state_dict()) == ["count", "body.0.weight", "body.0.bias", "head.weight"]
    assert model.get_parameter("head.weight") is model.get_submodule("body.0").weight


def test_a_tied_weight_collects_both_gradients():
    model = Tied()
    nn.init.eye_(model.head.weight)
    nn.init.zeros_(model.body[0].bias)
    model(sg.ones(3)).sum().backward()
    np.testing.assert_array_equal(model.head.weight.grad, np.full((3, 3), 2))


def test_a_name_is_a_buffer_or_a_parameter_as_last_assigned():
    model = Tied()
    model.count = model.count + 1
    model.scratch = nn.Parameter(sg.ones(3))
    assert ([name for name, _ in model.named_buffers()], values(model)["count"]) == (["count"], 1)
    assert model.get_parameter("scratch") is model.scratch
    del model.count
    model.count = sg.zeros(1)
    assert "count" not in model.state_dict()
    with pytest.raises(TypeError, match="would not be trained"):
        model.scratch = sg.ones(3)


def test_modes_freezing_and_conversion_reach_every_part():
    model = Tied().eval()
    assert not any(module.training for module in model.modules())
    model.double()(sg.ones(3, dtype=sg.float64)).sum().backward()
    assert (model.head.weight.grad.dtype, model.scratch.dtype, model.count.dtype) == (sg.float64, sg.float64, sg.int64)
    model.zero_grad()
    assert not any(each.requires_grad or each.grad is not None for each in model.requires_grad_(False).parameters())
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    assert visited == ["Linear", "ReLU", "Sequential", "Linear", "Tied"]


def test_hooks_see_and_replace_until_they_are_removed():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    with layer.register_forward_hook(lambda module, args, output: output * 10):
        assert layer(sg.tensor(1)).item() == 20
    assert layer(sg.tensor(1)).item() == 2


def test_repr_shows_the_tree():
    model = nn.Sequential({"blocks": nn.ModuleList([nn.Linear(2, 2) for _ in range(3)]), "last": nn.GELU()})
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (blocks): ModuleList(",
        "    (0-2): 3 x Linear(in_features=2, out_features=2, bias=True)",
        "  )",
        "  (last): GELU(approximate='none')",
        ")",
    ]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_its_ties_and_shares_nothing(duplicate):
    model = Tied()
    model.body[0].bias.requires_grad_(False)
    twin, before = duplicate(model), values(model)
    assert values(twin) == before and twin.head.weight is twin.body[0].weight
    assert [parameter.requires_grad for parameter in twin.parameters()] == [True, False]
    nn.init.zeros_(twin.head.weight)
    twin(sg.ones(3)).sum().backward()
    assert values(model) == before and model.head.weight.grad is None


def test_loading_copies_in_place_and_needs_one_name_of_a_tied_weight():
    source, model = Tied(), Tied()
    weight, state = model.head.weight, source.state_dict()
    del state["body.0.weight"]
    assert model.load_state_dict({**state, "count": np.float32(3)}) == ([], [])
    assert values(model) == {**values(source), "count": 3} and model.head.weight is weight


def test_loading_its_own_tensors_under_each_others_names_swaps_them():
    model = nn.ParameterList([sg.zeros(1), sg.ones(1)])
    model.load_state_dict({"0": model[1], "1": model[0]})
    assert values(model) == {"0": [1], "1": [0]}


def test_a_refusal_lists_every_misfit_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    before = values(model)
    state = {"0.weight": sg.ones(2, 3), "0.bias": sg.ones(3), "1.bias": sg.tensor([1j]), "other": sg.ones(1)}
    with pytest.raises(sg.CheckpointError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines() == [
        "the state does not fit Sequential, so nothing was loaded:",
        "  0.weight: shape (2, 3), but the module has (3, 2) (is it transposed?)",
        "  1.bias: dtype complex64 cannot be loaded into float32",
        "  1.weight: missing",
        "  other: unexpected",
    ]
    assert values(model) == before


def test_loading_without_strict_returns_what_it_passed_over():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [2.0], "other": 1}, strict=False) == (["weight"], ["other"])
    assert layer.bias.item() == 2


def test_keys_of_a_model_around_or_inside_this_one_get_a_hint():
    inner = nn.Linear(1, 1)
    outer = nn.ModuleDict({"module": inner})
    with pytest.raises(sg.CheckpointError, match=r"take 'module\.' off the keys"):
        inner.load_state_dict(outer.state_dict())
    with pytest.raises(sg.CheckpointError, match=r"put 'module\.' before the keys"):
        outer.load_state_dict(inner.state_dict())


def test_a_file_may_be_older_than_batch_norms_counter():
    state = nn.BatchNorm1d(2).state_dict()
    del state["num_batches_tracked"]
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


def negated(module, args, output):
    return -output


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copied_handle_removes_the_copys_hook(duplicate):
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(negated)
    twin = duplicate(layer)
    twin.handle.remove()
    assert (layer(sg.tensor(1)).item(), twin(sg.tensor(1)).item()) == (-1, 1)


def test_tied_weights_cannot_take_two_values():
    model = Tied()
    with pytest.raises(sg.CheckpointError, match=r"head\.weight: tied to body\.0\.weight"):
        model.load_state_dict({**model.state_dict(), "head.weight": sg.ones(3, 3)})


def test_a_module_that_contains_its_parent_is_named():
    model = Tied()
    model.head.owner = model
    with pytest.raises(ValueError, match=r"head\.owner is a module that contains it"):
        list(model.parameters())


def test_scikit_learn_and_matplotlib_take_a_modules_output():
    metrics, figure = pytest.importorskip("sklearn.metrics"), pytest.importorskip("matplotlib.figure")
    layer = nn.Linear(2, 2)
    layer.load_state_dict({"weight": np.eye(2), "bias": np.zeros(2)})
    scores, labels = layer(sg.tensor([[1.0, 0.0], [0.0, 2.0], [3.0, 1.0]])), sg.tensor([0, 1, 1])
    assert metrics.accuracy_score(labels, scores.argmax(axis=1)) == pytest.approx(2 / 3)
    assert metrics.roc_auc_score(labels, scores[:, 1]) == 1
    assert metrics.confusion_matrix(labels, scores.argmax(axis=1)).tolist() == [[1, 0], [1, 1]]
    axes = figure.Figure().subplots()
    assert axes.plot(scores[:, 0])[0].get_xydata().tolist() == [[0, 1], [1, 0], [2, 3]]
    assert axes.plot([row.sum() for row in scores])[0].get_xydata()[:, 1].tolist() == [1, 2, 4]
    assert axes.imshow(layer.weight).get_array().tolist() == [[1, 0], [0, 1]]
    assert axes.scatter(scores[:, 0], scores[:, 1], c=labels).get_offsets().tolist() == scores.tolist()
    assert axes.hist(scores[:, 0], bins=2)[0].tolist() == [2, 1]


def test_a_module_without_a_constructor_refuses_arguments():
    with pytest.raises(TypeError, match="ReLU6Twice passes arguments"):
        type("ReLU6Twice", (nn.Module,), {})(3)
