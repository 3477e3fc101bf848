"""Each source is evaluated in both libraries, and must give the same values and the same gradients."""

import itertools
from operator import attrgetter

import numpy as np
import pytest

import shapegrad as sg
from tests.distributions.cases import ARRAYS, DISTRIBUTIONS, TRANSFORMS, namespace

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

QUERIES = [
    *("d.mean", "d.mode", "d.variance", "d.stddev", "d.entropy()", "d.perplexity()", "d.log_prob(value)"),
    *("d.log_prob(value[0])", "d.cdf(value)", "d.icdf(p)", "d.enumerate_support()", "d.enumerate_support(False)"),
    *("d.probs", "d.logits", "d.scale_tril", "d.covariance_matrix", "d.precision_matrix", "d.support.check(value)"),
    *(f"d.expand((4, *d.batch_shape)).{query}" for query in ("log_prob(value[0])", "mean", "entropy()")),
]


def outcome(library, source, query, value=None):
    """Return the result and, where PyTorch has them, its gradients."""
    names = namespace(library)
    names |= {"d": eval(source, names), "value": None if value is None else library.tensor(value)}
    result = eval(query, names)
    if result.requires_grad and np.isfinite(result.detach().numpy()).all():
        weights = np.random.default_rng(0).uniform(-1, 1, tuple(result.shape))
        try:
            (result * library.tensor(weights)).sum().backward()
        except NotImplementedError:
            return [result.detach().numpy()]
        gradients = [
            np.zeros(array.shape) if names[name].grad is None else names[name].grad for name, array in ARRAYS.items()
        ]
        return [result.detach().numpy(), *map(np.asarray, gradients)]
    return [result.detach().numpy()]


def compare(source, query, value=None):
    """Tell whether PyTorch has an answer, and hold ours to it."""
    try:
        expected = outcome(torch, source, query, value)
    except (NotImplementedError, AttributeError):
        return False
    for ours, theirs in zip(outcome(sg, source, query, value), expected, strict=False):
        # Where PyTorch keeps a float32 constant or a default dtype, so much of it shows.
        np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=2e-6, err_msg=f"{source}: {query}")
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), query
    return True


@pytest.mark.parametrize("source", DISTRIBUTIONS)
def test_a_distribution_answers_as_pytorchs_does(source):
    ours, theirs = eval(source, namespace(sg)), eval(source, namespace(torch))
    for name in (
        "batch_shape",
        "event_shape",
        "has_rsample",
        "has_enumerate_support",
        "support.event_dim",
        "support.is_discrete",
    ):
        assert attrgetter(name)(ours) == attrgetter(name)(theirs), name
    value, sample = ours.sample((5,)).numpy(), theirs.sample((5,)).numpy()
    assert (value.shape, value.dtype) == (sample.shape, sample.dtype)
    assert sum(compare(source, query, value) for query in QUERIES) >= 4


@pytest.mark.parametrize(("source", "name"), TRANSFORMS.items())
def test_a_transform_answers_as_pytorchs_does(source, name):
    ours, theirs = eval(source, namespace(sg)), eval(source, namespace(torch))
    shape = ARRAYS[name].shape
    for query in (
        "bijective",
        "domain.event_dim",
        "codomain.event_dim",
        f"forward_shape({shape})",
        f"inv.inverse_shape({shape})",
    ):
        assert eval(f"d.{query}", {"d": ours}) == eval(f"d.{query}", {"d": theirs}), query
    queries = (
        "d(X)",
        "d.inv(d(X) * 1)",
        "d.log_abs_det_jacobian(X, d(X))",
        "d.inv.log_abs_det_jacobian(d(X), X)",
        "X * d.sign",
    )
    assert sum(compare(source, query.replace("X", name)) for query in queries) >= 2


ON_THE_LINE = [
    *(
        "Normal(X, A)",
        "Laplace(X, A)",
        "Gumbel(X, A)",
        "Cauchy(X, A)",
        "Gamma(A, A + 1)",
        "Beta(A, A * 2)",
        "Exponential(A)",
    ),
    *(
        "Pareto(A, A + 2)",
        "Uniform(X, X + A)",
        "Uniform(A / 9, A / 5)",
        "Uniform(A / A * -9, 9.0)",
        "Uniform(A + 4, 9.0)",
    ),
]
FAMILIES = [
    ON_THE_LINE,
    ["Bernoulli(A / 5)", "Bernoulli(logits=X)", "Poisson(A)", "Geometric(A / 5)", "Binomial(4, logits=X)"],
    ["Categorical(A)", "Categorical(logits=X)", "OneHotCategorical(A)", "Dirichlet(A)"],
    ["LogNormal(X, A)", "HalfNormal(A)", "Independent(D.Normal(X, A), 1)"],
    ["MultivariateNormal(X, scale_tril=tril.tril() * A[..., None])", "LowRankMultivariateNormal(X, roots[0], A)"],
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[0])
def test_divergences_are_pytorchs(family):
    found = 0
    for first, second in itertools.product(family, repeat=2):
        p, q = first.replace("X", "x").replace("A", "a"), second.replace("X", "x.flip(0)").replace("A", "a.flip(1)")
        found += compare(f"D.{p}", f"D.kl_divergence(d, D.{q})")
    assert found >= len(family)
