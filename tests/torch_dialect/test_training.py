"""Loaders, optimisers, schedules and files: one source runs on PyTorch and on the dialect."""

import argparse
import collections
import copy
import dataclasses
import importlib
import inspect
import io
import math
import pickle

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as dialect
from tests.fuzz.pytorch_files import pickled, plain, zipped
from tests.torch_dialect.comparing import assert_same, flat, outcome

pytestmark = pytest.mark.torch
OPTIMIZERS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "foreach": False},
    "SGD plain": {"lr": 0.1},
    "AdamW": {"fused": False, "capturable": False, "amsgrad": True},
    "LBFGS": {"max_iter": 2, "line_search_fn": "strong_wolfe"},
    **{name: {} for name in "Adam Adadelta Adagrad Adamax ASGD NAdam RAdam RMSprop Rprop".split()},
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def same(torch, compute):
    assert_same(outcome(dialect, compute, []), outcome(torch, compute, []))


def network(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    model[0].weight.data = torch.linspace(-1, 2, 6).reshape(3, 2)
    model[0].bias = None
    return model


def train(torch, model, optimizer, steps=3):
    def closure():
        optimizer.zero_grad()
        loss = (model(torch.arange(8.0).reshape(4, 2).sin()) - torch.arange(4.0)[:, None]).var()
        loss.backward()
        return loss

    losses = [optimizer.step(closure=closure).detach() for _ in range(steps)]
    return losses, [each.detach().clone() for each in model.parameters()]


def start(torch, name):
    model = network(torch)
    return model, getattr(torch.optim, name.split()[0])(model.parameters(), **OPTIMIZERS[name])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimiser_has_pytorchs_steps_and_layout(torch, name):
    def run(torch):
        model, optimizer = start(torch, name)
        found, saved = train(torch, model, optimizer), optimizer.state_dict()
        assert isinstance(optimizer, torch.optim.Optimizer)
        states = [] if name == "LBFGS" else [sorted(each.items()) for each in saved["state"].values()]
        scalars = ("mu_product", "eta", "mu")  # Ours are float64.
        states = [[(key, value.float() if key in scalars else value) for key, value in each] for each in states]
        return found, list(saved["state"]), states, sorted(saved["param_groups"][0].items())

    same(torch, run)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("is_ours_first", [True, False])
def test_a_run_moves_between_the_two_through_a_file(torch, name, is_ours_first, tmp_path):
    first, second = (dialect, torch) if is_ours_first else (torch, dialect)
    before, after = start(first, name), start(second, name)
    train(first, *before)
    first.save({"parts": [each.state_dict() for each in before]}, tmp_path / "run.pt")
    for part, state in zip(after, second.load(tmp_path / "run.pt", "cpu", weights_only=True)["parts"], strict=True):
        part.load_state_dict(state)
    assert_same(
        outcome(second, lambda torch: train(torch, *after), []), outcome(first, lambda torch: train(torch, *before), [])
    )


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_signature_lists_pytorchs_options_and_defaults(torch, name):
    def options(torch):
        parameters = inspect.signature(getattr(torch.optim, name.split()[0])).parameters
        return {name: each.default for name, each in parameters.items()}

    assert options(torch).items() <= options(dialect).items()


def own_optimizer(torch):
    required = importlib.import_module(f"{torch.__name__}.optim.optimizer").required

    class Signed(torch.optim.Optimizer):
        def __init__(self, params, lr=required, betas=(0.5, 0.6, 0.7), eps=(1, 2)):
            super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

        def __setstate__(self, state):
            super().__setstate__(state)

        @torch.no_grad()
        def step(self, closure=None):
            with torch.enable_grad():
                loss = closure()
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state["step"] = 0
                        state["mean"] = torch.zeros_like(p, memory_format=torch.preserve_format)
                    state["step"] += 1
                    state["mean"].mul_(group["betas"][2]).add_(p.grad.data, alpha=0.3)
                    p.data.addcdiv_(state["mean"], state["mean"].std() + 1, value=-group["lr"] / state["step"])
            return loss

    return Signed


def test_a_users_optimiser_and_its_state(torch):
    def run(torch):
        kind, model = own_optimizer(torch), network(torch)
        with pytest.raises(ValueError, match="lr"):
            kind(model.parameters())
        groups = [{"params": model[0].parameters(), "lr": 0.1}, {"params": model[1].parameters(), "lr": 0.2}]
        optimizer, resumed = kind(groups), kind([{"params": each.parameters()} for each in model[:2]], lr=9)
        train(torch, model, optimizer)
        resumed.load_state_dict(optimizer.state_dict())
        return (
            train(torch, model, resumed),
            resumed.state_dict()["state"],
            train(torch, *copy.deepcopy((model, resumed))),
        )

    same(torch, run)


def own_schedules(torch):
    schedules = torch.optim.lr_scheduler

    class ByCount(schedules._LRScheduler):
        def get_lr(self):
            assert self._get_lr_called_within_step
            return [base / self._step_count for base in self.base_lrs]

    class OwnStep(schedules.LRScheduler):
        def step(self, epoch=None):
            self.last_epoch += 1
            self.seen = getattr(self, "seen", 0) + 1
            self._last_lr = [self.base_lrs[0] / (1 + self.seen)]
            self.optimizer.param_groups[0]["lr"] = self._last_lr[0]

    class Restarts(schedules.CosineAnnealingWarmRestarts):
        def get_lr(self):
            return [base * math.cos(self.T_cur / self.T_i) for base in self.base_lrs]

    return {
        "by count": ByCount,
        "own step": OwnStep,
        "restarts": lambda o: Restarts(o, 2, 2),
        "sequential": lambda o: schedules.SequentialLR(o, [schedules.LinearLR(o), schedules.StepLR(o, 2)], [3]),
        "chained": lambda o: schedules.ChainedScheduler([schedules.ConstantLR(o), schedules.ExponentialLR(o, 0.9)]),
        "one cycle": lambda o: schedules.OneCycleLR(o, 1.0, 20),
        "averaging": lambda o: torch.optim.swa_utils.SWALR(o, 0.01, 6),
    }


@pytest.mark.parametrize("name", own_schedules(dialect))
def test_a_schedule_and_its_resumed_copy(torch, name):
    def run(torch):
        rates, saved = [], None
        for _ in range(2):
            optimizer = start(torch, "SGD")[1]
            scheduler = own_schedules(torch)[name](optimizer)
            assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
            for part, state in zip((optimizer, scheduler), saved or (), strict=False):
                part.load_state_dict(state)
            for _ in range(4):
                rates.append((scheduler.get_last_lr(), optimizer.param_groups[0]["lr"]))
                scheduler.step()
            torch.save([optimizer.state_dict(), scheduler.state_dict()], buffer := io.BytesIO())
            saved = torch.load(io.BytesIO(buffer.getvalue()))
        return rates

    same(torch, run)


@pytest.mark.parametrize("kind", ["mean", "one by one", "all at once"])
def test_averaged_weights(torch, kind):
    def run(torch):
        swa, (model, optimizer) = torch.optim.swa_utils, start(torch, "SGD")
        options = {"mean": {}, "one by one": {"avg_fn": swa.get_ema_avg_fn(0.7), "use_buffers": True}}
        average = swa.AveragedModel(model, **options.get(kind, {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)}))
        update = (sg.compile if torch is dialect else copy.copy)(lambda: average.update_parameters(model))
        for _ in range(4):
            train(torch, model, optimizer, 1)
            update()
        before = copy.deepcopy(dict(average.state_dict()))
        swa.update_bn([[torch.eye(2) * scale] for scale in (1, 3)], average.eval())
        return list(before), before, average(torch.ones(1, 2)).detach(), average.module[1].momentum

    same(torch, run)


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_the_dialects_tensors(torch, workers):
    def run(torch):
        data, found = torch.utils.data, []
        deep = importlib.import_module(f"{torch.__name__}.utils.data._utils.collate")
        items = [{"x": np.full(2, index), "y": (index / 2, torch.ones(1))} for index in range(3)]
        rows = data.TensorDataset(torch.arange(6.0).reshape(3, 2))
        sampler = data.sampler.WeightedRandomSampler([0, 1, 0], 2, generator=torch.Generator())
        for options in (
            {"batch_size": None},
            {"batch_size": 2},
            {"sampler": sampler, "collate_fn": deep.default_collate},
        ):
            found += [list(data.DataLoader(each, num_workers=workers, **options)) for each in (items, rows)]
        return found, sampler.weights, [len(each) for each in data.random_split(rows, [2, 1])]

    same(torch, run)


def test_a_worker_init_fn_finds_its_seed_where_pytorch_keeps_it():
    def seed_worker(id):
        assert dialect.initial_seed() == dialect.utils.data.get_worker_info().seed

    assert (
        len(
            list(
                dialect.utils.data.DataLoader(
                    "ab", num_workers=1, worker_init_fn=seed_worker, multiprocessing_context="fork"
                )
            )
        )
        == 2
    )


def contents(torch):
    whole, weight = torch.arange(24.0).reshape(4, 6), torch.nn.Parameter(torch.ones(2))
    tensors = [whole, whole.T[1:, ::2], whole[3, 3], whole[0].expand(2, 6), whole.clone()[:, 1], torch.ones(0, 2)]
    tensors += [whole.to(getattr(torch, name)) for name in "bool uint8 int16 uint32 uint64 half double cfloat".split()]
    state = collections.OrderedDict(a=weight, b=weight, c=weight.detach(), d=torch.nn.Parameter(whole, False))
    plain = [
        1,
        2**70,
        -0.5,
        1j,
        None,
        True,
        "é",
        b"\xff",
        bytearray(b"a"),
        {2},
        (),
        {(1, "a"): collections.Counter("aa")},
    ]
    others = [whole.shape, torch.device("cuda", 1), torch.device("cpu"), torch.int16, whole.clone().requires_grad_()]
    return {"tensors": tensors, "state": state, "plain": plain, 5: others}


@pytest.mark.parametrize("way", ["ours to theirs", "ours to theirs, mapped", "theirs to ours", "ours to ours"])
def test_a_file_keeps_types_values_and_ties(torch, way, tmp_path):
    writer, reader = ({"ours": dialect, "theirs": torch}[each] for each in way.split(",")[0].split(" to "))
    writer.save(contents(writer), tmp_path / "file.pt")
    found, expected = reader.load(tmp_path / "file.pt", weights_only=True, mmap="mapped" in way), contents(reader)
    assert found.keys() == expected.keys() and found["plain"] == expected["plain"] and found[5][:4] == expected[5][:4]
    assert (type(found[5][0]), type(found["state"])) == (reader.Size, collections.OrderedDict)
    for ours, theirs in zip(flat(found), flat(expected), strict=True):
        if isinstance(theirs, reader.Tensor):
            assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
            assert (ours.tolist(), ours.requires_grad) == (theirs.tolist(), theirs.requires_grad)
    found["tensors"][0].zero_(), found["state"]["c"].zero_()
    assert found["state"]["a"] is found["state"]["b"] and not any(
        each.any() for each in (*found["tensors"][:4], *found["state"].values())
    )


@dataclasses.dataclass
class Config:
    width: int


def test_settings_are_read_only_on_request_and_code_never(torch, tmp_path):
    value, path = [argparse.Namespace(lr=0.1, out=tmp_path), Config(3)], tmp_path / "file.pt"
    for writer, reader in ((dialect, torch), (torch, dialect)):
        writer.save([*value, np.arange(3, dtype=np.uint8)], path)
        with pytest.raises(pickle.UnpicklingError):
            reader.load(path)
        *found, array = reader.load(path, weights_only=False)
        assert found == value and array.tolist() == [0, 1, 2]
    with dialect.serialization.safe_globals([Config]):
        dialect.save(Config(3), path)
        assert dialect.load(path) == Config(3)
    torch.save(torch.nn.ReLU(), path)
    with pytest.raises(pickle.UnpicklingError, match="ReLU"):
        dialect.load(path, weights_only=False)


class Language(dialect.nn.Module):
    built = 0

    def __init__(self):
        super().__init__()
        Language.built += 1
        nn = dialect.nn
        self.embedding, self.rnn, self.head = nn.Embedding(5, 4), nn.GRU(4, 4), nn.Linear(4, 5)
        self.layers = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8), nn.BatchNorm1d(3))
        self.head.weight, self.last, self.links = self.embedding.weight, dialect.tanh, [self]
        self.register_buffer("scale", dialect.rand(5), persistent=False)

    def forward(self, ids):
        return self.last(self.head(self.rnn(self.layers(self.embedding(ids)))[0])) * self.scale


def test_a_whole_model_is_rebuilt_on_request_without_its_constructor(tmp_path):
    model, ids, path = Language().eval(), dialect.tensor([[1, 2, 4]]), tmp_path / "model.pt"
    dialect.save(model, path)
    built, kinds = Language.built, [type(each) for each in model.modules()]
    with dialect.serialization.safe_globals(kinds[:-1]), pytest.raises(pickle.UnpicklingError, match="BatchNorm1d"):
        dialect.load(path)
    with dialect.serialization.safe_globals([*kinds, dialect.nn.functional.relu]):
        copies = [dialect.load(path), dialect.load(path, weights_only=False)]
    for found in copies:
        assert found(ids).tolist() == model(ids).tolist() and list(found.state_dict()) == list(model.state_dict())
        assert found.head.weight is found.embedding.weight and found.links[0] is found and Language.built == built
        assert all(each.requires_grad for each in found.parameters())
    with pytest.raises(pickle.UnpicklingError, match="Language"):
        dialect.load(path)


@pytest.mark.parametrize(
    ("instructions", "cause"),
    [
        (b"cposix\ngetpid\n", "it holds posix.getpid"),
        (b"cshapegrad.io.weights\nsave\n", "it holds shapegrad.io.weights.save"),
        (b"cshapegrad.ops.creation\nzeros\nK\1\x85R", "calls something"),
        (b"cshapegrad.nn.module\nModule\n)\x81}" + plain("_parameters") + b"}sb", "that PyTorch saved"),
    ],
)
def test_without_weights_only_a_file_still_calls_nothing(instructions, cause):
    with pytest.raises(pickle.UnpicklingError, match=cause):
        dialect.load(io.BytesIO(zipped(pickled(instructions), {})), weights_only=False)


def test_a_save_that_fails_names_the_value_and_keeps_the_old_file(tmp_path):
    dialect.save([np.float64(0.5)], tmp_path / "file.pt")
    with pytest.raises(TypeError, match=r"\['optimizer'\] is a SGD.*state_dict"):
        dialect.save({"optimizer": dialect.optim.SGD([dialect.ones(1)])}, tmp_path / "file.pt")
    assert dialect.load(tmp_path / "file.pt", map_location=lambda storage, place: storage) == [0.5]


@pytest.mark.parametrize(
    "call",
    [
        lambda w: dialect.optim.Adam([w], differentiable=True),
        lambda w: dialect.optim.SGD([w]).register_step_post_hook(print),
        lambda w: dialect.optim.Muon,
        lambda w: dialect.load("file.pt", map_location="cuda"),
    ],
)
def test_what_is_not_supported_says_so(call):
    with pytest.raises((NotImplementedError, AttributeError), match="does not support"):
        call(dialect.ones(1))
