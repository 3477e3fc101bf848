import itertools
import math
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import data, nn, optim
from shapegrad.io.archive import read_archive, write_archive
from shapegrad.nn import functional as F

FEATURES = np.random.default_rng(0).standard_normal((40, 6), np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def seed_all(seed):
    sg.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


class Run:
    """Training that depends on every kind of state that a checkpoint holds."""

    def __init__(self, seed, prepare=lambda step: step, hidden=19):
        seed_all(seed)
        layers = nn.Linear(6, hidden), nn.BatchNorm1d(hidden), nn.GELU(), nn.Dropout(0.3), nn.Linear(hidden, 2)
        self.model = nn.Sequential(*layers)
        self.optimizer = optim.AdamW(self.model.parameters(), lr=0.01)
        self.scheduler = optim.lr_scheduler.OneCycleLR(self.optimizer, 0.1, 20)
        self.batches = data.Batches(FEATURES, (FEATURES[:, 0] > 0) * 1, batch_size=8, shuffle=True, seed=seed)
        self.generators = {"a": sg.Generator(seed), "b": np.random.default_rng(seed), "c": random.Random(seed)}
        self.step = prepare(self._step)

    def parts(self):
        return {name: vars(self)[name] for name in ("model", "optimizer", "scheduler", "batches")} | self.generators

    def _step(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.scheduler.step()
        return loss

    def train(self, steps):
        a, b, c = self.generators.values()
        losses = []
        for x, y in itertools.islice(itertools.chain.from_iterable(itertools.repeat(self.batches)), steps):
            noise = sg.rand(6, generator=a) * b.random() * c.random() * np.random.rand() * random.random()
            losses.append(self.step(x + noise, y).item())
        return losses, {name: tensor.tolist() for name, tensor in self.model.state_dict().items()}


@pytest.mark.parametrize("compiled", [False, True])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(path, compiled):
    prepare = sg.compile if compiled else lambda step: step
    losses, weights = Run(0, prepare).train(13)
    broken = Run(0, prepare)
    broken.train(7)
    sg.save_checkpoint(path, step=7, **broken.parts())
    for resumed in (Run(1, prepare), broken):
        assert sg.load_checkpoint(path, **resumed.parts()).step == 7
        assert resumed.train(6) == (losses[7:], weights)


FUSED = {
    "images": lambda: nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(512, 3)),
    ),
    "sequences": lambda: nn.Sequential(
        nn.Unflatten(1, (4, 16)),
        nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True),
        *(nn.Flatten(), nn.Linear(64, 3)),
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_resuming_survives_fusion(path, name):
    """A resumed run records, and so runs unfused, the step that an unbroken one replays."""

    def start():
        model = FUSED[name]()
        optimizer = optim.AdamW(model.parameters(), lr=0.01)

        @sg.compile
        def step():
            optimizer.step(sg.gradients(F.cross_entropy(model(sg.randn(8, 64)), sg.randint(3, (8,)))))

        def train():
            for _ in range(3):
                step()
            return {key: tensor.numpy().tobytes() for key, tensor in model.state_dict().items()}

        return (model, optimizer), train

    (unbroken, train), (resumed, resume) = start(), start()
    train()
    sg.save_checkpoint(path, *unbroken)
    expected = train()
    sg.load_checkpoint(path, *resumed)
    assert resume() == expected


def test_plain_values_come_back_with_their_types(path):
    plain = {"a": [1, 2.0, (None, True)], "b": {3: "é\ud800", "3": -math.inf}, "c": 2**200, "d": {"tensor": "x"}}
    arrays = {"x.y": sg.tensor([1j], sg.complex128), "x": {"y": np.arange(3)[::-1]}, "n": np.float32(0.5)}
    sg.save_checkpoint(path, nn.Identity(), extra=plain | arrays | {"nan": math.nan})
    extra = sg.load_checkpoint(path, nn.Identity()).extra
    assert repr({name: extra[name] for name in plain}) == repr(plain)
    assert (extra["x.y"].tolist(), extra["x"]["y"].tolist(), extra["n"]) == ([1j], [2, 1, 0], 0.5)
    assert math.isnan(extra["nan"])


def test_the_weights_alone_can_be_restored(path):
    run = Run(0)
    sg.save_checkpoint(path, **run.parts())
    other = Run(1)
    before = random.getstate()
    sg.load_checkpoint(path, other.model, random_state=False)
    assert random.getstate() == before
    assert other.model[0].weight.tolist() == run.model[0].weight.tolist() == sg.load(path)["model.0.weight"].tolist()


def test_a_refusal_changes_nothing(path):
    saved = Run(0)
    saved.train(3)
    saved.batches = data.Batches(FEATURES, batch_size=5)
    sg.save_checkpoint(path, **saved.parts())
    expected, run = Run(1).train(4), Run(1)
    with pytest.raises(sg.CheckpointError, match=r"run\.safetensors: batches: .*batch_size was 5"):
        sg.load_checkpoint(path, **run.parts())
    assert run.train(4) == expected


def test_a_refusal_by_a_part_of_the_users_changes_nothing_either(path):
    class Picky(nn.Identity):
        def load_state_dict(self, state):
            raise KeyError("no")

    saved = Run(0)
    saved.train(3)
    sg.save_checkpoint(path, **saved.parts(), last=Picky())
    expected, run = Run(1).train(4), Run(1)
    with pytest.raises(sg.CheckpointError, match="last: the state does not fit"):
        sg.load_checkpoint(path, **run.parts(), last=Picky())
    assert run.train(4) == expected


def test_a_load_takes_little_more_memory_than_the_file(path):
    models = [nn.Sequential(*[nn.Linear(400, 400) for _ in range(8)]) for _ in range(2)]
    saved, fresh = (optim.Adam(model.parameters()) for model in models)
    saved.step({parameter: sg.ones_like(parameter) for parameter in models[0].parameters()})
    sg.save_checkpoint(path, models[0], saved)
    tracemalloc.start()
    try:
        sg.load_checkpoint(path, models[1], fresh)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_what_does_not_fit_is_named(path):
    run = Run(0)
    sg.save_checkpoint(path, run.model)
    with pytest.raises(sg.CheckpointError, match="it holds no optimizer, only: model"):
        sg.load_checkpoint(path, run.model, run.optimizer)
    with pytest.raises(sg.CheckpointError, match=r"0\.weight: shape \(19, 6\), but the module has \(7, 6\)"):
        sg.load_checkpoint(path, Run(0, hidden=7).model)
    sg.save(run.model.state_dict(), path)
    with pytest.raises(sg.CheckpointError, match="is no checkpoint"):
        sg.load_checkpoint(path, run.model)


def test_a_changed_bit_is_noticed(path):
    sg.save_checkpoint(path, nn.Linear(2, 2), step=4)
    whole = path.read_bytes()
    for damaged in (whole[:-1] + bytes([whole[-1] ^ 1]), whole.replace(b'step\\":4', b'step\\":5')):
        path.write_bytes(damaged)
        with pytest.raises(sg.CheckpointError, match="checksum"):
            sg.load_checkpoint(path, nn.Linear(2, 2))


def test_a_later_version_is_refused(path):
    sg.save_checkpoint(path, nn.Identity())
    arrays, metadata = read_archive(path)
    write_archive(path, arrays, metadata | {"shapegrad.version": "2"})
    with pytest.raises(sg.CheckpointError, match=r"version 2.*upgrade"):
        sg.load_checkpoint(path, nn.Identity())


def test_what_cannot_be_stored_is_named_before_anything_is_written(path):
    loop = []
    loop.append(loop)
    for arguments, kind, message in [
        ({"extra": {"config": {"folder": Path()}}}, TypeError, "extra.config.folder is a .*Path"),
        ({"extra": {"loop": loop}}, ValueError, "nested more than 32 deep"),
        ({"extra": {"table": {1.5: 0}}}, TypeError, "has the key 1.5"),
        ({"epoch": 3}, TypeError, "plain values go in extra"),
    ]:
        with pytest.raises(kind, match=message):
            sg.save_checkpoint(path, nn.Identity(), **arguments)
    assert not path.exists()


def test_a_version_1_checkpoint_still_opens():
    """Never write this file again: it stands for the files that users have."""
    model = nn.Linear(2, 1)
    optimizer = optim.Adam(model.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 100)
    batches = data.Batches(np.arange(6), batch_size=2, shuffle=True)
    file = Path(__file__).with_name("version-1.safetensors")
    progress = sg.load_checkpoint(file, model, optimizer, scheduler, batches=batches)

    assert progress == (1, {"best": math.inf, "sizes": (2, 1), "note": "é"})
    assert sg.rand(2).tolist() == sg.rand(2, generator=sg.Generator(7)).tolist()
    assert (random.random(), np.random.rand()) == (random.Random(7).random(), np.random.RandomState(7).rand())
    assert [rows.tolist() for (rows,) in batches] == [[3, 2], [5, 0]]
    # It was saved after one step at the rate 0.5, from weights of 1 with gradients of 1. The rate then halved.
    optimizer.step({parameter: sg.ones_like(parameter) for parameter in model.parameters()})
    scheduler.step()
    np.testing.assert_allclose(model.weight, [[0.25, 0.25]], atol=1e-6)
    assert scheduler.get_last_lr() == [0.125]
