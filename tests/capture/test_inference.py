"""A convolution takes over the work that follows it, and packed weights are kept for as long as they hold."""

import gc
import warnings

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.capture.native import packing
from shapegrad.nn import functional as F
from tests.backends.conftest import threads  # noqa: F401
from tests.capture.twins import assert_same, lowered

CONVOLUTIONS = {
    "pointwise": (lambda: nn.Conv2d(9, 37, 1, bias=False), 13),
    "deep": (lambda: nn.Conv2d(70, 19, 3, 2, 1), 9),
    "grouped": (lambda: nn.Conv2d(12, 60, 3, groups=3), 9),
    "depthwise": (lambda: nn.Conv2d(19, 19, 3, padding=1, groups=19), 11),
    "winograd": (lambda: nn.Conv2d(9, 35, 3, padding=1), 11),
    "winograd on few pixels": (lambda: nn.Conv2d(130, 128, 3, padding=1), 5),
    "scatter": (lambda: nn.Conv2d(32, 2, 5, padding=2), 9),
}


def frozen_norm(channels):
    norm = nn.BatchNorm2d(channels).eval()
    with sg.no_grad():
        for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            each += sg.rand(channels)
    return norm


def added_in_place(y, other):
    y += other
    y *= 2
    return F.relu(y)


ENDINGS = (
    lambda y, other: F.relu6(y * 1),
    lambda y, other: F.relu(other + y),
    added_in_place,
    lambda y, other: other + F.silu(F.relu(y)),
    lambda y, other: F.hardswish(y + other[:, :, :1, :1]),
    lambda y, other: (y + other[:1, :, :, :1], y > 0, y),
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_and_all_that_follows_it_are_one_step_with_the_same_bits(name, dtype, threads):  # noqa: F811
    threads(3)
    make, size = CONVOLUTIONS[name]
    conv = make().to(dtype)
    norm, x = frozen_norm(conv.out_channels).to(dtype), sg.randn(2, conv.in_channels, size, size + 1, dtype=dtype)
    with sg.no_grad():
        other = conv(x).sin()
        for ending in ENDINGS:
            block = sg.compile(lambda x, ending=ending: ending(norm(conv(x)), other))
            expected, found = block(x), block(x)
            np.testing.assert_equal(np.asarray(found), np.asarray(expected))
            assert len(lowered(block).schedule.calls) == 1
            assert "batch_norm" in block.explain()
            assert "Python" not in block.explain()


def test_a_narrow_float_is_still_rounded_between_a_convolution_and_its_norm():
    block = sg.compile(nn.Sequential(nn.Conv2d(8, 16, 3), frozen_norm(16), nn.SiLU()).to("float16"))
    x = sg.randn(1, 8, 9, 9).astype("float16")
    with sg.no_grad():
        np.testing.assert_equal(block(x).numpy(), block(x).numpy())


@pytest.mark.parametrize("name", ["deep", "winograd"])
def test_a_norm_goes_between_a_convolution_and_its_pooling(name):
    make, size = CONVOLUTIONS[name]
    conv = make()
    norm, x = frozen_norm(conv.out_channels), sg.randn(2, conv.in_channels, size, size)
    block = sg.compile(lambda x: F.max_pool2d(F.relu(norm(conv(x))), 2))
    with sg.no_grad():
        np.testing.assert_equal(block(x).numpy(), block(x).numpy())
    assert [call.name for call in lowered(block).schedule.calls] == ["conv_max_pool"]


def test_a_convolution_does_not_wait_for_its_norm_past_a_write():
    def scenario(compile):
        conv, norm = nn.Conv2d(3, 4, 1), frozen_norm(4)

        @compile
        def block(x):
            y = conv(x)
            x += 1
            conv.weight[0] *= 2
            return norm(y)

        with sg.no_grad():
            for _ in range(3):
                yield block(sg.randn(1, 3, 2, 2))

    assert_same(scenario, captures=1)


def test_views_see_a_write_over_the_whole_of_a_temporary():
    def scenario(compile):
        @compile
        def function(x):
            y = x * 2
            row, before = y[0], y + 0
            transposed = y.T
            transposed += x.T
            row *= 3
            kept = y.sin()
            y[...] = x[0]
            return row, before, kept, y

        for _ in range(2):
            yield function(sg.randn(3, 4))

    assert_same(scenario, captures=1)


@pytest.mark.parametrize("stored", ["as a layer does", "transposed"])
@pytest.mark.parametrize(("inputs", "outputs"), [(1100, 101), (90, 333)])
def test_packed_weights_give_a_product_the_same_bits(inputs, outputs, stored, threads):  # noqa: F811
    threads(3)
    weight, bias = (
        sg.randn(inputs, outputs) if stored == "transposed" else sg.randn(outputs, inputs).T,
        sg.randn(outputs),
    )

    def layer(x):
        return F.gelu(x @ weight + bias)

    compiled = sg.compile(layer)
    for rows in (19, 50, 50, 2, 32, 301):
        x = sg.randn(rows, inputs)
        np.testing.assert_equal(compiled(x).numpy(), layer(x).numpy())
    assert lowered(compiled).program.packed_bytes >= 4 * weight.size


def network():
    layers = nn.Conv2d(8, 16, 3, padding=1), frozen_norm(16), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16)
    return nn.Sequential(*layers, nn.Conv2d(16, 8, 1)).eval()


def train(model, compile):
    optimizer = optim.SGD(model.parameters(), 0.1)

    @compile
    def step():
        optimizer.zero_grad()
        model(sg.ones(1, 8, 8, 8)).mean().backward()
        optimizer.step()

    return step


def update_statistics(model):
    model.train()(sg.randn(2, 8, 8, 8))
    model.eval()


def through(array):
    return lambda: np.add(array, 0.5, out=array)


def on_foreign_memory(model, _):
    array = model[0].weight.detach().numpy().copy()
    model[0].weight.data = sg.from_numpy(array)
    return through(array)


CHANGES = {
    "data": lambda m, _: lambda: m[0].weight.data.__imul__(2),
    "a view": lambda m, _: lambda: m[3].weight.detach()[1].__iadd__(1),
    "an optimiser": lambda m, _: train(m, lambda step: step),
    "a compiled step": train,
    "load_state_dict": lambda m, _: lambda: m.load_state_dict(network().state_dict()),
    "other data": lambda m, _: lambda: setattr(m[4].weight, "data", sg.randn(8, 16, 1, 1)),
    "running statistics": lambda m, _: lambda: update_statistics(m),
    "a passing array": lambda m, _: lambda: through(m[0].weight.detach().numpy())(),
    "a lasting array": lambda m, _: through(m[1].running_var.numpy()),
    "from_numpy": on_foreign_memory,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_weight_is_noticed(name):
    def scenario(compile):
        model, x = network(), sg.randn(1, 8, 8, 8)
        change, predict = CHANGES[name](model, compile), compile(model)
        for calls in (2, 1, 8, 14, 1):
            for _ in range(calls):
                with sg.no_grad():
                    y = predict(x)
                yield y
            change()

    assert_same(scenario)


def test_a_write_to_an_argument_that_is_a_weight_is_noticed():
    def scenario(compile):
        model, x = network(), sg.randn(1, 8, 8, 8)

        @compile
        def function(target):
            target += 1
            return model(x)

        with sg.no_grad():
            for target in [*sg.zeros(4, 16), *[model[1].bias.detach()] * 2]:
                yield function(target)

    assert_same(scenario)


def held_bytes():
    gc.collect()
    return sum(array.nbytes for pack in packing._SHARED.values() for array in pack._held)


def test_packs_are_shared_between_sizes_and_last_while_the_function_and_the_weights_do():
    before, model = held_bytes(), network()
    predict = sg.compile(model)
    with sg.no_grad():
        for size in (8, 8, 9, 10, 12):
            predict(sg.ones(1, 8, size, size))
        packed = lowered(predict).program.packed_bytes
        assert held_bytes() - before == packed > 16 * 8 * 16 * 4
        model.load_state_dict(network().state_dict())
        predict(sg.ones(1, 8, 12, 12))
        assert not lowered(predict).program._packed()
        for _ in range(8):
            predict(sg.ones(1, 8, 12, 12))
        assert held_bytes() - before == packed
    del predict
    assert held_bytes() == before


def test_packs_stay_within_the_budget(monkeypatch):
    monkeypatch.setattr(packing, "_BUDGET_BYTES", 2000)
    predict, x = sg.compile(network()), sg.randn(1, 8, 8, 8)
    with sg.no_grad():
        np.testing.assert_equal(predict(x).numpy(), predict(x).numpy())
    assert 0 < lowered(predict).program.packed_bytes <= 2000


def test_a_mask_filled_with_the_least_bfloat16_is_replayed():
    compiled = sg.compile(lambda x: x.masked_fill(x < 0, sg.finfo(x.dtype).min))
    with warnings.catch_warnings(action="error"):
        results = [compiled(sg.tensor([-1.0, n], dtype=sg.bfloat16)).tolist() for n in (1, 2, 3)]
    assert results[-1] == [sg.finfo(sg.bfloat16).min, 3]
