"""The Kullback-Leibler divergence, by a rule for each pair of classes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions.categorical import Categorical, Die, OneHotCategorical
from shapegrad.distributions.composite import Independent, TransformedDistribution
from shapegrad.distributions.continuous import EULER, LOG_ROOT_TWO_PI, Cauchy, Gumbel, Laplace, Normal, Uniform
from shapegrad.distributions.counts import Bernoulli, Binomial, Coin, Geometric, Poisson
from shapegrad.distributions.derived import Pareto
from shapegrad.distributions.distribution import Distribution, Shape
from shapegrad.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from shapegrad.distributions.multivariate import Gaussian
from shapegrad.distributions.parameters import filled, sum_rightmost
from shapegrad.nn.functional.activation import logsigmoid
from shapegrad.ops import special
from shapegrad.ops.expectation import expect_same_event

_Rule = Callable[[Any, Any], Tensor]
_R = TypeVar("_R", bound=_Rule)

_RULES: dict[tuple[type, type], _Rule] = {}
_ON_THE_LINE = (Beta, Exponential, Gamma, Gumbel, Laplace, Normal, Pareto, Uniform)
"""Their entropy, their moments and the ends of their support have closed forms, which is all that some rules need."""


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return `KL(p || q)`, in the broadcast batch shape. A pair without a rule raises NotImplementedError."""
    # The rule for the nearest ancestor of `p` wins, and among those, for the nearest of `q`.
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _RULES:
                return _RULES[first, second](p, q)
    raise NotImplementedError(f"no KL divergence of {type(p).__name__} from {type(q).__name__} is registered")


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[_R], _R]:
    """Return a decorator that makes a function `(p, q)` the rule of `kl_divergence` for two classes."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl takes two classes of distributions, not {type_p!r} and {type_q!r}")

    def register(rule: _R) -> _R:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def common_batch(p: Distribution, q: Distribution) -> Shape:
    """Return the shape of a divergence, or raise unless both are distributions of the same kind of event."""
    expect_same_event(p.event_shape, q.event_shape, "the two events")
    if isinstance(p, Die) and isinstance(q, Die):
        expect_same_event((p._num_events,), (q._num_events,), "the two sets of categories")
    return ops.broadcast_shapes(p.batch_shape, q.batch_shape)


def _rule(
    firsts: type[Distribution] | tuple[type[Distribution], ...], second: type[Distribution] | None = None
) -> Callable[[_R], _R]:
    """Register one of ours, by default for a class with itself. The checker relies on the shape that this gives."""

    def register(formula: _R) -> _R:
        def rule(p: Distribution, q: Distribution) -> Tensor:
            shape = common_batch(p, q)
            return ops.broadcast_to(formula(p, q), shape)

        for first in firsts if isinstance(firsts, tuple) else (firsts,):
            _RULES[first, second or first] = rule
        return formula

    return register


def _surprise(chance: Tensor, log_chance: Tensor, other_log: Tensor, is_impossible: Tensor) -> Tensor:
    """One outcome's term: 0 if it cannot happen, infinite if only the other says so. Masks give no NaN gradients."""
    is_void = (chance == 0) | is_impossible
    term = chance * (ops.where(is_void, 0, log_chance) - ops.where(is_void, 0, other_log))
    return ops.where(is_impossible & (chance != 0), math.inf, term)


@_rule((Categorical, OneHotCategorical))
def _categorical(p: Die, q: Die) -> Tensor:
    never = q.logits == -math.inf if q._is_logits else q.probs == 0
    return ops.sum(_surprise(p.probs, p.logits, q.logits, never), -1)


@_rule(Bernoulli)
def _coin(p: Coin, q: Coin) -> Tensor:
    never, always = (q.logits == -math.inf, q.logits == math.inf) if q._is_logits else (q.probs == 0, q.probs == 1)
    heads = _surprise(p.probs, logsigmoid(p.logits), logsigmoid(q.logits), never)
    return heads + _surprise(1 - p.probs, logsigmoid(-p.logits), logsigmoid(-q.logits), always)


@_rule(Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if ops.any(p.total_count < q.total_count):
        raise NotImplementedError("the KL divergence from a Binomial with a larger total_count has no closed form")
    return ops.where(p.total_count > q.total_count, math.inf, p.total_count * _coin(p, q))


@_rule(Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - q.log_prob(filled(q.probs, 0)) - special.xlog1py(p.mean, -q.probs)


@_rule(Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return ops.xlogy(p.rate, p.rate) - ops.xlogy(p.rate, q.rate) - p.rate + q.rate


@_rule(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return -p.entropy() - ops.xlogy(p.probs, q.rate) + q.rate


@_rule(Poisson, Bernoulli)
@_rule(Poisson, Binomial)
def _beyond_the_support(p: Distribution, q: Distribution) -> Tensor:
    return filled(p.mean, math.inf)


@_rule(Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ops.square(ratio) + ops.square((p.loc - q.loc) / q.scale) - 1) / 2 - ops.log(ratio)


@_rule(Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = abs(p.loc - q.loc), p.scale / q.scale
    return ratio * ops.exp(-gap / p.scale) + gap / q.scale - ops.log(ratio) - 1


@_rule(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    distance = p.scale * (2 * ops.exp(-ops.square(z) / 2 - LOG_ROOT_TWO_PI) + z * ops.erf(z / math.sqrt(2)))
    return -p.entropy() + ops.log(2 * q.scale) + distance / q.scale


@_rule(Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return ops.log((ops.square(p.scale + q.scale) + ops.square(p.loc - q.loc)) / (4 * p.scale * q.scale))


@_rule((Gumbel, Normal, Exponential, Gamma, Uniform), Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    decay = ops.exp(_log_mean_decay(p, 1 / q.scale) + q.loc / q.scale)
    return -p.entropy() + ops.log(q.scale) + (p.mean - q.loc) / q.scale + decay


def _log_mean_decay(p: Any, rate: Tensor) -> Tensor:
    """Return the logarithm of the mean of `exp(-rate * x)`."""
    if isinstance(p, Gumbel):
        return ops.lgamma(1 + rate * p.scale) - rate * p.loc
    if isinstance(p, Normal):
        return ops.square(rate * p.scale) / 2 - rate * p.loc
    if isinstance(p, Uniform):
        width = rate * (p.high - p.low)
        return ops.log(-ops.expm1(-width) / width) - rate * p.low
    return -ops.log1p(rate / p.rate) * (p.concentration if isinstance(p, Gamma) else 1)


@_rule(tuple(each for each in _ON_THE_LINE if each is not Normal), Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + ops.square(p.mean - q.loc)) / (2 * q.variance)
    return -p.entropy() + ops.log(q.scale) + LOG_ROOT_TWO_PI + spread


def _if_within(p: Distribution, q: Distribution, divergence: Callable[[], Tensor]) -> Tensor:
    """Return the divergence where the support of `p` lies within that of `q`, and infinity elsewhere."""
    (low, high), (lowest, highest) = (
        (getattr(each.support, "lower_bound", -math.inf), getattr(each.support, "upper_bound", math.inf))
        for each in (p, q)
    )
    is_within = (low >= lowest) & (high <= highest)
    return _beyond_the_support(p, q) if is_within is False else ops.where(is_within, divergence(), math.inf)


def _mean_log(p: Any) -> Tensor:
    """Return the mean of `log(x)`, for a distribution of positive numbers."""
    if isinstance(p, Beta):
        return p._as_dirichlet()._mean_log()[..., 0]
    if isinstance(p, Pareto):
        return ops.log(p.scale) + 1 / p.alpha
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    return (ops.digamma(p.concentration) if isinstance(p, Gamma) else -EULER) - ops.log(p.rate)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (ops.xlogy(high, abs(high)) - ops.xlogy(low, abs(low))) / (high - low) - 1


@_rule(_ON_THE_LINE, Uniform)
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _if_within(p, q, lambda: q.entropy() - p.entropy())


@_rule(_ON_THE_LINE, Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _if_within(p, q, lambda: -p.entropy() - ops.log(q.rate) + q.rate * p.mean)


@_rule(_ON_THE_LINE, Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    a, rate = q.concentration, q.rate
    return _if_within(
        p, q, lambda: -p.entropy() + ops.lgamma(a) - a * ops.log(rate) - (a - 1) * _mean_log(p) + rate * p.mean
    )


@_rule(_ON_THE_LINE, Pareto)
def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    if not isinstance(p, (Pareto, Uniform)):
        return _beyond_the_support(p, q)
    alpha = q.alpha
    return _if_within(
        p, q, lambda: -p.entropy() - ops.log(alpha) - alpha * ops.log(q.scale) + (alpha + 1) * _mean_log(p)
    )


@_rule(_ON_THE_LINE, Beta)
def _to_beta(p: Distribution, q: Beta) -> Tensor:
    if not isinstance(p, (Beta, Uniform)):
        return _beyond_the_support(p, q)
    a, b = q.concentration1, q.concentration0

    rest = p._as_dirichlet()._mean_log()[..., 1] if isinstance(p, Beta) else _mean_log_between(1 - p.high, 1 - p.low)
    return _if_within(p, q, lambda: -p.entropy() + special.betaln(a, b) - (a - 1) * _mean_log(p) - (b - 1) * rest)


@_rule(Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_normaliser() - p._log_normaliser() + ops.sum((p.concentration - q.concentration) * p._mean_log(), -1)


@_rule(Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    # By the columns of the factor, and not by the precision, which would lose twice as many digits.
    columns = ops.moveaxis(ops.broadcast_to(p.scale_tril, (*common_batch(p, q), *p.event_shape * 2)), -1, 0)
    trace = ops.sum(q._mahalanobis(columns), 0)
    return (trace + q._mahalanobis(p.loc - q.loc) - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@_rule(Independent)
def _independent(p: Independent[Distribution], q: Independent[Distribution]) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the KL divergence of two Independent needs the same reinterpreted_batch_ndims")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_rule(TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms:
        raise NotImplementedError("the KL divergence of two transformed distributions needs equal transforms")
    return kl_divergence(p.base_dist, q.base_dist)
