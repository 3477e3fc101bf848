"""Whole steps on the device, beside the same steps on the C core."""

import numpy as np
import pytest

import shapegrad as sg
from benchmarks.training import workloads
from benchmarks.training.contenders import in_shapegrad
from shapegrad import nn, optim
from shapegrad.core.residence import transfers
from shapegrad.nn import functional as F
from shapegrad.ops.random import default_generator

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")


class Run:
    """A small model with dropout, noise, running statistics, clipping and a schedule."""

    def __init__(self, device, make_optimizer=lambda weights: optim.AdamW(weights, 0.01), noise=0.1):
        sg.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.25), nn.Linear(8, 3))
        self.optimizer = make_optimizer(self.model.parameters())
        self.schedule = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.parts = self.model, self.optimizer, self.schedule

        @sg.compile(device=device)
        def step(x, y):
            self.optimizer.zero_grad()
            loss = F.cross_entropy(self.model(x + noise * sg.randn_like(x) if noise else x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
            self.optimizer.step()
            return loss

        self.step = step

    def train(self, steps):
        losses = []
        for _ in range(steps):
            losses.append(self.step(sg.randn(16, 6), sg.randint(3, (16,))).item())
            self.schedule.step()
        return losses

    def state(self):
        tensors = [
            *self.model.state_dict().values(),
            *(x for each in self.optimizer.state.values() for x in each.values()),
        ]
        return [np.array(each) for each in (*tensors, default_generator.get_state())]


def assert_alike(found, expected, tolerance=2e-5):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, tolerance, tolerance)


@pytest.mark.quick
def test_a_step_follows_the_c_core_in_one_program_and_survives_a_bad_label(device, compilations):
    host = Run("cpu")
    expected = host.train(8), host.state()
    run = Run(device)
    assert_alike(run.train(8), expected[0])
    assert_alike(before := run.state(), expected[1])
    with pytest.raises(IndexError, match="label 3 is out of range for 3 classes"):
        run.step(sg.ones(16, 6), sg.full((16,), 3))
    np.testing.assert_equal(run.state(), before)
    assert np.isfinite(run.train(1)) and len(compilations) == 1


def test_a_steady_step_moves_only_its_arguments_and_its_result(device):
    run = Run(device, noise=0)
    run.train(5)
    before = transfers.uploaded_bytes, transfers.downloaded_bytes
    run.train(4)
    assert transfers.uploaded_bytes - before[0] == 4 * (16 * 6 * 4 + 16 * 8)
    assert transfers.downloaded_bytes - before[1] == 4 * 4


def test_the_weights_are_updated_in_their_own_buffers(device, monkeypatch):
    from shapegrad.capture.xla.backend import XLA

    buffers, upload = [], XLA.upload
    monkeypatch.setattr(XLA, "upload", lambda self, array: buffers.append(upload(self, array)) or buffers[-1])
    Run(device).train(4)
    assert [each.is_deleted() for each in buffers if each.shape == (8, 6)] == [True] * 3


OPTIMIZERS = [
    lambda weights: optim.SGD(weights, 0.1, weight_decay=0.1),
    lambda weights: optim.SGD(weights, 0.1, momentum=0.9, nesterov=True),
    lambda weights: optim.SGD(weights, 0.1, momentum=0.9, dampening=0.3, maximize=True),
    lambda weights: optim.Adam(weights, 0.1, betas=(0.9, 0.5), weight_decay=0.1, amsgrad=True),
    lambda weights: optim.RMSprop(weights),
    lambda weights: optim.RMSprop(weights, momentum=0.5, centered=True),
    lambda weights: optim.Adamax(weights, 0.1),
    lambda weights: optim.NAdam(weights, 0.1, weight_decay=0.1, decoupled_weight_decay=True),
    lambda weights: optim.RAdam(weights, 0.1),
    lambda weights: optim.Adagrad(weights, 0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    lambda weights: optim.Adadelta(weights),
    lambda weights: optim.ASGD(weights, 0.1, t0=3),
    lambda weights: optim.Rprop(weights),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12), ("complex64", 2e-5)])
def test_every_optimiser_follows_the_c_core(device, dtype, tolerance):
    def trained(device):
        sg.manual_seed(0)
        weights = [sg.randn(5, dtype=dtype, requires_grad=True) for _ in OPTIMIZERS]
        optimizers = [make([weight]) for make, weight in zip(OPTIMIZERS, weights, strict=True)]

        @sg.compile(device=device)
        def step(target):
            for weight, optimizer in zip(weights, optimizers, strict=True):
                optimizer.zero_grad()
                (abs(weight - target) ** 2).sum().backward()
                optimizer.step()

        for _ in range(9):
            step(sg.randn(5, dtype=dtype))
        return [weight.detach().numpy() for weight in weights]

    assert_alike(trained(device), trained("cpu"), tolerance)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T], ids=["the same array", "transposed"])
def test_parameters_on_one_memory_both_get_their_updates(device, view):
    first = nn.Parameter(sg.zeros(2, 3))
    second = nn.Parameter(view(first.detach()))
    optimizer = optim.SGD([first, second], 1.0)

    @sg.compile(device=device)
    def step():
        optimizer.zero_grad()
        (first.sum() + 10 * second.sum()).backward()
        optimizer.step()

    for _ in range(4):
        step()
    assert first.tolist() == [[-44] * 3] * 2


@pytest.mark.parametrize("sides", ["device to host", "host to device", "device to device"])
def test_a_checkpoint_resumes_on_either_side(device, sides, tmp_path):
    first, second = ({"device": device, "host": "cpu"}[side] for side in sides.split(" to "))
    expected = Run("cpu").train(9)
    run = Run(first)
    run.train(4)
    sg.save_checkpoint(tmp_path / "run.safetensors", *run.parts)
    run = Run(second)
    sg.load_checkpoint(tmp_path / "run.safetensors", *run.parts)
    assert_alike(run.train(5), expected[4:])


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_the_benchmarks_models_train_to_the_c_cores_losses(device, name):
    def losses(device):
        step, batches, _ = in_shapegrad.trainer("eager", workloads.WORKLOADS[name], sg.get_num_threads())
        step = sg.compile(step, device=device)
        return [step(*batch).item() for batch in batches[:6]]

    assert_alike(losses(device), losses("cpu"), 1e-3)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 8, padding_idx=0, sparse=True)
        self.lstm, self.gru, self.head = nn.LSTM(8, 6, bidirectional=True), nn.GRU(12, 6), nn.Linear(6, 20)

    def forward(self, ids):
        return self.head(self.gru(self.lstm(self.table(ids))[0])[0])


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True)

    def forward(self, ids):
        return self.head(sg.checkpoint(self.layer, self.table(ids)))


def in_bfloat16():
    return nn.Sequential(nn.Embedding(20, 8), nn.RMSNorm(8), nn.Linear(8, 20), nn.GELU()).bfloat16()


@pytest.mark.parametrize(("make", "tolerance"), [(Recurrent, 2e-5), (Checkpointed, 2e-5), (in_bfloat16, 2e-2)])
def test_other_kinds_of_model_follow_the_c_core(device, make, tolerance):
    def losses(device):
        sg.manual_seed(0)
        model = make()
        optimizer = optim.SGD(model.parameters(), 0.5)

        @sg.compile(device=device)
        def step(ids):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(ids).flatten(0, 1), ids.flatten())
            loss.backward()
            optimizer.step()
            return loss

        return [step(sg.randint(20, (5, 3))).item() for _ in range(6)]

    assert_alike(losses(device), losses("cpu"), tolerance)
