"""Validation, edge values and users' subclasses."""

import copy
import math
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import distributions as D
from shapegrad.distributions import constraints

ONES = sg.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: D.Normal(0.0, sg.tensor([1.0, -2])),
            r"Normal: scale must satisfy GreaterThan\(lower_bound=0.0\), but it holds -2.0",
        ),
        (lambda: D.Normal(math.nan, 1.0), "loc must satisfy Real"),
        (lambda: D.Normal([0.0], 1.0), "a tensor or a number, not a list"),
        (lambda: D.Normal(0.0, 1.0).log_prob(0.5), "must be a tensor"),
        (lambda: D.Normal(ONES, sg.ones(2)), "3 against 2"),
        (lambda: D.Normal(ONES, 1.0).expand((4, 3)), "2 against 4"),
        (lambda: D.Uniform(1.0, 1.0), "low must satisfy LessThan"),
        (lambda: D.Uniform(0.0, 1.0).log_prob(sg.tensor(2.0)), "the value must satisfy Interval"),
        (lambda: D.Bernoulli(0.5, 0.5), "either `probs` or `logits`"),
        (lambda: D.Bernoulli(0.5).log_prob(sg.tensor(0.5)), "Boolean"),
        (lambda: D.Geometric(0.0), "probs must satisfy GreaterThan"),
        (lambda: D.Poisson(1.0).log_prob(sg.tensor(0.5)), "IntegerInterval"),
        (lambda: D.Categorical(sg.tensor([-1.0, 2])), "Simplex"),
        (lambda: D.Categorical(logits=sg.full((2,), -math.inf)), "logits must satisfy"),
        (lambda: D.Categorical(ONES).log_prob(sg.tensor(3)), "upper_bound=2"),
        (lambda: D.Categorical(sg.tensor(1.0)), "at least 1 axis"),
        (lambda: D.Dirichlet(ONES).log_prob(ONES), "Simplex"),
        (lambda: D.MultivariateNormal(ONES, sg.ones(3, 3) - sg.eye(3)), "PositiveDefinite"),
        (lambda: D.MultivariateNormal(ONES, scale_tril=sg.ones(3, 3)), "LowerCholesky"),
        (lambda: D.MultivariateNormal(ONES), "exactly one of"),
        (lambda: D.TransformedDistribution(D.Normal(0.0, 1.0), D.StickBreakingTransform()), "need samples with 1 axes"),
        (lambda: D.ReshapeTransform((2,), (1, 2))(ONES), "does not end in"),
        (lambda: D.kl_divergence(D.Categorical(ONES), D.Categorical(ONES[:, :1])), "3 against 1"),
    ],
)
def test_bad_input_raises_a_value_error_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_validation_can_be_turned_off(monkeypatch):
    assert D.Uniform(0.0, 1.0, validate_args=False).log_prob(sg.tensor(2.0)).item() == -math.inf
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Normal(0.0, -1.0).entropy().isnan()
    with pytest.raises(ValueError, match="scale"):
        D.Normal(0.0, -1.0, validate_args=True)


def test_a_compiled_function_validates_at_each_call():
    entropy = sg.compile(lambda scale: D.Normal(0.0, scale).entropy())
    for _ in range(3):
        entropy(ONES)
    with pytest.raises(ValueError, match="scale must satisfy"):
        entropy(-ONES)


def test_masked_categories_leave_values_and_gradients_finite():
    logits = sg.zeros(3, requires_grad=True)
    d = D.Categorical(logits=logits.masked_fill(sg.tensor([False, True, False]), -math.inf))
    uniform = D.Categorical(sg.ones(3))
    total = 5 * (d.entropy() + D.kl_divergence(d, d) + D.kl_divergence(d, uniform) + d.log_prob(sg.tensor(0)))
    total.backward()
    assert total.item() == pytest.approx(5 * math.log(1.5))
    np.testing.assert_allclose(logits.grad, [2.5, 0, -2.5], atol=1e-6)
    assert D.kl_divergence(uniform, d).item() == math.inf


def test_extreme_logits_keep_their_digits():
    d = D.Bernoulli(logits=sg.tensor([30.0, -30, math.inf, -math.inf]))
    np.testing.assert_allclose(d.log_prob(sg.tensor([1.0, 1, 1, 1])), [-math.exp(-30), -30, 0, -math.inf], rtol=1e-5)
    assert d.entropy()[2:].tolist() == [0, 0]
    assert D.kl_divergence(D.Bernoulli(0.5), D.Bernoulli(logits=30.0)).item() == pytest.approx(15 - math.log(2))


def test_extreme_degrees_of_freedom_stay_accurate_and_finite():
    assert D.StudentT(1e6).log_prob(sg.tensor(0.0)).item() == pytest.approx(-math.log(2 * math.pi) / 2, abs=1e-5)
    assert sg.grad(lambda df: D.StudentT(df).rsample((100,)).tanh().sum())(sg.tensor(1e-6)).isfinite()


def test_labels_may_be_too_narrow_to_count_the_categories():
    label = sg.tensor(1, dtype="uint8")
    assert D.Categorical(sg.ones(300)).log_prob(label).item() == pytest.approx(-math.log(300))


def test_a_nearly_singular_gaussian_does_not_diverge_from_itself():
    x = sg.linspace(0, 1, 40)
    d = D.MultivariateNormal(x, sg.exp(-((x[:, None] - x) ** 2)) + 1e-5 * sg.eye(40))
    assert D.kl_divergence(d, d).item() == pytest.approx(0, abs=1e-3)


def test_even_odds_have_the_right_curvature():
    def log_prob(logit):
        return D.Bernoulli(logits=logit).log_prob(sg.tensor(1.0))

    assert [f(sg.tensor(0.0)).item() for f in (sg.grad(log_prob), sg.grad(sg.grad(log_prob)))] == [0.5, -0.25]


def test_a_distribution_follows_its_parameter_through_many_steps():
    loc = sg.zeros(2, requires_grad=True)
    d, optimizer = D.Normal(loc, 1.0), sg.optim.SGD([loc], lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        (-d.log_prob(sg.ones(2)).sum()).backward()
        optimizer.step()
    assert d.mean.tolist() == [0.875, 0.875]


def test_a_form_that_is_first_read_without_gradients_still_has_them():
    d = D.Bernoulli(logits=sg.zeros(2, requires_grad=True))
    with sg.no_grad():
        d.sample()
    assert d.probs.requires_grad


def test_numbers_take_the_dtype_of_the_tensors_and_integers_become_floats():
    assert D.Normal(sg.zeros(1, dtype="float64"), 0.1).scale.item() == 0.1
    assert D.Normal(sg.tensor(0), 0.5).stddev.item() == 0.5
    assert D.Categorical(sg.tensor([1, 3])).probs.tolist() == [0.25, 0.75]


def test_a_cache_makes_the_inverse_of_a_saturated_sample_exact():
    d = D.TransformedDistribution(D.Normal(sg.full((4,), 20.0), 1.0), D.TanhTransform(cache_size=1))
    assert d.log_prob(d.rsample()).isfinite().all()


def test_transforms_are_equal_by_their_settings():
    assert D.ExpTransform().inv == D.ExpTransform().inv != D.ExpTransform() != D.TanhTransform()
    assert D.AffineTransform(ONES, 2.0) == D.AffineTransform(sg.ones(2, 3), 2.0) != D.AffineTransform(ONES, 3.0)


def test_a_copy_gives_the_same_density():
    d = D.TransformedDistribution(D.Independent(D.Gamma(ONES, 2.0), 1), D.ExpTransform().inv)
    for other in (copy.deepcopy(d), pickle.loads(pickle.dumps(d))):
        assert other.log_prob(ONES).tolist() == d.log_prob(ONES).tolist()


class Point(D.Distribution):
    arg_constraints = {"at": constraints.positive}

    def __init__(self, at):
        self.at = at
        super().__init__(at.shape)

    def rsample(self, sample_shape=()):
        return self.at.expand(self._extended_shape(sample_shape))


class Wide(D.Normal):
    pass


def test_a_subclass_gets_validation_sampling_and_the_nearest_rule():
    with pytest.raises(ValueError, match="Point: at must satisfy"):
        Point(-ONES)
    assert Point(ONES).sample((4,)).shape == (4, 2, 3)
    assert repr(Point(ONES)) == "Point(at: (2, 3))"
    with pytest.raises(NotImplementedError, match="Point has no expand"):
        Point(ONES).expand((4, 2, 3))
    with pytest.raises(NotImplementedError, match="of Point from Normal"):
        D.kl_divergence(Point(ONES), D.Normal(0.0, 1.0))
    D.register_kl(Point, D.Distribution)(lambda p, q: "any")
    D.register_kl(Point, Wide)(lambda p, q: "wide")
    assert [D.kl_divergence(Point(ONES), kind(0.0, 1.0)) for kind in (D.Normal, Wide)] == ["any", "wide"]
    assert D.kl_divergence(Wide(1.0, 1.0), D.Normal(0.0, 1.0)).item() == 0.5
