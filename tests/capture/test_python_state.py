"""Python state that changes between calls takes effect."""

import argparse
import collections
import decimal
import functools
import gc
import operator
import queue
import re
import warnings
import weakref

import numpy as np
import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import nn, optim
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")

SHIFT = sg.zeros(3)


class Holder:
    scale = 1.0

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def apply(self, x):
        return x * self.scale + self.weight


class Shifted(nn.Module):
    def forward(self, x: sg.Tensor) -> sg.Tensor:
        return shifted(x)


def shifted(x):
    return x + SHIFT


def in_a_closure():
    weight = sg.randn(3)

    def change():
        nonlocal weight
        weight = sg.randn(6)[::2]

    return lambda x: x * weight.detach(), change


def in_a_global(function=lambda x: shifted(x)):
    globals().update(SHIFT=sg.randn(3))
    return function, lambda: globals().update(SHIFT=sg.randn(3))


def in_a_global_of_a_layer():
    return in_a_global(nn.Sequential(Shifted()))


def in_a_global_behind_wrappers():
    return in_a_global(functools.partial(sg.no_grad()(sg.compile(shifted))))


def in_nested_containers():
    table = {"layers": [(sg.randn(3),), sg.randn(3)], "unused": 0}
    return lambda x: x * table["layers"][0][0], lambda: table["layers"].__setitem__(0, (sg.randn(3),))


def in_an_object():
    holder = Holder(weight=sg.randn(3))
    return lambda x: holder.apply(x), lambda: setattr(holder, "weight", sg.randn(3))


def in_a_shared_array():
    arrays = [np.ones(3, np.float32)]
    return lambda x: x * sg.from_numpy(arrays[0]), lambda: arrays.insert(0, np.full(3, 2, np.float32))


def another_model():
    models = {"current": nn.Linear(3, 2)}
    return lambda x: models["current"](x), lambda: models.update(current=nn.Linear(3, 2))


def another_generator():
    holder = Holder(generator=sg.Generator(1))
    return lambda x: x + sg.rand(3, generator=holder.generator), lambda: setattr(holder, "generator", sg.Generator(2))


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.scales = argparse.Namespace(power=2, unused=0), [1.0, 2.0]

    def forward(self, x):
        return x**self.config.power * sum(self.scales)


def a_setting_of_a_module():
    model = Configured()
    return model, lambda: setattr(model.config, "power", 3)


def a_list_of_a_module():
    model = Configured()
    return model, lambda: model.scales.append(4.0)


@pytest.mark.parametrize(
    "build",
    [
        in_a_closure,
        in_a_global,
        in_a_global_of_a_layer,
        in_a_global_behind_wrappers,
        in_nested_containers,
        in_an_object,
        in_a_shared_array,
        another_model,
        another_generator,
        a_setting_of_a_module,
        a_list_of_a_module,
    ],
)
def test_a_change_captures_again(build):
    def scenario(compile):
        function, change = build()
        compiled = compile(function)
        for index in range(4):
            yield compiled(sg.randn(3))
            if index == 1:
                change()

    assert_same(scenario, captures=2)


def test_the_attributes_of_an_argument_count():
    def scenario(compile):
        function, holder = compile(lambda holder, x: holder.apply(x)), Holder(weight=sg.randn(3))
        for scale in (1, 1, 2, 2, 1):
            holder.scale = scale / 3
            yield function(holder, sg.randn(3))

    assert_same(scenario, captures=2)


class Slotted:
    __slots__ = ("tensor",)


@pytest.mark.parametrize(
    ("make", "read", "write"),
    [
        (Slotted, lambda box: box.tensor, lambda box, x: setattr(box, "tensor", x)),
        (collections.deque, lambda box: box[-1], collections.deque.append),
        (collections.UserDict, lambda box: box["x"], lambda box, x: box.update(x=x)),
    ],
)
def test_an_argument_that_holds_another_tensor(make, read, write):
    def scenario(compile):
        box, function = make(), compile(lambda box: 2 * read(box))
        for _ in range(2):
            write(box, sg.randn(3))
            yield function(box), function(box)

    assert_same(scenario, captures=2)


def test_the_object_of_a_method_is_an_argument():
    holder = Holder(weight=sg.zeros(()))
    function = sg.compile(holder.apply)
    assert [function(sg.ones(())).item() for holder.scale in (1, 1, 2)] == [1, 1, 2]


def test_what_the_function_does_not_use_may_change():
    def scenario(compile):
        model, state = Configured(), {"weight": sg.randn(3), "loss": sg.zeros(()), "steps": 0}
        function = compile(lambda x: model(x * state["weight"]).sum())
        for _ in range(4):
            state["loss"] = function(sg.randn(3))
            state["steps"] += 1
            model.config.unused += 1
            yield state

    assert_same(scenario, captures=1)


def stepper(weight, holder):
    def step(x):
        holder.optimizer.zero_grad()
        (weight * x).sin().sum().backward()
        holder.optimizer.step()
        return weight.clone()

    return step


@pytest.mark.parametrize(
    "change",
    [
        lambda holder, weight: setattr(holder, "optimizer", optim.SGD([weight], lr=0.5)),
        lambda holder, weight: holder.optimizer.state.clear(),
        lambda holder, weight: holder.optimizer.state[weight].clear(),
        lambda holder, weight: holder.optimizer.state[weight].update(exp_avg=sg.ones(3)),
        lambda holder, weight: holder.optimizer.param_groups[0].update(maximize=True),
        lambda holder, weight: holder.optimizer.param_groups[0]["params"].__setitem__(0, nn.Parameter(sg.ones(1))),
    ],
)
def test_a_changed_optimiser_captures_again(change):
    def scenario(compile):
        weight = nn.Parameter(sg.randn(3))
        holder = Holder(optimizer=optim.Adam([weight], lr=0.1))
        step = compile(stepper(weight, holder))
        for index in range(4):
            yield step(sg.randn(3))
            if index == 1:
                change(holder, weight)

    assert_same(scenario, captures=2)


def test_each_hyper_parameter_that_changes_takes_one_more_capture():
    def scenario(compile):
        weight, betas = nn.Parameter(sg.randn(3)), [0.9, 0.99]
        holder = Holder(optimizer=optim.Adam([weight], betas=betas))
        step = compile(stepper(weight, holder))
        for index in range(6):
            yield step(sg.randn(3))
            if index % 2:
                betas[0] /= 2
            else:
                holder.optimizer.param_groups[0].update(lr=0.1 * index)

    assert_same(scenario, captures=3)


def test_an_optimiser_that_counts_in_python():
    class Decaying(optim.Optimizer):
        @sg.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                parameter -= parameter.grad / state["step"]

    def scenario(compile):
        weight = nn.Parameter(sg.randn(3))
        step = compile(stepper(weight, Holder(optimizer=Decaying([weight], {}))))
        yield [step(sg.randn(3)) for _ in range(5)]

    assert_same(scenario, captures=3)


def test_tensors_that_trade_places():
    def scenario(compile):
        pair = [sg.randn(3), sg.randn(3)]
        function = compile(lambda x: (pair.reverse(), x * pair[0] - pair[1])[1])
        yield [function(sg.randn(3)) for _ in range(5)]

    assert_same(scenario, captures=2)


class Rate(float):
    pass


def guarded(scale):
    @sg.checked
    def scaled(x: Float[sg.Tensor, "n"]) -> Float[sg.Tensor, "n"]:
        return x * scale

    return scaled


@pytest.mark.parametrize(
    ("choices", "use"),
    [
        ([sg.sum, sg.mean, sg.prod], operator.call),
        ([guarded(scale) for scale in range(3)], operator.call),
        ([operator.itemgetter(position) for position in range(3)], operator.call),
        ([np.sin, np.cos, np.exp], lambda choice, x: x * choice(0.5)),
        ([np.mean, np.max, np.min], lambda choice, x: x * choice([1.0, 2.0])),
        ([np.hanning, np.hamming, np.blackman], lambda choice, x: x * choice(4)[1]),
        ([np.poly1d([slope, 1.0]) for slope in (1, 2, 3)], lambda choice, x: x * choice(2.0)),
        ([re.compile(text) for text in "abc"], lambda choice, x: x * choice.search("abc").start()),
        ([str.upper, str.lower, str.title], lambda choice, x: x * choice("aa").count("a")),
        ([decimal.Decimal(digit) for digit in "123"], lambda choice, x: x * float(choice)),
        ([Rate(rate) for rate in range(3)], lambda choice, x: x * choice),
    ],
)
def test_one_object_does_not_pass_for_another_of_its_type(choices, use):
    def scenario(compile):
        function = compile(use)
        yield [function(choice, sg.randn(3)) for choice in 2 * choices]

    assert assert_same(scenario) <= 4


def raised(number):
    raise StopIteration(number)


def yielded(number):
    yield number


def queued(number):
    (waiting := queue.SimpleQueue()).put(Holder(number=number))
    return waiting


def in_a_class(number):
    class Result:
        value = number

    return Result


def in_an_array(number):
    (array := np.empty(1, object))[0] = number
    return array


@pytest.mark.parametrize(
    ("keep", "fetch"),
    [
        (raised, lambda error: error.value),
        (ValueError, lambda error: error.args[0]),
        (yielded, next),
        (lambda number: (number for _ in "a"), next),
        (lambda number: iter([number]), next),
        (lambda number: functools.partial(max, number), lambda kept: kept.args[0]),
        (lambda number: lambda *, given=number: given, operator.call),
        (lambda number: Holder(number=number).apply, lambda kept: kept.__self__.number),
        (queued, lambda waiting: waiting.get().number),
        (in_a_class, lambda kind: kind.value),
        (in_an_array, lambda array: array[0]),
    ],
)
def test_a_number_that_varies_is_left_behind_as_a_plain_one(keep, fetch):
    function = sg.compile(keep)
    for number in range(3):
        try:
            with warnings.catch_warnings(action="ignore", category=sg.CaptureWarning):
                kept = function(number)
        except StopIteration as error:
            kept = error
        assert type(found := fetch(kept)) is int and found == number


@pytest.mark.parametrize("options", [{"maxsize": None}, {"maxsize": 2}, {"typed": True}])
def test_a_cached_function_runs_when_it_does_in_eager_code(options):
    def scenario(compile):
        weight, calls = sg.zeros(()), []

        @functools.lru_cache(**options)
        def scaled(scale, *, shift):
            calls.append(scale)
            return weight * scale + shift

        function = compile(lambda scale: weight.add_(1) * scaled(scale, shift=1))
        for call, scale in enumerate([1, 1, 2, 2, 1, 1, 1, 1]):
            if call == 5:
                scaled.cache_clear()
            yield function(scale), calls

    assert assert_same(scenario) <= 4


def test_a_weak_reference_dies():
    holder = Holder(scale=2.0)
    reference = weakref.ref(holder)
    function = sg.compile(lambda x: x * (reference() or Holder).scale)
    assert [function(sg.ones(())).item() for _ in range(2)] == [2, 2]
    del holder
    gc.collect(0)
    assert function(sg.ones(())).item() == 1


def test_a_default_dict_with_a_rule_of_its_own():
    class Doubling(collections.defaultdict):
        def __missing__(self, key):
            return 2 * key

    table = Doubling(list)
    function = sg.compile(lambda x, key: x * table[key])
    assert [function(sg.ones(()), key).item() for key in range(3)] == [0, 2, 4]


def test_a_numpy_array_that_is_changed_and_changed_back():
    array = np.zeros(1, np.float32)

    @sg.compile
    def function(x):
        array[0] = 1
        y = x * sg.from_numpy(array)
        array[0] = 0
        return y

    with pytest.warns(sg.CaptureWarning, match="`array`"):
        assert [function(sg.ones(())).item() for _ in range(3)] == [1, 1, 1]
