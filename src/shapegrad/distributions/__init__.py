"""Probability distributions, as in PyTorch: samples, densities, entropies and divergences, with gradients."""

# ruff: noqa: F403, F405

import shapegrad._methods  # noqa: F401
from shapegrad.distributions import constraints, transforms
from shapegrad.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from shapegrad.distributions.composite import Independent, MixtureSameFamily, TransformedDistribution
from shapegrad.distributions.constraint_registry import biject_to, transform_to
from shapegrad.distributions.continuous import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from shapegrad.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from shapegrad.distributions.derived import HalfCauchy, HalfNormal, InverseGamma, LogNormal, Pareto, Weibull
from shapegrad.distributions.distribution import Distribution
from shapegrad.distributions.gamma import Beta, Chi2, Dirichlet, Exponential, Gamma
from shapegrad.distributions.kl import kl_divergence, register_kl
from shapegrad.distributions.multivariate import LowRankMultivariateNormal, MultivariateNormal
from shapegrad.distributions.relaxed import (
    ExpRelaxedCategorical,
    LogitRelaxedBernoulli,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from shapegrad.distributions.transforms import *

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpRelaxedCategorical",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "LogitRelaxedBernoulli",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "biject_to",
    "constraints",
    "identity_transform",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
]
