"""Arguments, results, aliasing and history: a compiled function is eager code, or says that it cannot be."""

import copy
import dataclasses
import inspect
import pickle
import threading
from collections import namedtuple

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.capture import recording
from shapegrad.capture.compiled import MAX_CAPTURES
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Box:
    value: sg.Tensor
    scale: float


@sg.compile
def doubled(x):
    """Return twice `x`."""
    return 2 * x


def test_results_are_not_overwritten_by_the_next_call():
    def scenario(compile):
        function = compile(lambda x: (x + 1, x + 1, sg.ones(2), sg.tensor([1.0]), sg.from_numpy(np.zeros(2))))
        results = [function(sg.randn(3)) for _ in range(3)]
        for index, tensor in enumerate(each for result in results for each in result):
            tensor += index
        yield results, function(sg.randn(3))

    assert_same(scenario, captures=1)


def test_dtypes_layouts_and_the_types_of_numbers_are_told_apart():
    def scenario(compile):
        function = compile(lambda x, scale=1: 1 / (x * scale))
        for _ in range(4):
            for x in (sg.randn(2, 3), sg.randn(3, 2), sg.randn(3, 2).T, sg.randint(1, 9, (2, 3))):
                yield function(x)
            for scale in (1, 1.0, True, 0.0, -0.0, float("nan")):
                yield function(sg.arange(3), scale=scale)

    assert assert_same(scenario) < 20


def test_nested_arguments_and_results():
    def scenario(compile):
        @compile
        def function(box, pair, *, named):
            total = box.value * box.scale + pair.left - pair.right[0] * named["x"]
            return {"total": total, "more": [Pair(total * 2, None), "text"], "boxed": Box(-total, 1.0).value}

        for _ in range(3):
            yield function(Box(sg.randn(2), 2.0), Pair(sg.randn(2), [sg.randn(2)]), named={"x": sg.randn(2)})

    assert_same(scenario, captures=1)


def test_numpy_arguments_are_inputs():
    def scenario(compile):
        function = compile(lambda a, b: sg.tensor(a) + sg.from_numpy(b))
        for index in range(3):
            yield function(np.full(3, index, np.float32), np.arange(3.0) * index)

    assert_same(scenario, captures=1)


@pytest.mark.parametrize("tracked", [False, True])
def test_an_argument_that_was_also_a_global(tracked):
    def scenario(compile):
        first, second = (sg.randn(3, requires_grad=tracked) for _ in range(2))
        function = compile(lambda x: x - 2 * first + 3 * second)
        for x in (first, first, second, second, sg.randn(3, requires_grad=tracked), first):
            yield function(x)

    assert_same(scenario)


def test_arguments_that_come_to_overlap():
    def scenario(compile):
        @compile
        def function(x, y):
            before = y * 2
            x[...] = y
            x += 1
            return before + y, y * 2

        for _ in range(2):
            x = sg.randn(40)
            yield function(sg.randn(39), sg.randn(39)), function(x[1:], x[:-1]), x
            y = x[1:]
            yield function(y, y), x

    assert_same(scenario, captures=2)


def test_a_copy_keeps_the_values_from_before_a_write():
    def scenario(compile):
        state = sg.zeros(4)

        @compile
        def function(x):
            before, scratch = state.clone(), sg.zeros(4)
            state[1:] += x[:3]
            scratch[::2] += x[:2]
            counter = sg.from_numpy(np.ones(4, np.float32))
            counter += x
            return before + state, scratch * counter

        for _ in range(3):
            yield function(sg.randn(4)), state

    assert_same(scenario, captures=1)


def test_results_alias_what_they_do_in_eager_code():
    def scenario(compile):
        weight = sg.randn(2, 3, requires_grad=True)

        @compile
        def function(x):
            y = x * weight
            return x, x[1], weight, weight.T, y, y[0], y

        for _ in range(3):
            x = sg.randn(4, 3)[1:3]
            same, row, parameter, transposed, y, top, again = function(x)
            assert same is x and parameter is weight and y is again
            top *= weight[1]
            (y.sum() + transposed.sum()).backward()
            row += 1
            yield x, y, weight.grad

    assert_same(scenario, captures=1)


def test_backward_of_any_order_outside_a_compiled_forward():
    def scenario(compile):
        model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout(0.2), nn.Tanh())

        @compile
        def forward(x):
            hidden = model(x.reshape(-1, 3))
            hidden = hidden * 1
            hidden[:, 0] = 0
            return hidden.sum(axis=0), hidden.exp()

        for _ in range(3):
            source = sg.randn(6, requires_grad=True)
            (total, large), (other, _) = forward(source * 2), forward(source + 1)
            slope = sg.gradients((total * other).sum() + large.mean(), create_graph=True)[source]
            (slope**2).sum().backward()
            yield total, source.grad, [parameter.grad for parameter in model.parameters()]

    assert_same(scenario, captures=1)


def test_gradients_for_an_argument():
    def scenario(compile):
        @compile
        def function(x, plain):
            plain.requires_grad_()
            own = sg.ones(3, requires_grad=True)
            (x * x * plain * own).sum().backward()
            return own.grad, sg.grad(lambda z: sg.grad(lambda u: (u**3).sum())(z).sum())(x.detach())

        for _ in range(3):
            x, plain = sg.randn(3, requires_grad=True), sg.randn(3)
            yield function(x, plain), x.grad, plain, plain.grad

    assert_same(scenario, captures=1)


def test_backward_notices_a_replay_that_wrote_what_it_saved():
    weight, x = sg.ones(2, requires_grad=True), sg.ones(2)
    bump = sg.compile(lambda: x.__iadd__(1))
    for _ in range(3):
        y = (weight * x).sum()
        bump()
        with pytest.raises(RuntimeError, match="changed in place"):
            y.backward()


def test_a_saved_value_that_the_function_overwrote_is_still_an_error():
    weight = sg.ones(2, requires_grad=True)

    @sg.compile
    def function(x):
        hidden = x + 1
        y = weight * hidden
        hidden[0] = 9
        return y.sum()

    for _ in range(3):
        with pytest.raises(RuntimeError, match="changed in place"):
            function(sg.ones(2)).backward()


def test_an_attribute_that_forward_assigns_is_assigned_by_a_replay():
    class Remembering(nn.Module):
        def forward(self, x):
            self.last = {"input": x, "output": x.exp()}
            return x + 1

    def scenario(compile):
        model = Remembering()
        forward = compile(model)
        for _ in range(3):
            yield forward(sg.randn(2)), model.last

    assert_same(scenario, captures=1)


def test_an_attribute_that_forward_rebinds_is_carried_from_call_to_call():
    class Averaging(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", sg.zeros(2))

        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x
            return x - self.mean

    def scenario(compile):
        model = Averaging()
        forward = compile(model)
        for _ in range(4):
            yield forward(sg.randn(2)), model.mean
        model.mean = start = sg.ones(2)
        yield forward(start), forward(model.mean), model.mean, start
        model.mean = sg.ones(3, 2)
        yield [forward(sg.randn(2)) for _ in range(3)], model.state_dict()

    assert_same(scenario, captures=4)


def test_a_carried_attribute_is_told_apart_from_another_that_held_the_same_tensor():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.state = self.first = self.previous = sg.randn(2)

        def forward(self, x):
            if self.training:
                self.previous, self.state = self.state, self.state * x + self.first - self.previous
            return self.state + self.first

    def scenario(compile):
        model = Recurrent()
        forward = compile(model)
        for index in range(9):
            model.train(index not in (5, 6))
            if index in (1, 4):
                model.state = model.first
            yield forward(sg.randn(2)), model.state, model.previous

    assert_same(scenario, captures=5)


@pytest.mark.parametrize("through_numpy", [False, True])
def test_custom_ops(through_numpy):
    def forward(x, *, power):
        return sg.from_numpy(x.numpy() ** power) if through_numpy else x**power

    def backward(ctx):
        (x,), power = ctx.forward_inputs, ctx.arguments["power"]
        return ctx.backward_input * power * forward(x, power=power - 1)

    def scenario(compile):
        op = sg.custom_op(forward, backward)
        function = compile(sg.value_and_grad(lambda x: op(x + 1, power=3).sum()))
        for _ in range(3):
            yield function(sg.randn(4))

    assert_same(scenario, captures=1 + through_numpy)


def test_a_compiled_function_inside_another():
    def scenario(compile):
        inner = compile(lambda x: x.sin())
        outer = compile(lambda x: inner(inner(x) + 1))
        for _ in range(3):
            yield inner(sg.randn(3)), outer(sg.randn(3))

    assert_same(scenario, captures=4)


def test_randomness_is_fresh_and_follows_the_seed():
    def scenario(compile):
        function = compile(lambda: (sg.randn(3), sg.randn(3), sg.randperm(5)))
        yield function(), function()
        sg.manual_seed(7)
        yield function(), sg.rand(1)

    assert_same(scenario, captures=1)


def selects_by_value():
    return lambda x: x[x > 0].sum(), "depends on a tensor's values"


def reaches_earlier_history():
    weight = sg.ones(3, requires_grad=True)
    scaled = weight * 2
    return lambda x: sg.gradients((scaled * x).sum(), retain_graph=True)[weight], "before it was called"


@pytest.mark.parametrize("build", [selects_by_value, reaches_earlier_history])
def test_what_cannot_be_replayed_runs_eagerly_and_says_so(build):
    def scenario(compile):
        function = compile(build()[0])
        for _ in range(4):
            yield function(sg.randn(3))

    with pytest.warns(sg.CaptureWarning, match=build()[1]) as caught:
        assert_same(scenario, captures=4)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_changed_container_argument_is_changed_for_the_caller():
    def scenario(compile):
        function = compile(lambda cache, x: cache.update(last=cache["last"] + x, given=x))
        cache = {"last": sg.zeros(2), "given": sg.zeros(2)}
        for _ in range(3):
            x = sg.randn(2)
            function(cache, x)
            yield cache, cache["given"] is x

    assert_same(scenario, captures=1)


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (bool, "bool"),
        (float, "float"),
        (lambda x: x.item(), "item"),
        (np.asarray, "np.asarray"),
        (sg.Tensor.tolist, "tolist"),
    ],
)
def test_reading_a_value_names_the_call_and_the_line(read, name):
    with pytest.raises(sg.CaptureError, match=rf"{name}\(\) at .*test_functions.py:\d+"):
        sg.compile(lambda x: read(x.sum()))(sg.ones(2))


def test_an_exception_leaves_the_function_usable():
    failing = [True]

    @sg.compile
    def function(parts):
        y = parts[0] + 1
        if failing:
            raise KeyError(failing.pop())
        return y

    x = sg.ones(1)
    parts = [x]
    with pytest.raises(KeyError):
        function(parts)
    assert parts[0] is x
    assert [function(parts).item() for _ in range(2)] == [2, 2]


@pytest.mark.parametrize(
    "look_up", [lambda table, ids: table[ids], lambda table, ids: nn.functional.embedding(ids, table)]
)
def test_an_index_is_checked_even_if_its_result_is_unused(look_up):
    function = sg.compile(lambda table, ids: (look_up(table, ids), None)[1])
    function(sg.ones(3, 2), sg.tensor([2]))
    with pytest.raises(IndexError):
        function(sg.ones(3, 2), sg.tensor([3]))


def test_the_cache_is_bounded():
    function = sg.compile(lambda x, name: x + len(name))
    for length in range(MAX_CAPTURES + 2):
        assert [function(sg.zeros(()), "a" * length).item() for _ in range(70)] == [length] * 70
    assert len(function._captures.entries) == MAX_CAPTURES


def test_a_function_that_keeps_missing_is_seldom_recorded_and_warns_once(monkeypatch):
    recordings, record = [], recording.record
    monkeypatch.setattr(recording, "record", lambda *args, **kwargs: recordings.append(1) or record(*args, **kwargs))
    function = sg.compile(lambda x, count: x + len(str(count)))
    with pytest.warns(sg.CaptureWarning, match=r"`count` keeps changing.*test_functions.py:\d+") as caught:
        assert [function(sg.zeros(()), n).item() for n in range(2000)] == [len(str(n)) for n in range(2000)]
    assert len(caught) == 1
    assert len(recordings) < 12


def test_threads_share_one_compiled_function():
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))
    forward, inputs, found = sg.compile(model), [sg.randn(50, 64) for _ in range(4)], {}

    def work(index):
        found[index] = [forward(inputs[index]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, x in enumerate(inputs):
        for y in found[index]:
            np.testing.assert_array_equal(y.numpy(), model(x).numpy())


def test_a_compiled_module_stands_in_for_the_module():
    inner = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    outer = nn.Sequential(sg.compile(inner)).eval()
    assert list(outer.state_dict()) == ["0.0.weight", "0.0.bias"]
    assert not inner[1].training
    x = sg.ones(1, 2)
    np.testing.assert_array_equal(copy.deepcopy(outer)(x).numpy(), inner(x).numpy())


def test_a_decorated_method_serves_each_instance():
    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @sg.compile
        def forward(self, x):
            return x * self.factor

    assert [model(sg.ones(())).item() for model in (Scale(2), Scale(3)) * 2] == [2, 3, 2, 3]


def test_a_compiled_function_keeps_its_name_signature_and_pickle():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Return twice `x`.")
    assert list(inspect.signature(doubled).parameters) == ["x"]
    assert copy.deepcopy(doubled) is doubled
    assert pickle.loads(pickle.dumps(sg.compile(nn.ReLU())))(-sg.ones(())).item() == 0
    with pytest.raises(TypeError, match="a function or a module"):
        sg.compile(3)
