"""Runs that are stopped and resumed, with passes over the data that train nothing."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.data import Batches

ROWS = np.arange(6, dtype=np.float32)[:, None]


def look_and_keep(batches):
    batches.kept = iter(batches)
    next(batches.kept)


EXTRA_PASSES = {
    "none": lambda batches: None,
    "a look": lambda batches: next(iter(batches)),
    "two looks": lambda batches: [next(iter(batches)) for _ in range(2)],
    "a look whose iterator is kept": look_and_keep,
    "a whole pass": list,
    "an evaluation": sg.no_grad()(lambda batches: list(batches)),
}
each_extra_pass = pytest.mark.parametrize("extra", EXTRA_PASSES.values(), ids=EXTRA_PASSES)


class Run:
    def __init__(self, path, prepare=lambda step: step):
        self.path, self.seen = path, []
        model = self.model = nn.Linear(1, 1)
        optimizer = self.optimizer = optim.SGD(model.parameters(), lr=0.01)
        self.batches = Batches(ROWS, batch_size=2, shuffle=True)
        self._update = prepare(lambda x: optimizer.step(sg.gradients(model(x).sum())))
        self.start = sg.load_checkpoint(path, model, optimizer, batches=self.batches).step if path.exists() else 0

    def step(self, x):
        self._update(x)
        self.seen.append(x[:, 0].tolist())

    def save(self, step=0):
        sg.save_checkpoint(self.path, self.model, self.optimizer, batches=self.batches, step=step)

    def by_batches_epoch(self, epochs, *, before=EXTRA_PASSES["none"], after=EXTRA_PASSES["none"]):
        for _ in range(self.batches.epoch, epochs):
            before(self.batches)
            for (x,) in self.batches:
                self.step(x)
            after(self.batches)
            self.save()
        return self.seen

    def interrupted(self):
        self.by_batches_epoch(1)
        for (x,) in self.batches:
            self.step(x)
            break
        self.save()
        return self.seen

    def by_set_epoch(self, extra, stop=None):
        """The manual's loop, with an extra pass at each place where one can stand, and a save after each step."""
        extra(self.batches)
        for epoch in range(self.start, 3):
            self.batches.set_epoch(epoch)
            for (x,) in self.batches:
                self.step(x)
                extra(self.batches)
                self.save(epoch)
                if len(self.seen) == stop:
                    return self.seen
            extra(self.batches)
            self.save(epoch + 1)
        return self.seen


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize("prepare", [lambda step: step, sg.compile], ids=["eager", "compiled"])
@each_extra_pass
def test_a_pass_that_trains_nothing_is_not_an_epoch(extra, prepare, where, tmp_path):
    unbroken = Run(tmp_path / "unbroken", prepare).by_batches_epoch(6, **{where: extra})
    parts = [Run(tmp_path / "broken", prepare).by_batches_epoch(epochs, **{where: extra}) for epochs in (3, 6)]
    assert len(unbroken) == 18 and parts[0] + parts[1] == unbroken


@pytest.mark.parametrize("name", ["a look", "two looks", "an evaluation"])
def test_a_pass_before_the_loop_costs_no_epoch(name, tmp_path):
    for epochs in (3, 6):
        run = Run(tmp_path / "run")
        EXTRA_PASSES[name](run.batches)
        assert len(run.by_batches_epoch(epochs)) == 9


@pytest.mark.parametrize("stop", [1, 2, 3, 5])
@each_extra_pass
def test_with_set_epoch_extra_passes_change_nothing(extra, stop, tmp_path):
    plain = Batches(ROWS, batch_size=2, shuffle=True)
    expected = [x[:, 0].tolist() for _ in range(3) for (x,) in plain]
    assert Run(tmp_path / "run").by_set_epoch(extra, stop) + Run(tmp_path / "run").by_set_epoch(extra) == expected


@pytest.mark.parametrize("name", ["a look", "an evaluation"])
def test_the_rest_of_an_interrupted_epoch_is_left_to_the_training(name, tmp_path):
    expected = Run(tmp_path / "unbroken").by_batches_epoch(3)
    first = Run(tmp_path / "run").interrupted()
    run = Run(tmp_path / "run")
    seen = EXTRA_PASSES[name](run.batches)
    assert len(seen) == (1 if name == "a look" else 3)
    assert first + run.by_batches_epoch(3) == expected


def test_looks_draw_new_batches(tmp_path):
    Run(tmp_path / "run").interrupted()
    batches = Run(tmp_path / "run").batches
    assert len({str(next(iter(batches))[0].tolist()) for _ in range(20)}) > 10


def test_a_pass_that_only_accumulates_gradients_is_an_epoch(tmp_path):
    run = Run(tmp_path / "run")
    run.by_batches_epoch(1)
    for _ in range(2):
        for (x,) in run.batches:
            run.model(x).sum().backward()
    assert run.batches.epoch == 3


def test_without_an_optimiser_every_pass_but_a_look_is_an_epoch():
    batches = Batches(ROWS, batch_size=2)
    for _ in range(3):
        next(iter(batches))
        list(batches)
        list(zip(range(2), batches, strict=False))
    list(batches)
    assert batches.epoch == 7


def test_a_pickled_run_goes_on_counting(tmp_path):
    run = Run(tmp_path / "run")
    run.by_batches_epoch(1)
    model, optimizer, batches = pickle.loads(pickle.dumps((run.model, run.optimizer, run.batches)))
    for (x,) in batches:
        optimizer.step(sg.gradients(model(x).sum()))
    assert batches.epoch == 2


def test_a_run_saved_by_version_0_1_goes_on_with_the_same_batches(tmp_path):
    """Never write this file again. Release 0.1.0 saved it after 3 epochs of `by_batches_epoch`."""
    (tmp_path / "run").write_bytes(Path(__file__).with_name("run-0.1.safetensors").read_bytes())
    run, unbroken = Run(tmp_path / "run"), Run(tmp_path / "unbroken")
    assert run.by_batches_epoch(6) == unbroken.by_batches_epoch(6)[9:]
    assert run.batches.epoch == 6


@pytest.mark.parametrize("trained", [0, 1])
def test_a_loop_that_waits_for_the_count_ends_without_an_optimisers_step(trained, tmp_path):
    run, passes = Run(tmp_path / "run"), 0
    run.by_batches_epoch(trained)
    while run.batches.epoch < trained + 3 and passes < 10:
        EXTRA_PASSES["an evaluation"](run.batches)
        passes += 1
    assert passes == 3


def test_asking_after_each_phase_counts_only_the_training(tmp_path):
    run, counts = Run(tmp_path / "run"), []
    for _ in range(3):
        for trains in (True, False):
            for (x,) in run.batches:
                if trains:
                    run.step(x)
            counts.append(run.batches.epoch)
    assert counts == [1, 1, 2, 2, 3, 3]
