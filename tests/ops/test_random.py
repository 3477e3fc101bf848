import pickle

import numpy as np
import pytest

import shapegrad as sg

DRAWS = {
    "rand": lambda generator: sg.rand(9, generator=generator),
    "randn": lambda generator: sg.randn(9, generator=generator),
    "randint": lambda generator: sg.randint(1000, (9,), generator=generator),
    "randperm": lambda generator: sg.randperm(20, generator=generator),
    "bernoulli": lambda generator: sg.bernoulli(sg.full((64,), 0.5), generator=generator),
    "multinomial": lambda generator: sg.multinomial(sg.ones(50), 9, generator=generator),
    "exponential_": lambda generator: sg.empty(9).exponential_(generator=generator),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@each_draw
def test_a_seed_fixes_the_stream_and_each_draw_is_new(draw):
    def stream(seed):
        sg.manual_seed(seed)
        return [tuple(draw(None).tolist()) for _ in range(3)]

    assert stream(1) == stream(1)
    assert len({*stream(1), *stream(2)}) == 6


@each_draw
def test_a_compiled_function_draws_what_eager_code_draws(draw):
    eager, own = sg.Generator(5), sg.Generator(5)
    compiled = sg.compile(lambda: draw(own))
    assert [compiled().tolist() for _ in range(4)] == [draw(eager).tolist() for _ in range(4)]
    own.manual_seed(5)
    assert compiled().tolist() == draw(sg.Generator(5)).tolist()


def test_a_generator_leaves_the_default_one_alone():
    sg.rand(3, generator=sg.Generator(1))
    assert sg.rand(3).tolist() == sg.rand(3, generator=sg.Generator(0)).tolist()


def test_a_saved_state_resumes_the_stream():
    generator = sg.Generator(-3)
    sg.rand(2, generator=generator)
    state, pickled = generator.get_state(), pickle.dumps(generator)
    expected = sg.rand(2, generator=generator).tolist()
    assert sg.rand(2, generator=sg.Generator().set_state(state)).tolist() == expected
    assert sg.rand(2, generator=pickle.loads(pickled)).tolist() == expected


def test_generators_without_a_seed_differ():
    assert sg.Generator().initial_seed() != sg.Generator().initial_seed()


def test_consecutive_draws_are_uncorrelated():
    draws = np.array([sg.randn(4000).numpy() for _ in range(6)])
    assert abs(np.corrcoef(draws) - np.eye(6)).max() < 0.07


def test_normal_passes_gradients_to_its_mean_and_spread():
    mean, std = sg.zeros(3, requires_grad=True), sg.ones(3, requires_grad=True)
    sample = sg.normal(mean, std)
    sample.sum().backward()
    assert (mean.grad.tolist(), std.grad.tolist()) == ([1, 1, 1], sample.tolist())


def test_fills_have_the_moments_of_their_distributions():
    x = sg.empty(20_000)
    assert x.uniform_(2, 4).mean().item() == pytest.approx(3, abs=0.03)
    assert x.normal_(1, 3).std().item() == pytest.approx(3, abs=0.1)
    assert x.bernoulli_(0.2).mean().item() == pytest.approx(0.2, abs=0.02)
    assert x.exponential_(4).mean().item() == pytest.approx(0.25, abs=0.01)


def test_bad_generators_and_states_are_refused():
    with pytest.raises(TypeError, match=r"must be an sg\.Generator, not int"):
        sg.rand(2, generator=5)
    with pytest.raises(ValueError, match="state is uint64 of shape"):
        sg.Generator().set_state(sg.zeros(2))
    with pytest.raises(ValueError, match="std must not be negative"):
        sg.normal(0, -1, (2,))


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 2)])
def test_a_draw_is_numpys_philox_stream_of_its_key_traced_or_not(shape):
    def draws():
        return [sg.rand(shape), sg.randn(shape), sg.randint(-3, 1000, shape), sg.randint(2**50, shape)]

    a, b, c, d = (np.random.Generator(np.random.Philox(key=np.uint64([0, count]))) for count in range(4))
    expected = [a.random(shape, "f"), b.standard_normal(shape, "f"), c.integers(-3, 1000, shape)]
    expected.append(d.integers(2**50, size=shape))
    for function in (draws, sg.compile(draws)):
        sg.manual_seed(0)
        np.testing.assert_equal([each.numpy() for each in function()], expected)
