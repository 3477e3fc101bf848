"""Seeded statistical tests. Each bound is so wide that a right sampler fails it with one seed in thousands."""

import math

import numpy as np
import pytest
import scipy.stats

import shapegrad as sg
from shapegrad import distributions as D
from shapegrad.graph.python.control import unobserved
from tests.distributions.cases import ARRAYS, DISTRIBUTIONS, namespace

COUNT = 4000
SIGMAS = 4.5
KOLMOGOROV = 2.3 / math.sqrt(COUNT)


def answers(query):
    """Return the sources for which `query(d)` is implemented and finite."""

    def is_answered(source):
        try:
            return bool(query(eval(source, namespace(sg))).isfinite().all())
        except (NotImplementedError, AttributeError):
            return False

    return [source for source in DISTRIBUTIONS if is_answered(source)]


def assert_averages(samples, expected):
    samples = np.asarray(samples, np.float64)
    error = samples.std(0) / math.sqrt(len(samples))
    assert (np.abs(samples.mean(0) - np.asarray(expected)) <= SIGMAS * error + 1e-5).all()


@pytest.mark.parametrize("source", answers(lambda d: d.variance))
def test_samples_have_the_mean_and_the_variance(source):
    d = eval(source, namespace(sg, "float32"))
    samples = d.sample((COUNT,))
    assert (samples.dtype, samples.requires_grad) == (sg.float32, False)
    assert_averages(samples, d.mean.detach())
    assert_averages((samples - d.mean.detach()) ** 2, d.variance.detach())


@pytest.mark.parametrize("source", answers(lambda d: d.entropy()))
def test_the_mean_surprise_of_samples_is_the_entropy(source):
    d = eval(source, namespace(sg))
    assert_averages(-d.log_prob(d.sample((COUNT,))).detach(), d.entropy().detach())


@pytest.mark.parametrize("source", answers(lambda d: d.cdf(d.sample())))
def test_the_distribution_function_of_samples_is_uniform(source):
    d = eval(source, namespace(sg))
    shares = d.cdf(d.sample((COUNT,))).detach().numpy()
    assert scipy.stats.kstest(shares, "uniform").statistic.max() < KOLMOGOROV


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (lambda: D.Beta(0.3, 0.6).sample((COUNT,)), scipy.stats.beta(0.3, 0.6)),
        (lambda: D.Gamma(0.08, 2.0).sample((COUNT,)), scipy.stats.gamma(0.08, scale=0.5)),
        (lambda: D.Gamma(1e6, 1.0).sample((COUNT,)), scipy.stats.gamma(1e6)),
        (lambda: D.StudentT(0.7).sample((COUNT,)), scipy.stats.t(0.7)),
        (lambda: D.Dirichlet(sg.tensor([0.2, 1, 3])).sample((COUNT,))[:, 0], scipy.stats.beta(0.2, 4)),
        (lambda: D.LogitRelaxedBernoulli(0.5, logits=1.0).sample((COUNT,)), scipy.stats.logistic(2, 2)),
    ],
)
def test_samples_follow_scipys_distribution(build, reference):
    assert scipy.stats.kstest(build().numpy(), reference.cdf).statistic < KOLMOGOROV


@pytest.mark.parametrize("count", [1, 9])
def test_categories_come_up_as_often_as_their_chances_say(count):
    probs = sg.tensor([0.2, 0, 0.7, 0.1])
    assert_averages(sg.eye(4)[D.Categorical(probs.expand(COUNT, 4)).sample((count,)).flatten()], probs)
    assert_averages(sg.eye(4)[D.RelaxedOneHotCategorical(0.5, probs).sample((COUNT,)).argmax(-1)], probs)


def test_tiny_concentrations_put_a_dirichlet_in_its_corners():
    samples = D.Dirichlet(sg.tensor([1e-4, 3e-4])).sample((COUNT,))
    assert (samples.amax(-1) > 0.99).float().mean() > 0.99
    assert_averages(samples, [0.25, 0.75])


def test_the_samples_of_a_multivariate_normal_have_its_covariance():
    names = namespace(sg)
    for d in (
        D.MultivariateNormal(names["y"], scale_tril=names["tril"]),
        D.LowRankMultivariateNormal(names["x"], names["roots"], names["b"]),
    ):
        centred = (d.sample((COUNT,)) - d.mean).detach()
        assert_averages(centred[..., None] * centred[..., None, :], d.covariance_matrix.detach())


@pytest.mark.parametrize(
    "source", [each for each in answers(lambda d: d.rsample() + d.variance) if "Straight" not in each]
)
def test_the_gradients_of_samples_average_to_those_of_the_moments(source):
    def gradients(moments):
        names = namespace(sg)
        first, second = moments(eval(source, names))
        weights = sg.linspace(1, 2, first.size, dtype="float64").reshape(first.shape)
        found = sg.gradients(((first + second / 4) * weights).sum())
        return np.concatenate([found[names[name]].numpy().ravel() for name in ARRAYS if names[name] in found])

    def of_samples(d):
        samples = d.rsample((150,))
        return samples.mean(0), (samples**2).mean(0)

    assert_averages([gradients(of_samples) for _ in range(20)], gradients(lambda d: (d.mean, d.variance + d.mean**2)))


@pytest.mark.parametrize("source", [each for each in DISTRIBUTIONS if "(logits=" not in each])
def test_a_compiled_function_draws_the_numbers_that_eager_code_does(source):
    names = namespace(sg, "float32")
    build = eval(f"lambda {', '.join(ARRAYS)}: {source}", {"D": D})

    in_python = []

    def draw(*tensors):
        unobserved(in_python.append, None)
        d = build(*tensors)
        d = d.expand((2, *d.batch_shape))
        sample = d.rsample((4,)) if d.has_rsample else d.sample((4,))
        return sample, d.log_prob(sample)

    runs = []
    for function in (draw, sg.compile(draw)):
        sg.manual_seed(1)
        runs.append([function(*[names[name].detach() for name in ARRAYS]) for _ in range(3)])
    assert len(in_python) == 3 + 1
    assert runs[1][1][0].tolist() != runs[1][2][0].tolist()
    for ours, expected in zip(runs[1][2], runs[0][2], strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("source", DISTRIBUTIONS)
@pytest.mark.filterwarnings("error::shapegrad.VmapWarning")
def test_vmap_gives_each_sample_its_own_draw_and_density(source):
    names = namespace(sg)

    def draw(x):
        d = eval(source, names | {"x": x})
        sample = d.sample((20,))
        return sample, d.log_prob(sample)

    samples, densities = sg.vmap(draw, randomness="different")(sg.stack([names["x"]] * 2))
    assert samples[0].tolist() != samples[1].tolist()
    np.testing.assert_allclose(densities.detach(), eval(source, names).log_prob(samples).detach(), rtol=1e-9)


@pytest.mark.parametrize("name", ["Exponential", "Laplace", "Gumbel", "Cauchy", "Geometric", "RelaxedBernoulli"])
def test_bfloat16_samples_are_float32_ones_rounded(name):
    def samples(dtype):
        sg.manual_seed(0)
        half = sg.tensor(0.5, dtype=dtype)
        return getattr(D, name)(*[half] * (1 if name in ("Exponential", "Geometric") else 2)).sample((COUNT,))

    narrow = samples("bfloat16")
    assert narrow.dtype == sg.bfloat16
    np.testing.assert_allclose(narrow.float().numpy(), samples("float32").numpy(), rtol=0.1, atol=1e-2)
