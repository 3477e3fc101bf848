import copy

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import optim

X = np.linspace(-1, 1, 20)[:, None]
LOSSES = {
    "valley": lambda lib, a, b: ((1 - a) ** 2).sum() + 100 * ((b.T - a**2) ** 2).sum(),
    "network": lambda lib, a, b: ((lib.tanh(lib.tensor(X) @ a + 0.1) @ b - lib.tensor(np.sin(3 * X))) ** 2).mean(),
    "far": lambda lib, a, b: (((a - 900) ** 2 + 1).sqrt() + ((b.T + 40) ** 2 + 1).log()).sum(),
}


def start(library, name, **settings):
    values = np.random.default_rng(0).standard_normal((2, 4))
    parameters = [library.tensor(each, requires_grad=True) for each in (values[:1], values[1:].T.copy())]
    optimizer, losses = library.optim.LBFGS(parameters, **settings), []

    def closure():
        optimizer.zero_grad()
        loss = LOSSES[name](library, *parameters)
        loss.backward()
        losses.append(loss.item())
        return loss

    return optimizer, parameters, closure, losses


@pytest.mark.torch
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.05, "max_iter": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 8},
        {"line_search_fn": "strong_wolfe", "max_iter": 7, "history_size": 2, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_eval": 3, "lr": 0.001},
    ],
    ids=str,
)
def test_every_evaluation_equals_pytorchs(name, settings):
    runs = []
    for library in (sg, pytest.importorskip("torch")):
        optimizer, parameters, closure, losses = start(library, name, **settings)
        returned = [optimizer.step(closure).item() for _ in range(3)]
        runs.append([*losses, *returned, *parameters[0].tolist()[0], optimizer.state[parameters[0]]["func_evals"]])
    np.testing.assert_allclose(*runs, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_it_finds_the_minimum_of_a_quadratic_and_leaves_an_unused_parameter(dtype):
    target = sg.tensor([1 + 2j, -3j] if dtype == "complex64" else [1, -3], dtype)
    point, unused = sg.zeros(2, dtype=dtype, requires_grad=True), sg.ones((), requires_grad=True)
    optimizer = optim.LBFGS([point, unused], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = ((point - target).abs() ** 2 * sg.tensor([1, 30])).sum()
        loss.backward()
        return loss

    with sg.no_grad():
        optimizer.step(closure)
    np.testing.assert_allclose(point.detach(), target, atol=1e-2 if dtype == "float16" else 1e-4)
    assert unused.item() == 1


def test_the_search_backs_away_from_a_loss_that_is_no_number():
    point = sg.tensor([3.0], requires_grad=True)
    optimizer = optim.LBFGS([point], lr=50, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        point.grad = 1 - 1 / point.detach()
        return (point - point.log()).sum()

    optimizer.step(closure)
    assert point.item() == pytest.approx(1, abs=1e-2)


@pytest.mark.parametrize("source", ["checkpoint", "memory", pytest.param("torch", marks=pytest.mark.torch)])
def test_a_run_goes_on_from_its_state(source, tmp_path):
    settings = {"max_iter": 5, "line_search_fn": "strong_wolfe"}
    first = start(pytest.importorskip("torch") if source == "torch" else sg, "valley", **settings)
    second = start(sg, "valley")
    first[0].step(first[2])
    for ours, theirs in zip(second[1], first[1], strict=True):
        ours.data = sg.tensor(theirs.detach().numpy())
    if source == "checkpoint":
        sg.save_checkpoint(tmp_path / "run", sg.nn.Identity(), first[0])
        sg.load_checkpoint(tmp_path / "run", sg.nn.Identity(), second[0])
    else:
        second[0].load_state_dict(copy.copy(first[0].state_dict()))
    first[3].clear()
    for optimizer, _, closure, _ in (first, second):
        optimizer.step(closure)
    np.testing.assert_allclose(second[3], first[3], rtol=1e-9 if source == "torch" else 0)


def test_the_closure_compiles_and_the_step_refuses():
    eager, compiled = (start(sg, "valley", line_search_fn="strong_wolfe", max_iter=6) for _ in range(2))
    optimizer, parameters = compiled[:2]

    def closure():
        optimizer.zero_grad()
        loss = LOSSES["valley"](sg, *parameters)
        loss.backward()
        return loss

    eager[0].step(eager[2])
    optimizer.step(sg.compile(closure))
    np.testing.assert_allclose(parameters[0].detach(), eager[1][0].detach(), rtol=1e-9)
    with pytest.raises(sg.CaptureError, match=r"LBFGS.step\(\)"):
        sg.compile(lambda: optimizer.step(closure))()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda w: optim.LBFGS([{"params": [w]}, {"params": [w + 0]}]), ValueError, "one parameter group"),
        (lambda w: optim.LBFGS([w], line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda w: optim.LBFGS([w], history_size=0), ValueError, "at least 1"),
        (lambda w: optim.LBFGS([w]).step({w: w}), TypeError, "takes a function"),
        (lambda w: optim.LBFGS([w]).step(lambda: None), TypeError, "must return the loss"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(sg.ones(2))


def test_a_closure_without_a_usable_gradient_moves_nothing():
    point = sg.ones(2, requires_grad=True)
    optimizer = optim.LBFGS([point], line_search_fn="strong_wolfe")
    with pytest.raises(RuntimeError, match="call backward"):
        optimizer.step(point.sum)

    def closure():
        (loss := (-point).sqrt().sum()).backward()
        return loss

    assert optimizer.step(closure).isnan() and point.tolist() == [1, 1]
