"""Whatever a program does around a step on a device, it must see what it would see on the CPU."""

import copy
import gc
import os
import pickle
import signal
import threading
import warnings
import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.core.storage import stale, storage_of
from shapegrad.nn import functional as F
from tests.capture.mock_device import Mock, moved, on_mock

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")
with_traffic = pytest.mark.usefixtures("allows_traffic")


@pytest.fixture
def allows_traffic():
    warnings.filterwarnings("ignore", "compile: values move")


class Training:
    def __init__(self, compile=on_mock, dropout=0.0):
        sg.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Dropout(dropout), nn.Linear(3, 2))
        self.weight = self.model[0].weight
        self.optimizer = optim.Adam(self.model.parameters(), lr=0.1)
        self.x, self.y = sg.randn(5, 4), sg.randint(2, (5,))
        self.step = compile(self._step)
        self.run(3)

    def _step(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def run(self, steps=1):
        return [self.step(self.x.clone(), self.y.clone()).item() for _ in range(steps)]


def eagerly(function):
    return function


def assert_alike(scenario):
    """`scenario(compile)` yields arrays, or what converts to them."""
    expected, found = ([*map(np.array, scenario(compile))] for compile in (eagerly, on_mock))
    assert expected
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_steady_step_moves_only_its_arguments_and_its_result():
    training = Training(dropout=0.5)
    for _ in range(5):
        sg.randn(2)
        training.optimizer.param_groups[0]["lr"] *= 0.9
        training.run(1)
    assert moved(lambda: training.run(5)) == (10, 5)
    training.step(training.x, training.y)
    assert moved(lambda: training.step(training.x, training.y)) == (0, 0)
    assert "They run on mock" in training.step.explain()


def test_metadata_and_views_cause_no_traffic():
    training = Training()
    w = training.weight

    def look():
        assert (w.shape, w.dtype, w.ndim, w.size, len(w), w.numel()) == ((3, 4), sg.float32, 2, 12, 3, 12)
        return w.grad.shape, w.requires_grad, w.detach(), w.data, w[1:], training.model.state_dict()

    assert moved(look) == (0, 0)
    assert moved(w.tolist) == (0, 1)
    assert moved(w.tolist) == (0, 0)
    assert moved(training.run) == (2, 1)


def _saved(training, path):
    sg.save(training.model.state_dict(), path / "model.safetensors")
    return sg.load(path / "model.safetensors")["0.weight"]


def _in_a_child(training, path):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (child := os.fork()) == 0:
            try:
                assert moved(lambda: np.save(path / "weight.npy", training.weight.numpy())) == (0, 0)
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    return np.load(path / "weight.npy")


def _in_a_thread(training, path):
    found = []
    (thread := threading.Thread(target=lambda: found.append(training.weight + 0))).start()
    thread.join()
    return found[0]


READS = {
    "numpy": lambda t, _: t.weight.numpy(),
    "DLPack": lambda t, _: np.from_dlpack(t.weight.detach()),
    "a ufunc": lambda t, _: np.exp(t.weight),
    "an op": lambda t, _: t.weight * 2,
    "a slice": lambda t, _: t.weight[1:, ::2],
    "a reshape that copies": lambda t, _: t.weight.T.reshape(-1),
    "an element": lambda t, _: t.weight[1, 2].item(),
    "str": lambda t, _: [float(each) for each in str(t.weight[0]).strip("[]").split()],
    "grad": lambda t, _: t.weight.grad,
    "moments": lambda t, _: t.optimizer.state_dict()["state"][0]["exp_avg"],
    "deepcopy": lambda t, _: copy.deepcopy(t.model)[0].weight,
    "pickle": lambda t, _: pickle.loads(pickle.dumps(t.weight)),
    "double": lambda t, _: copy.copy(t.weight).double(),
    "vmap": lambda t, _: sg.vmap(sg.sum)(t.weight),
    "load_state_dict": lambda t, _: (m := nn.Linear(4, 3), m.load_state_dict(t.model[0].state_dict()))[0].weight,
    "save": _saved,
    "fork": _in_a_child,
    "a thread": _in_a_thread,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_the_host_reads_the_newest_values(read, tmp_path):
    def scenario(compile):
        training = Training(compile)
        for _ in range(2):
            yield read(training, tmp_path)
            training.run(2)

    assert_alike(scenario)


WRITES = {
    "all": lambda t: t.weight.detach().__imul__(0.5),
    "a part": lambda t: t.weight.detach().__setitem__((0, slice(2)), 1.0),
    "by index": lambda t: t.weight.detach().__setitem__(sg.tensor([2]), 1.0),
    "numpy": lambda t: t.weight.detach().numpy()[1].fill(0),
    "out": lambda t: np.negative(t.weight.detach()[0], out=t.weight.detach()[1]),
    "data": lambda t: setattr(t.weight, "data", t.weight * 2),
    "an eager step": lambda t: t._step(t.x, t.y),
    "load_state_dict": lambda t: t.model[0].load_state_dict(nn.Linear(4, 3).state_dict()),
    "the optimiser's state": lambda t: t.optimizer.load_state_dict(copy.deepcopy(t.optimizer.state_dict())),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_next_step_sees_a_write_on_the_host(write):
    def scenario(compile):
        training = Training(compile)
        for _ in range(2):
            write(training)
            yield training.run(3)
        yield training.weight

    assert_alike(scenario)


@with_traffic
def test_views_and_arrays_from_before_follow_the_device():
    def scenario(compile):
        training = Training(compile)
        row, shown, shared = training.weight[1], training.model[3].weight.numpy(), training.model[3].bias.data.numpy()
        for _ in range(4):
            shared[0] += 1
            yield from (training.run(), row, shown, shared)

    assert_alike(scenario)


@with_traffic
@pytest.mark.parametrize("other", [sg.compile, lambda f: on_mock(f, name="other"), on_mock], ids=["C", "other", "same"])
def test_two_compiled_functions_share_weights(other):
    def scenario(compile):
        training = Training(compile)
        wrapper = eagerly if compile is eagerly else other
        evaluate, decay = wrapper(lambda x: training.model(x)), wrapper(lambda: training.weight.data[0].__imul__(0.9))
        with sg.no_grad():
            for _ in range(4):
                yield evaluate(training.x)
                decay()
                with sg.enable_grad():
                    yield training.run()

    assert_alike(scenario)


def test_functions_on_one_device_share_their_copies():
    training = Training()
    evaluate = on_mock(sg.no_grad()(lambda x: training.model(x)))
    evaluate(training.x)
    training.run()
    assert moved(lambda: evaluate(training.x)) == (1, 0)


@with_traffic
def test_backward_outside_reads_what_the_device_saved():
    def scenario(compile):
        training = Training(eagerly)
        forward = compile(training.model)
        for _ in range(4):
            training.optimizer.zero_grad()
            F.cross_entropy(forward(training.x), training.y).backward()
            training.optimizer.step()
        yield training.weight

    assert_alike(scenario)


def test_a_pending_backward_notices_a_step_on_the_device():
    training = Training()
    pending = (training.weight * training.weight).sum()
    training.run()
    with pytest.raises(RuntimeError, match="changed in place"):
        pending.backward()


def test_gradients_accumulate_and_results_come_back_without_traffic():
    def scenario(compile):
        sg.manual_seed(0)
        layer, state = nn.Linear(3, 3), sg.ones(2, 3)

        @compile
        def step(state):
            (state := layer(state).tanh()).sum().backward()
            return state.detach()

        for _ in range(4):
            state = step(state)
        assert moved(lambda: step(step(state))) == (0, 0)
        yield from (state, layer.weight.grad)

    assert_alike(scenario)


@with_traffic
def test_operands_that_overlap_see_each_others_writes():
    def scenario(compile):
        whole, other = sg.arange(12.0).reshape(3, 4).clone(), sg.ones(4)
        column, backwards = whole[:, 1], whole[::-1]

        @compile
        def step(row):
            column.__iadd__(1)
            row += backwards[0]
            return whole.sum() + row

        for row in (other, other, other, whole[0], whole[1], other, whole[2]):
            yield from (step(row), whole, other)

    assert_alike(scenario)


VIEWS = {
    "reshaped": lambda x: (x.reshape(24) + 1).reshape(2, 3, 4),
    "permuted": lambda x: (x.permute(2, 0, 1).contiguous() + 1).permute(1, 2, 0),
    "a reversed part": lambda x: sg.concat([x + 1, x * 2], 1)[:, ::-2],
    "broadcast": lambda x: (x.permute(1, 0, 2).sum(1) + 1).expand(2, 3, 4),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_of_a_result_comes_back_without_traffic(view):
    def scenario(compile):
        step, x = compile(view), sg.arange(24.0).reshape(2, 3, 4)
        x = step(step(step(step(x))))
        assert moved(lambda: step(step(x))) == (0, 0)
        yield x

    assert_alike(scenario)


def test_a_view_of_state_follows_it_on_the_device():
    def scenario(compile):
        whole = sg.arange(6.0).reshape(2, 3).clone()
        column, row = whole[:, 1], whole[0]
        grow, read = compile(lambda: whole.__imul__(2).sum()), compile(lambda: column + row[:2])
        clear = compile(lambda: row.__isub__(1).sum())
        for _ in range(3):
            yield from (grow(), read(), grow(), read())
            assert moved(lambda: (grow(), read())) == (0, 0)
            yield clear()
        yield whole

    assert_alike(scenario)


def test_parts_of_one_block_stay_on_the_device():
    flat = sg.zeros(6)
    first, second = flat[:2], flat[4:]
    step = on_mock(lambda: (first.__iadd__(1), second.__iadd__(first), None)[-1])
    step(), step()
    assert moved(step) == (0, 0)
    flat[2] = 9
    step()
    assert flat.tolist() == [4, 4, 9, 0, 10, 10]


def test_a_numpy_argument_is_read_and_written_on_each_call():
    array, step = np.zeros(2, np.float32), on_mock(lambda x: x.__iadd__(1) * 2)
    for count in range(1, 6):
        array[0] = 0
        assert step(array).tolist() == [2, 2 * count]
        assert array.tolist() == [1, count]


def test_a_write_reaches_a_mirror():
    def scenario(compile):
        sg.manual_seed(0)
        images = F.conv2d(sg.randn(1, 2, 3, 3), sg.randn(2, 2, 1, 1))
        step = compile(lambda: images.__imul__(2).sum())
        step(), step()
        flat = images.flatten()
        step()
        yield flat

    assert_alike(scenario)


def test_a_failed_step_leaves_the_weights():
    def scenario(compile):
        training = Training(compile, dropout=0.0)
        with pytest.raises(IndexError):
            training.step(training.x, training.y + 5)
        yield from (training.weight, training.run(2))

    assert_alike(scenario)


def test_ctrl_c_waits_until_the_weights_are_stored():
    expected, device = Training(eagerly), Mock()
    training = Training(lambda step: sg.compile(step, device=device))
    device.meanwhile = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        training.run()
    expected.run()
    np.testing.assert_allclose(training.weight.numpy(), expected.weight.numpy(), rtol=1e-4)


def test_a_thread_that_reads_during_a_step_waits_for_it():
    found, device = [], Mock()
    training = Training(lambda step: sg.compile(step, device=device))
    reader = threading.Thread(target=lambda: found.append(training.weight.tolist()))
    device.meanwhile = lambda: (reader.start(), reader.join(0.02))
    training.run()
    reader.join()
    assert found == [training.weight.tolist()]


@pytest.mark.parametrize("other", [sg.compile, lambda step: on_mock(step, name="other")], ids=["C", "other"])
def test_a_checkpoint_resumes_elsewhere(other, tmp_path):
    first, second = Training(), Training(other)
    first.run(2)
    sg.save_checkpoint(tmp_path / "run", model=first.model, optimizer=first.optimizer)
    sg.load_checkpoint(tmp_path / "run", model=second.model, optimizer=second.optimizer)
    np.testing.assert_allclose(second.run(4), first.run(4), rtol=1e-4)


def test_results_and_arguments_do_not_pile_up_on_the_device():
    step, batches = on_mock(lambda x: x * 2), [sg.ones(2) for _ in range(5)]
    gc.collect()
    before = len(stale)
    results = [step(batch) for batch in batches]
    assert len(stale) > before
    buffer = weakref.ref(next(iter([*stale.values()][-1].copies.entries.values())).buffer)
    results[-1].tolist()
    assert buffer() is None
    del results
    assert len(stale) == before
    assert moved(lambda: step(batches[-2])) == (1, 0)


def test_old_gradients_leave_the_device_without_the_collector():
    training = Training()
    gc.disable()
    try:
        (copy,) = storage_of(training.weight.grad._array).copies.entries.values()
        buffer = weakref.ref(copy.buffer)
        del copy
        training.run()
        assert buffer() is None
    finally:
        gc.enable()


TRAFFIC = {
    "reads": lambda t: t.weight.sum(),
    "reads a gradient": lambda t: t.weight.grad.norm(),
    "clamps": lambda t: t.weight.data.__imul__(1),
}


@pytest.mark.parametrize("traffic", TRAFFIC.values(), ids=TRAFFIC)
def test_traffic_at_every_step_gets_one_warning_with_the_line(traffic):
    training = Training()
    with pytest.warns(sg.CaptureWarning, match="between mock and the host at every step") as caught:
        for _ in range(8):
            training.run()
            traffic(training)
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, traffic.__code__.co_firstlineno)
    assert f"{__file__}:{warning.lineno}" in str(warning.message)


def test_a_weight_that_numpy_shares_gets_that_warning():
    array = np.ones(2, np.float32)
    weight = sg.from_numpy(array)
    step = on_mock(lambda x: x * weight)
    with pytest.warns(sg.CaptureWarning, match="a NumPy array shares the memory"):
        assert [step(sg.ones(2)).tolist() for _ in range(6)] == [[1, 1]] * 6
    del array
    x = sg.ones(2)
    step(x)
    assert moved(lambda: step(x)) == (0, 0)


def test_an_occasional_checkpoint_gets_none():
    training = Training()
    for _ in range(6):
        training.run(2)
        assert moved(lambda: copy.deepcopy(training.model))[1] == 8


def test_an_op_that_the_device_lacks_is_an_error_before_it_runs():
    x = sg.ones(2)
    step = on_mock(lambda: x.__iadd__(x.exp()), lacks=["exp"])
    for _ in range(2):
        with pytest.raises(sg.CaptureError, match=r"`exp` at .*test_device.py:\d+ has no lowering for mock"):
            step()
    assert x.tolist() == [1, 1]


def _handling(x, index):
    try:
        return x[index]
    except IndexError:
        return x


ON_THE_CPU = {
    "a shape that depends on values": (lambda x: x[x > 0], lambda f, count: f(sg.ones(2))),
    "an impure call": (lambda x: x * np.random.rand(), lambda f, count: f(sg.ones(2))),
    "ever new cases": (lambda x, name: x * len(name), lambda f, count: f(sg.ones(2), "a" * count)),
    "a transform": (lambda x: x * 2, lambda f, count: sg.vmap(f)(sg.ones(2, 2))),
    "a function on the C core": (lambda x: x * 2, lambda f, count: sg.compile(lambda x: f(x))(sg.ones(2))),
    "a handled error": (_handling, lambda f, count: f(sg.ones(2), sg.tensor([count // 3 * 5]))),
}


@pytest.mark.parametrize(("function", "call"), ON_THE_CPU.values(), ids=ON_THE_CPU)
def test_a_call_never_runs_on_the_cpu_in_silence(function, call):
    compiled = on_mock(function)
    with pytest.warns(sg.CaptureWarning, match="on the CPU, and not on mock") as caught:
        [call(compiled, count) for count in range(6)]
    assert len(caught) == 1


def test_a_module_for_the_device_may_be_part_of_a_step_for_it():
    layer, device = on_mock(nn.Linear(2, 2)), Mock()
    step = sg.compile(device=device)(lambda x: layer(x).sum())
    assert len({round(step(sg.ones(2)).item(), 5) for _ in range(4)}) == 1
    assert device.runs == 3


def test_the_dialect_takes_a_device_too():
    from shapegrad import torch

    layer = torch.nn.Linear(2, 2)
    compiled = torch.compile(layer, device=(device := Mock()))
    outputs = [compiled(torch.ones(2)) for _ in range(3)]
    assert device.runs == 2
    assert type(outputs[2]) is torch.Tensor
    assert torch.allclose(outputs[2], outputs[0])


def test_compiling_again_changes_the_device():
    step, device = sg.compile(lambda x: x * 2), Mock()
    assert sg.compile(step) is step
    elsewhere = sg.compile(step, device=device)
    assert sg.compile(elsewhere) is elsewhere
    assert [elsewhere(sg.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert device.runs == 2


def test_the_cpu_is_no_device_and_has_one_precision():
    assert sg.compile(lambda x: x + 1, device="cpu")._captures.device is None
    with pytest.raises(ValueError, match="precision"):
        sg.compile(abs, precision="bfloat16")
    with pytest.raises(TypeError, match="device must be a string"):
        sg.compile(abs, device=0)
