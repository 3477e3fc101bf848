import copy

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error::shapegrad.VmapWarning")


class Reader(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embed, self.recurrent, self.head = nn.Embedding(7, 4, padding_idx=0), recurrent(4, 4), nn.Linear(4, 7)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.block(self.recurrent(self.embed(ids).transpose(0, 1))[0])[-1])


def convolutional():
    first = [nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.ConvTranspose2d(4, 2, 2, 2, groups=2), nn.BatchNorm2d(2, track_running_stats=False), nn.AvgPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(8, 7))


MODELS = {
    "convolutional": (convolutional, lambda: sg.randn(3, 2, 2, 4, 4, dtype="float64")),
    "lstm": (lambda: Reader(nn.LSTM), lambda: sg.randint(7, (3, 2, 5))),
    "gru": (lambda: Reader(nn.GRU), lambda: sg.randint(7, (3, 2, 5))),
}


def weights_of(model):
    return {name: each.detach() for name, each in model.named_parameters()}


@pytest.mark.parametrize("in_axes", [(None, 0, 0), (0, None, None), (0, 0, 0)])
@pytest.mark.parametrize(("build", "draw"), MODELS.values(), ids=MODELS)
def test_each_sample_or_member_of_an_ensemble_gets_the_gradients_of_its_own_backward(build, draw, in_axes):
    models, x, y = [build().double() for _ in range(3)], draw(), sg.randint(7, (3, 2))
    stacked = {name: sg.stack([weights_of(each)[name] for each in models]) for name in weights_of(models[0])}

    def loss(weights, x, y):
        return F.cross_entropy(nn.functional_call(models[0], weights, x), y)

    given = [
        (whole, one)[axis is None]
        for whole, one, axis in zip((stacked, x, y), (weights_of(models[0]), x[0], y[0]), in_axes, strict=True)
    ]
    found = sg.vmap(sg.grad(loss), in_axes)(*given)
    for index in range(3):
        model, inputs, labels = (
            each[0 if axis is None else index] for each, axis in zip((models, x, y), in_axes, strict=True)
        )
        expected = sg.gradients(F.cross_entropy(model(inputs), labels))
        for name, parameter in model.named_parameters():
            np.testing.assert_allclose(found[name][index], expected[parameter], 1e-7, 1e-9, err_msg=name)


def test_mapped_buffers_are_updated_for_each_member():
    norm, x = nn.BatchNorm1d(3), sg.randn(2, 5, 3)
    buffers = {name: sg.stack([each, each]) for name, each in norm.named_buffers()}
    sg.vmap(lambda buffers, x: nn.functional_call(norm, buffers, x))(buffers, x)
    np.testing.assert_allclose(buffers["running_mean"], 0.1 * x.mean(1), atol=1e-6)
    assert norm.running_mean.tolist() == [0, 0, 0]


class Penalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.listed, self.named = nn.ParameterList([sg.ones(2)]), nn.ParameterDict({"scale": sg.ones(2)})

    def forward(self, x, *, power):
        y = sg.checkpoint(lambda: (x * self.listed[0] * self.named["scale"]).sum())
        return y + sum((each**power).sum() for each in self.parameters())


def test_containers_parameters_and_checkpoints_see_the_given_tensors():
    model, w = Penalised(), sg.tensor([2.0, 3.0], requires_grad=True)
    before = list(model.parameters())
    nn.functional_call(model, ({"listed.0": w}, {"named.scale": w * 2}), (sg.ones(2),), {"power": 2}).backward()
    assert w.grad.tolist() == [14 * 2, 14 * 3]
    assert all(a is b and a.grad is None for a, b in zip(before, model.parameters(), strict=True))


def test_a_buffer_that_the_module_assigns_goes_to_the_dict():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", sg.zeros(()))

        def forward(self, x):
            self.total = self.total + x
            return x

    module, state = Total(), {"total": sg.ones(())}
    call = sg.compile(nn.functional_call)
    for _ in range(4):
        call(module, state, sg.tensor(2.0))
    assert (state["total"].item(), module.total.item()) == (9, 0)


def test_the_module_is_as_it_was_after_an_error():
    layer = nn.Linear(2, 2)
    kept = copy.copy(vars(layer))
    with pytest.raises(sg.ShapeError):
        nn.functional_call(layer, {"weight": sg.ones(2, 2)}, sg.ones(3))
    assert all(vars(layer)[name] is value for name, value in kept.items())


@pytest.mark.parametrize(
    ("given", "kind", "match"),
    [
        ({"head.wieght": sg.ones(7, 4)}, KeyError, "no parameter or buffer 'head.wieght'"),
        ({"head.bias": sg.ones(2, 7)}, sg.ShapeError, r"has shape \(7,\), not \(2, 7\).*vmap"),
        ({"head.bias": np.ones(7)}, TypeError, "must be a tensor"),
        ({"head.weight": sg.ones(7, 4), "embed.weight": sg.ones(7, 4)}, ValueError, "are tied"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(given, kind, match):
    with pytest.raises(kind, match=match):
        nn.functional_call(Reader(nn.GRU), given, sg.randint(7, (2, 5)))
