import copy
import itertools
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import optim
from shapegrad.optim import lr_scheduler

SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi": lambda s, o: s.MultiStepLR(o, [2, 5, 5]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o, 0.5, 4),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 6),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda step: 1 / (1 + step), lambda step: min(step / 4, 1)]),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], 15),
    "linear cycle": lambda s, o: s.OneCycleLR(o, 1.0, epochs=4, steps_per_epoch=4, anneal_strategy="linear"),
    "three phases": lambda s, o: s.OneCycleLR(o, 1.0, 14, base_momentum=[0.5, 0.6], three_phase=True),
    "only rising": lambda s, o: s.OneCycleLR(o, 1.0, 15, pct_start=1.0, cycle_momentum=False),
    "cyclic": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.5, 2, 3, "triangular2", max_momentum=[0.9, 0.95]),
    "shrinking": lambda s, o: s.CyclicLR(o, 0.01, 0.5, 3, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "scaled": lambda s, o: s.CyclicLR(o, 0.01, 0.5, 2, scale_fn=lambda cycle: 1 / cycle),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda step: 1 - 0.5 / step),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 0.9),
    "no warm-up": lambda s, o: s.LinearLR(o, 0.5, total_iters=0),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 3), s.ExponentialLR(o, 0.9)]),
    "warm-up, then cosine": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 4), s.CosineAnnealingLR(o, 10)], [4]),
    "nested": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o, 0.5, 2), s.SequentialLR(o, [s.LinearLR(o, 0.2, 1, 3), s.ExponentialLR(o, 0.5)], [3])], [2]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.02),
}

RELEASED = [*"step multi exponential constant linear lambda cosine restarts cycle nested plateau".split()]
RELEASED += ["linear cycle", "warm-up, then cosine"]


def adam(library=sg):
    return library.optim.Adam([{"params": [library.zeros(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.4)])


def start(library, name):
    optimizer = adam(library)
    return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)


def follow(optimizer, scheduler, steps):
    seen = []
    for step in steps:
        seen.append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
        optimizer.step()
        scheduler.step(*([abs(step - 3.0)] if hasattr(scheduler, "patience") else []))
    return seen


@pytest.mark.torch
@pytest.mark.parametrize("name", sorted(SCHEDULES.keys() - {"nested"}))
def test_rates_equal_pytorch(name):
    torch = pytest.importorskip("torch")
    np.testing.assert_allclose(follow(*start(sg, name), range(14)), follow(*start(torch, name), range(14)), rtol=1e-9)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("StepLR", (3,)),
        ("MultiStepLR", ([3, 5],)),
        ("ExponentialLR", (0.9,)),
        ("ConstantLR", ()),
        ("LinearLR", ()),
        ("LambdaLR", (lambda step: 1 / (1 + step),)),
        ("CosineAnnealingLR", (9,)),
        ("CosineAnnealingWarmRestarts", (5,)),
        ("MultiplicativeLR", (lambda step: 0.9,)),
        ("PolynomialLR", (6, 2)),
    ],
)
def test_a_schedule_that_starts_at_last_epoch_equals_pytorch(name, args):
    def rates(library):
        optimizer = library.optim.Adam([{"params": [library.zeros(1, requires_grad=True)], "initial_lr": 1.0}], 0.5)
        return follow(optimizer, getattr(library.optim.lr_scheduler, name)(optimizer, *args, last_epoch=2), range(5))

    np.testing.assert_allclose(rates(sg), rates(pytest.importorskip("torch")), rtol=1e-9)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:The epoch parameter", "ignore:Detected call")
@pytest.mark.parametrize(
    "name", "step multi exponential constant linear lambda cosine restarts polynomial cyclic".split()
)
def test_going_to_a_step_equals_pytorch(name):
    def rates(library):
        _, scheduler = start(library, name)
        epochs = (0.5, 4.25, None, 9, 2) if name == "restarts" else (5, 2, None, 12, 0)
        return [scheduler.step(epoch) or scheduler.get_last_lr() for epoch in epochs]

    np.testing.assert_allclose(rates(sg), rates(pytest.importorskip("torch")), rtol=1e-9)


@pytest.mark.torch
@pytest.mark.parametrize("name", sorted(SCHEDULES.keys() - {"nested"}))
def test_a_run_goes_on_from_pytorchs_state(name):
    theirs, ours = start(pytest.importorskip("torch"), name), start(sg, name)
    follow(*theirs, range(4))
    for part, source in zip(ours, theirs, strict=True):
        part.load_state_dict(source.state_dict())
    np.testing.assert_allclose(follow(*ours, range(4, 14)), follow(*theirs, range(4, 14)), rtol=1e-9)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o, **start: s.OneCycleLR(o, 1.0, 14, **start),
        lambda s, o, **start: s.CyclicLR(o, 0.1, 1.0, 3, **start),
        lambda s, o, **start: s.SequentialLR(o, [s.LinearLR(o), s.StepLR(o, 2)], [3], **start),
    ],
)
def test_last_epoch_gives_the_rates_of_an_unbroken_run(make):
    first, second = adam(), adam()
    late = follow(second, make(lr_scheduler, second, last_epoch=4), range(5))
    assert late == follow(first, make(lr_scheduler, first), range(10))[5:]


def test_every_schedule_is_compared():
    assert {type(start(sg, name)[1]).__name__ for name in SCHEDULES} == {*lr_scheduler.__all__} - {"LRScheduler"}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_restored_schedule_goes_on_exactly(name, tmp_path):
    first, second = start(sg, name), start(sg, name)
    follow(*first, range(6))
    sg.save_checkpoint(tmp_path / "run", sg.nn.Identity(), *first)
    sg.load_checkpoint(tmp_path / "run", sg.nn.Identity(), *second)
    assert follow(*second, range(6, 14)) == follow(*first, range(6, 14))


def resume(order, name, optimizer_state, scheduler_state):
    optimizer = adam()
    for action in order:
        if action == "build":
            scheduler = SCHEDULES[name](lr_scheduler, optimizer)
        elif action == "load optimiser":
            optimizer.load_state_dict(optimizer_state)
        else:
            scheduler.load_state_dict(scheduler_state)
    return optimizer, scheduler


ORDERS = [
    ("build", "load optimiser", "load schedule"),
    ("build", "load schedule", "load optimiser"),
    ("load optimiser", "build", "load schedule"),
]


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
@pytest.mark.parametrize("name", SCHEDULES)
def test_the_order_of_building_and_loading_does_not_matter(name, order):
    expected = follow(*start(sg, name), range(14))
    for stop in (0, 1, 4, 6):
        saved = start(sg, name)
        follow(*saved, range(stop))
        assert follow(*resume(order, name, *(each.state_dict() for each in saved)), range(stop, 14)) == expected[stop:]


@pytest.mark.parametrize("order", ORDERS, ids=", ".join)
@pytest.mark.parametrize("name", RELEASED)
def test_a_schedule_saved_by_version_0_1_resumes_in_any_order(name, order):
    """Never write this file again. Release 0.1.0 saved each schedule here, with its optimiser, after 6 steps."""
    states = sg.load_checkpoint(Path(__file__).with_name("schedules-0.1.safetensors"), sg.nn.Identity()).extra[name]
    assert follow(*resume(order, name, *states), range(6, 14)) == follow(*start(sg, name), range(14))[6:]


def test_a_warm_up_that_is_built_after_the_optimiser_is_loaded_is_not_run_again():
    def build(optimizer):
        parts = [lr_scheduler.LinearLR(optimizer, 0.1, total_iters=2), lr_scheduler.ExponentialLR(optimizer, 0.5)]
        return lr_scheduler.SequentialLR(optimizer, parts, [2])

    first, second = (optim.SGD([sg.zeros(1, requires_grad=True)], lr=1.0) for _ in range(2))
    saved = build(first)
    for _ in range(4):
        saved.step()
    second.load_state_dict(first.state_dict())
    build(second).load_state_dict(saved.state_dict())
    assert second.param_groups[0]["lr"] == 0.25


def test_schedules_that_multiply_resume_in_any_order():
    names = ["linear", "constant", "step"]
    optimizer = adam()
    saved = {name: SCHEDULES[name](lr_scheduler, optimizer) for name in names}
    for scheduler in [*saved.values()] * 3:
        scheduler.step()
    for order in set(itertools.permutations([*names, *names, "optimiser"])):
        resumed, built = adam(), {}
        for name in order:
            if name == "optimiser":
                resumed.load_state_dict(optimizer.state_dict())
            elif name in built:
                built[name].load_state_dict(saved[name].state_dict())
            else:
                built[name] = SCHEDULES[name](lr_scheduler, resumed)
        assert built["step"].get_last_lr() == saved["step"].get_last_lr(), order


def test_loading_a_schedule_keeps_an_assigned_rate_and_a_new_warm_up():
    first, saved = start(sg, "linear")
    follow(first, saved, range(8))
    optimizer = adam()
    optimizer.load_state_dict(first.state_dict())
    optimizer.param_groups[0]["lr"] = 5.0
    scheduler = SCHEDULES["linear"](lr_scheduler, optimizer)
    lr_scheduler.ConstantLR(optimizer, 0.5)
    optimizer.param_groups[1]["lr"] = 7.0
    optimizer, scheduler = copy.deepcopy((optimizer, scheduler))
    scheduler.load_state_dict(saved.state_dict())
    assert scheduler.get_last_lr() == pytest.approx([2.5, 7.0])


@pytest.mark.parametrize(("options", "last"), [({}, 1e-8), ({"eps": 1e-3}, 1e-3), ({"eps": 0}, 1e-25)])
def test_a_plateau_stops_lowering_the_rate_at_eps(options, last):
    optimizer = optim.SGD([sg.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, **options)
    for _ in range(26):
        scheduler.step(1.0)
    assert scheduler.get_last_lr() == pytest.approx([last], abs=0, rel=1e-9)


def test_the_next_step_uses_the_new_rate():
    weight = sg.zeros(1, requires_grad=True)
    optimizer = optim.SGD([weight], lr=1.0)
    scheduler = lr_scheduler.StepLR(optimizer, 1, 0.5)
    for _ in range(3):
        optimizer.step({weight: sg.ones(1)})
        scheduler.step()
    assert (weight.item(), scheduler.get_last_lr()) == (-1.75, [0.125])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda o: lr_scheduler.StepLR(o, 0), ValueError, "step_size must be above 0"),
        (lambda o: lr_scheduler.StepLR(None, 1), TypeError, "takes an optimiser"),
        (lambda o: lr_scheduler.LambdaLR(o, [abs] * 3), ValueError, "3 entries for 2 parameter groups"),
        (lambda o: lr_scheduler.OneCycleLR(o, 1.0), ValueError, "needs total_steps"),
        (lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.StepLR(o, 1)], [3]), ValueError, "0 milestones"),
        (lambda o: start(sg, "cosine")[1].load_state_dict(start(sg, "step")[1].state_dict()), ValueError, "no T_max"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(start(sg, "step")[0])
