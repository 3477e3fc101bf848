"""Loops whose steps use Python state. Each gives what eager code gives, and most replay."""

import collections
import copy
import dataclasses
import functools
import importlib.util
import itertools
import logging
import math
import os
import random
import re
import sys
import time
import types
import typing
import warnings

import numpy as np
import numpy.random as npr
import pytest
from beartype import beartype
from jaxtyping import Float, jaxtyped

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")

CALLS = 14
REPLAYING, EAGER = [], {}
i = beta = 0


def test_an_update_on_every_fourth_call():
    weight = nn.Parameter(sg.zeros(()))
    optimizer = optim.SGD([weight], lr=1)

    @sg.compile
    def step():
        weight.backward()
        if (i + 1) % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for globals()["i"] in range(100):
        step()
    assert weight.item() == -100


def test_a_warm_up_wrapper_that_counts_its_steps():
    class WarmUp:
        count = 0

        def step(self):
            self.count += 1
            optimizer.param_groups[0]["lr"] = 0.01 * self.count
            optimizer.step()

    weight, wrapper = nn.Parameter(sg.zeros(())), WarmUp()
    optimizer = optim.SGD([weight], lr=1)
    step = sg.compile(lambda: (optimizer.zero_grad(), weight.backward(), wrapper.step()))
    for _ in range(100):
        step()
    assert (weight.item(), wrapper.count) == (pytest.approx(-50.5), 100)
    assert type(wrapper.count) is int


def test_a_global_loss_weight():
    loss = sg.compile(lambda x: x * beta)
    assert [loss(sg.tensor(2.0)).item() for globals()["beta"] in (0, 0.5, 1)] == [0, 1, 2]


def test_a_helper_from_an_installed_package(tmp_path):
    (path := tmp_path / "site-packages" / "helper.py").parent.mkdir()
    path.write_text("class Helper:\n    def apply(self, x):\n        return x * self.weight\n")
    spec = importlib.util.spec_from_file_location("helper", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    helper = module.Helper()
    function = sg.compile(lambda x: helper.apply(x))
    assert [function(sg.ones(())).item() for helper.weight in sg.arange(4.0)] == [0, 1, 2, 3]


def replaying(build):
    """`build(compile)` returns a function from the number of a call to what is observed."""
    REPLAYING.append(build)
    return build


def eager(warning):
    return lambda build: EAGER.setdefault(build, warning)


def network():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = optim.Adam(model.parameters())

    def train(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return model, optimizer, train


@replaying
def annealing(compile):
    table = np.linspace(0, 1, CALLS)
    function = compile(lambda x, n: x * max(0.1, math.cos(n / 9)) * np.exp(-n / 3) * 0.9**n + table[n] + sg.tensor([n]))
    return lambda n: function(sg.randn(3), n)


@replaying
def dropout_that_grows(compile):
    function = compile(layer := nn.Dropout())
    return lambda n: (setattr(layer, "p", (n + 1) / 20), function(sg.randn(20)))


@replaying
def a_schedule_of_ones_own(compile):
    (model, optimizer, train), state = network(), {"steps": 0}

    @compile
    def step(x):
        state["steps"] += 1
        optimizer.param_groups[0]["lr"] = min(state["steps"] ** -0.5, state["steps"] * 6**-1.5)
        train(x)

    return lambda n: (step(sg.randn(3)), model.state_dict(), dict(state))


@replaying
def averaged_weights(compile):
    (model, _, train), count = network(), 0
    averages = {name: value.clone() for name, value in model.state_dict().items()}

    @compile
    def step(x):
        nonlocal count
        train(x)
        count += 1
        for name, value in model.state_dict().items():
            averages[name] = averages[name] + (value - averages[name]) / count

    return lambda n: (step(sg.randn(3)), averages, count)


@replaying
def a_target_network(compile):
    model, _, train = network()
    target = copy.deepcopy(model)
    step = compile(lambda x, n: (train(x + target(x).detach()), n % 3 or target.load_state_dict(model.state_dict())))
    return lambda n: (step(sg.randn(3), n), target.state_dict())


@replaying
def things_that_appear_later(compile):
    teacher, masks, model = None, {}, network()[0]
    model.negated = set()

    @compile
    def forward(x):
        y = model(x) if teacher is None else model(x) + teacher(x)
        return math.prod(masks.values(), start=-y if "all" in model.negated else y)

    def call(n):
        nonlocal teacher
        teacher = network()[0] if n == 3 else teacher
        masks.update({"first": sg.randn(3)} if n == 6 else {})
        model.negated.update(["all"] * (n == 9))
        return forward(sg.randn(3))

    return call


@replaying
def a_large_dict(compile):
    table = dict.fromkeys(range(4097), sg.ones(3))
    function = compile(lambda x: x + table[4000])
    return lambda n: (table.update({4000: sg.randn(3)}), function(sg.randn(3)))


@replaying
def logs_and_meters(compile):
    history, totals, counts = [], collections.defaultdict(float), collections.Counter()

    @compile
    def step(x):
        history.append({"step": len(history), "loss": x.sum()})
        totals["loss"] += x.mean() * len(x)
        counts["samples"] += len(x)

    return lambda n: (step(sg.randn(2 + n % 5)), history, totals, counts)


@replaying
def a_window_of_recent_values(compile):
    recent = collections.deque(maxlen=3)
    function = compile(lambda x: (recent.append(2 * x), sg.stack(list(recent)).mean(0))[1])
    return lambda n: (function(sg.randn(3)), list(recent))


@replaying
def a_queue_with_a_pointer(compile):
    queue = types.SimpleNamespace(keys=sg.zeros(12, 3), at=0)

    @compile
    def enqueue(x):
        queue.keys[queue.at : queue.at + len(x)] = x
        queue.at = (queue.at + len(x)) % len(queue.keys)

    return lambda n: (enqueue(sg.randn(2, 3)), vars(queue))


@replaying
def a_cache_that_grows(compile):
    cache = []

    @compile
    def attend(x):
        cache[:] = [sg.concat([*cache, x[None]])]
        return F.softmax(cache[0] @ x / math.sqrt(len(cache[0])), -1)

    return lambda n: (attend(sg.randn(3)), cache)


@replaying
def a_recurrent_state(compile):
    layer, state = nn.LSTM(3, 4), None

    @compile
    def step(x):
        nonlocal state
        y, state = layer(x, state)
        state = tuple(each.detach() for each in state)
        return y

    return lambda n: (step(sg.randn(2 + n % 4, 2, 3)), state)


@replaying
def batches_by_their_number(compile):
    tensor, array = sg.randn(60, 3), np.arange(180.0).reshape(60, 3)
    function = compile(lambda n: tensor[4 * n : 4 * n + 4] * sg.tensor(array[4 * n : 4 * n + 4]) + tensor[n])
    return function


@replaying
def a_numpy_array_that_changes(compile):
    weights = np.ones(3, np.float32)
    function = compile(lambda x: x * sg.tensor(weights) + x * weights + weights[0])
    return lambda n: (weights.__iadd__(n).copy(), function(sg.randn(3)))


@replaying
def functions_that_are_redefined(compile):
    class Base:
        def apply(self, x):
            return x + 1

    class Derived(Base):
        pass

    instance = Derived()
    function = compile(lambda x: instance.apply(x))
    changes = {
        3: lambda: setattr(Base.apply, "__code__", (lambda self, x: x + 2).__code__),
        6: lambda: setattr(Derived, "apply", lambda self, x: x + 3),
        9: lambda: setattr(instance, "apply", lambda x: x + 4),
    }
    return lambda n: (changes.get(n, tuple)(), function(sg.randn(3)))


@replaying
def attributes_that_are_items(compile):
    class Settings(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    settings = Settings(count=0)

    @compile
    def function(x):
        settings.count += 1
        return x * settings.count

    return lambda n: (function(sg.randn(3)), dict(settings))


@replaying
def a_state_that_is_passed_and_returned(compile):
    State = dataclasses.make_dataclass("State", ["count", "total"])
    function, states = compile(lambda old, x: State(old.count + 1, old.total + x * old.count)), [State(0, sg.zeros(3))]
    return lambda n: (states.append(function(states[-1], sg.randn(3))), vars(states[-1]))


@replaying
def functions_as_arguments(compile):
    function = compile(lambda x, first, second: second(first(x)))
    return lambda n: function(sg.randn(3), lambda x: x * n, functools.partial(sg.add, n))


@replaying
def a_hook_that_keeps_activations(compile):
    model, kept = network()[0], {}
    model[1].register_forward_hook(lambda module, args, output: kept.update(hidden=output))
    forward = compile(model)
    return lambda n: (forward(sg.randn(3)), kept)


@replaying
def a_gradient_that_reads_a_global(compile):
    strength = [0.0]
    reverse = sg.custom_op(lambda x: x * 1, lambda ctx: -strength[0] * ctx.backward_input)
    function = compile(sg.grad(lambda x: reverse(x).sin().sum()))
    return lambda n: (strength.insert(0, n / 3), function(sg.randn(3)))


@replaying
def an_environment_variable(compile):
    function = compile(lambda x: x * int(os.environ.get("SCALE_OF_A_TEST", "1")))

    def call(n):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SCALE_OF_A_TEST", str(n // 5))
            return function(sg.randn(3))

    return call


@replaying
def generators_with_a_fixed_seed(compile):
    function = compile(lambda x: x + np.random.default_rng(1).normal() + random.Random(2).random())
    return lambda n: function(sg.randn(3))


@replaying
def milestones(compile):
    factors = {5: 0.1}
    function = compile(lambda x, n: x * factors.get(n, 1) * {0: 2}.get(n, 1) + (n in {-1, 20}) + (n in range(9, 99)))
    return lambda n: function(sg.randn(3), n)


@replaying
def an_object_that_converts_to_a_number(compile):
    class Rate:
        def __float__(self):
            return self.value

    rate = Rate()
    function = compile(lambda x: x * float(rate))
    return lambda n: (setattr(rate, "value", n // 5 / 2), function(sg.randn(3)))


@replaying
def an_object_that_changes_its_class(compile):
    layer = nn.ReLU()
    function = compile(lambda x: layer(x))
    return lambda n: (setattr(layer, "__class__", nn.Tanh if n > 5 else nn.ReLU), function(sg.randn(3)))


@replaying
def functions_in_c_that_call_others(compile):
    scales, kept = {"a": 1.0, "b": 2.0}, []

    @compile
    def function(x):
        list(map(kept.append, [functools.reduce(max, map(scales.get, "ab"), 0), functools.reduce(type, [], int)]))
        return x * scales[min(scales, key=scales.get)]

    return lambda n: (scales.update(a=n / 3), function(sg.randn(3)), kept)


@replaying
def records_by_step(compile):
    seen, norms, table, lists = set(), [], {}, collections.defaultdict(list)
    Row = dataclasses.make_dataclass("Row", ["step"])

    @compile
    def step(x, n):
        seen.add(n)
        norms.extend(each.norm() for each in x)
        table.setdefault(n, dataclasses.asdict(Row(n)))["loss"] = x.sum()
        lists[n].append(x.min())
        lists[n].append(x.max())

    return lambda n: (step(sg.randn(2, 3), n), sorted(seen), norms, table, lists)


@replaying
def a_function_that_jaxtyping_checks(compile):
    @jaxtyped(typechecker=beartype)
    def scaled(x: Float[sg.Tensor, "batch 3"], scale: int) -> Float[sg.Tensor, "batch 3"]:
        return x * scale

    function = compile(scaled)
    return lambda n: function(sg.randn(2 + n % 3, 3), n)


@replaying
def a_logger_whose_level_changes(compile):
    function = compile(lambda x: x * logging.getLogger(__name__).level * (sys.version_info > (3,)))
    return lambda n: (logging.getLogger(__name__).setLevel(n), function(sg.randn(3)))


@replaying
def a_read_only_view_of_settings(compile):
    @typing.runtime_checkable
    class Keyed(typing.Protocol):
        def keys(self): ...

    view = types.MappingProxyType(settings := {})
    function = compile(lambda x: x * view["scale"] * isinstance(view, Keyed))
    return lambda n: (settings.update(scale=n), function(sg.randn(3)))


@replaying
def objects_of_numpys_that_change(compile):
    polynomial, array = np.poly1d([1.0, 1.0]), np.ones(1)
    function = compile(lambda x: x * polynomial(2.0) * divmod(array, 5)[1][0])
    return lambda n: (polynomial.__setitem__(0, n // 9), array.fill(1 + n // 5), function(sg.randn(3)))


@eager(r"iterator `totals`")
def a_generator_that_is_sent_values(compile):
    totals = (count for count in itertools.count())
    function = compile(lambda x: x * totals.send(None))
    return lambda n: function(sg.randn(3))


@eager(r"random numbers.*`npr.rand`")
def numpys_random_numbers(compile):
    npr.seed(0)
    function = compile(lambda x: x + npr.rand())
    return lambda n: function(sg.randn(3))


@eager(r"random numbers.*by way of")
def scipys_random_numbers(compile):
    normal = pytest.importorskip("scipy.stats").norm
    npr.seed(0)
    function = compile(lambda x: x + float(normal.rvs()))
    return lambda n: function(sg.randn(3))


@eager(r"random numbers.*`generator.random`")
def a_generator_from_outside(compile):
    generator = random.Random(0)
    function = compile(lambda x: x + generator.random())
    return lambda n: function(sg.randn(3))


@eager(r"`time.time`")
def the_clock(compile):
    function = compile(lambda x: x * (time.time() > 0))
    return lambda n: function(sg.randn(3))


@eager(r"iterator `counter`")
def an_iterator(compile):
    counter = itertools.count()
    function = compile(lambda x: x * next(counter))
    return lambda n: function(sg.randn(3))


@eager(r"NumPy array `visits`")
def a_numpy_array_that_the_step_changes(compile):
    visits = np.zeros(3)
    function = compile(lambda x: (visits.__setitem__(0, visits[0] + 1), x + 1)[1])
    return lambda n: (function(sg.randn(3)), visits.copy())


def looping(build):
    return lambda compile: map(build(compile), range(CALLS))


@pytest.mark.parametrize("build", REPLAYING)
def test_a_loop_replays(build):
    assert assert_same(looping(build)) <= 5


@pytest.mark.parametrize("build", EAGER)
def test_a_loop_runs_eagerly_with_one_warning_that_names_the_variable_and_the_line(build):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_same(looping(build), captures=CALLS)
    (warning,) = caught
    assert warning.category is sg.CaptureWarning and warning.filename == __file__
    assert re.search(EAGER[build] + r".*test_loops.py:\d+", str(warning.message))
