"""A compiled function replays the transforms, on new values and at new sizes."""

import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn, optim
from shapegrad.nn import functional as F
from tests.autograd import test_vmap
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")


def test_per_sample_gradients_serve_every_batch_size():
    def scenario(compile):
        model = nn.Sequential(
            nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
        )

        def loss(weights, x, y):
            return F.cross_entropy(nn.functional_call(model, weights, x[None]), y[None])

        gradients = compile(sg.vmap(sg.grad(loss), (None, 0, 0), randomness="different"))
        weights = {name: each.detach() for name, each in model.named_parameters()}
        for size in (4, 4, 5, 6, 7, 9):
            yield gradients(weights, sg.randn(size, 1, 6, 6), sg.randint(3, (size,)))
            weights["0.bias"] += 1

    assert_same(scenario, captures=2)


def test_new_weights_and_structures_reach_a_replay():
    def scenario(compile):
        layer = nn.Linear(3, 2)

        def f(weights, example):
            y = nn.functional_call(layer, weights, example.x) * example.repeats
            return y.sum(), test_vmap.Example(y, example.y)

        step = compile(sg.vmap(sg.value_and_grad(f, has_aux=True), (None, 0)))
        for repeats in range(2, 7):
            weights = {"weight": sg.randn(2, 3), "bias": sg.randn(2)}
            (value, aux), gradients = step(weights, test_vmap.Example(sg.randn(4, 3), sg.randn(4), repeats=repeats))
            yield value, aux.x, aux.y, gradients, layer.weight

    assert assert_same(scenario) <= 3


@pytest.mark.parametrize(
    "transform",
    [
        sg.hessian,
        lambda f: sg.jacobian(f, mode="forward"),
        lambda f: lambda x: sg.jvp(f, (x,), (x,)),
        lambda f: lambda x: sg.vjp(f, x)[1](x),
    ],
)
def test_derivatives_are_replayed_at_new_sizes(transform):
    def scenario(compile):
        derivative = compile(transform(lambda x: sg.softmax(x) * x.sum()))
        for size in (3, 3, 4, 5, 6):
            yield derivative(sg.randn(size))

    assert_same(scenario, captures=2)


def test_a_replay_returns_a_pull_back_of_its_own():
    def scenario(compile):
        linearised = compile(lambda x: sg.vjp(sg.sin, x))
        for _, pull_back in [linearised(sg.randn(3)) for _ in range(3)]:
            yield pull_back(sg.ones(3))

    assert_same(scenario, captures=1)


def test_a_step_trains_through_derivatives_of_its_network():
    def scenario(compile):
        model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = optim.Adam(model.parameters())

        def field(point: Float[Tensor, "2"]) -> Float[Tensor, ""]:
            return model(point)[0]

        @compile
        def step(points):
            optimizer.zero_grad()
            (sg.vmap(sg.hessian(sg.checked(field)))(points) ** 2).mean().backward()
            optimizer.step()

        for _ in range(4):
            step(sg.randn(5, 2))
            yield model.state_dict()

    assert assert_same(scenario) <= 2


@pytest.mark.parametrize("f", [test_vmap.fills_zeros, test_vmap.counts, test_vmap.writes_through_views])
def test_writes_are_replayed(f):
    def scenario(compile):
        step = compile(sg.grad(lambda w, x, i: sg.vmap(f, (None, 0, 0))(w, x, i).sum()))
        for _ in range(3):
            yield step(test_vmap.randn(3), test_vmap.randn(4, 3), sg.randint(3, (4,)))

    assert_same(scenario, captures=1)


def test_backward_outside_a_replay_has_the_values_of_that_replay():
    cube = sg.custom_op(lambda x: x**3, lambda ctx: 3 * ctx.forward_inputs[0] ** 2 * ctx.backward_input)

    def scenario(compile):
        forward = compile(sg.vmap(lambda w, x: cube(x * w), (None, 0)))
        w = sg.randn(3, requires_grad=True)
        for size in (4, 4, 5, 6):
            yield sg.gradients(forward(w, sg.randn(size, 3)).sum())[w]

    assert_same(scenario, captures=2)
