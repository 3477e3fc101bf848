import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same, lowered


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(9, 9, 1)
        self.winograd = nn.Conv2d(9, 19, 3, padding=1)
        self.direct = nn.Conv2d(9, 19, 5, bias=False)
        self.depthwise = nn.Conv2d(9, 9, 3, groups=9)
        self.up = nn.ConvTranspose2d(9, 5, 4, 2, 1)
        self.batch = nn.BatchNorm2d(9)
        self.frozen = nn.BatchNorm2d(9).eval()
        self.group = nn.GroupNorm(3, 9)


def pool(x):
    return F.max_pool2d(x, 2)


def read_twice(m, x):
    y = m.winograd(x)
    return pool(F.relu(y)).sum() + y.sin().sum()


def activation_read_twice(m, x):
    y = F.relu(m.winograd(x))
    return pool(y).sum() + y.sin().sum()


def changed_in_place(m, x):
    y = m.winograd(x)
    y[:, :3] = -1
    return pool(F.relu(y))


POOLED = {"conv_max_pool", "pooled_conv_weight_gradient"}
# Each with the steps that it must have, and those that it must not.
FORMS = {
    "relu, pool": (lambda m, x: pool(F.relu(m.winograd(x))), {*POOLED, "pooled_conv_transpose"}, {"relu", "max_pool"}),
    "pool, relu": (lambda m, x: F.relu(pool(m.winograd(x))), POOLED, {"max_pool"}),
    "relu6, pool": (lambda m, x: pool(F.relu6(m.winograd(x * 9))), POOLED, {"relu6", "relu6_gradient"}),
    "direct": (lambda m, x: pool(F.relu(m.direct(x))), {"conv_max_pool"}, {"relu", "relu_gradient"}),
    "direct at the input": (lambda m, x: pool(F.relu(m.direct(x.detach()))), POOLED, {"max_pool_gradient"}),
    "depthwise": (lambda m, x: pool(F.relu(m.depthwise(x))), {"max_pool"}, {"relu"}),
    "overlapping windows": (lambda m, x: F.max_pool2d(F.relu(m.winograd(x)), 3, 2, 1), {"max_pool"}, {"relu"}),
    "rounded up": (lambda m, x: F.max_pool2d(F.relu(m.winograd(x)), 2, ceil_mode=True), {"max_pool"}, POOLED),
    "conv, relu": (lambda m, x: F.relu(m.direct(x)), set(), {"relu"}),
    "two activations": (lambda m, x: pool(F.relu6(F.relu(m.winograd(x * 9)))), set(), set()),
    "transposed": (lambda m, x: F.relu(m.up(x)), set(), set()),
    "batch norm": (lambda m, x: F.relu(m.batch(x)), set(), {"relu", "relu_gradient"}),
    "batch norm, pool": (lambda m, x: pool(F.relu(m.batch(x))), set(), {"relu", "relu_gradient"}),
    "frozen norm": (lambda m, x: F.relu6(m.frozen(x * 9)), set(), {"relu6"}),
    "group norm": (lambda m, x: F.relu6(m.group(x) * 1), set(), set()),
    "group norm, relu": (lambda m, x: F.relu(m.group(x)), set(), {"relu", "relu_gradient"}),
    "residual": (lambda m, x: F.relu(m.batch(x) + x), set(), set()),
    "a slice": (lambda m, x: pool(F.relu(m.winograd(x))[:, 1:, 1:]), set(), POOLED),
    "read twice": (read_twice, set(), {"conv_max_pool"}),
    "activation read twice": (activation_read_twice, set(), {"conv_max_pool"}),
    "changed in place": (changed_in_place, set(), {"conv_max_pool"}),
}


def step_names(compiled):
    calls = lowered(compiled).schedule.calls
    return {each.name for call in calls for each in call.members or (call,)}


@pytest.mark.parametrize("form", FORMS)
def test_fused_training_has_eagers_bits(form):
    function, present, absent = FORMS[form]
    compiled = []

    def scenario(compile):
        model = Layers()
        optimizer = optim.SGD(model.parameters(), lr=1e-4)

        def step(x):
            optimizer.zero_grad()
            y = function(model, model.stem(x))
            y.sin().sum().backward()
            optimizer.step()
            return y.detach()

        compiled.append(compile(step))
        for _ in range(3):
            yield compiled[-1](sg.randn(3, 9, 11, 14))
        yield model.state_dict()

    assert_same(scenario)
    names = step_names(compiled[-1])
    assert present <= names
    assert not absent & names


def test_a_returned_image_is_still_stored():
    def scenario(compile):
        model = Layers()

        @compile
        @sg.no_grad()
        def stages(x):
            y = model.winograd(x)
            z = F.relu(y)
            return y, z, pool(z)

        for _ in range(3):
            yield stages(sg.randn(3, 9, 11, 14))

    assert_same(scenario, captures=1)


def test_a_gradient_penalty_has_eagers_bits():
    def scenario(compile):
        model = Layers()
        slope = sg.grad(lambda x: pool(F.relu(model.winograd(F.relu(model.group(x))))).sin().sum())
        penalty = compile(sg.grad(lambda x: (slope(x) ** 2).sum()))
        for _ in range(3):
            yield penalty(sg.randn(3, 9, 7, 8))

    assert_same(scenario)
