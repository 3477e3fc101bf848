"""Source that builds each distribution and transform, from `D` and the tensors of `ARRAYS`. It suits PyTorch too."""

import numpy as np

_random = np.random.default_rng(0)
_roots = _random.uniform(-1, 1, (2, 3, 3))
ARRAYS = {
    "x": _random.uniform(-2, 2, (2, 3)),
    "y": _random.uniform(-2, 2, 3),
    "a": _random.uniform(0.4, 4, (2, 3)),
    "b": _random.uniform(0.4, 4, 3),
    "p": _random.uniform(0.1, 0.9, (2, 3)),
    "roots": _roots,
    "tril": np.tril(_roots) + 2 * np.eye(3),
}
_SPREAD = "roots @ roots.mT + tril @ tril.mT"

DISTRIBUTIONS = [
    *(f"D.{name}(x, b)" for name in ("Normal", "Laplace", "Cauchy", "Gumbel")),
    *(f"D.{name}(a, b)" for name in ("Gamma", "Beta", "Weibull")),
    *(f"D.{name}(a)" for name in ("Exponential", "Chi2", "Dirichlet", "Poisson", "HalfNormal", "HalfCauchy")),
    *(
        f"D.{name}({form})"
        for name in ("Bernoulli", "Geometric", "Categorical", "OneHotCategorical")
        for form in ("p", "logits=x")
    ),
    "D.Normal(1.5, b)",
    "D.LogNormal(x, p / 2)",
    "D.Uniform(x, x + b)",
    "D.StudentT(a + 6, y, b)",
    "D.Pareto(a, b + 8)",
    "D.InverseGamma(a + 8, b)",
    "D.Binomial(7, p)",
    "D.Binomial(5, logits=x)",
    "D.NegativeBinomial(b, p)",
    "D.NegativeBinomial(3, logits=x)",
    "D.Multinomial(6, p)",
    "D.OneHotCategoricalStraightThrough(logits=x)",
    "D.RelaxedBernoulli(b[0], p)",
    "D.RelaxedBernoulli(b[0], logits=x)",
    "D.RelaxedOneHotCategorical(b[0], p)",
    "D.RelaxedOneHotCategorical(b[0], logits=x)",
    f"D.MultivariateNormal(y, {_SPREAD})",
    f"D.MultivariateNormal(x, precision_matrix=({_SPREAD})[0])",
    "D.MultivariateNormal(x, scale_tril=tril.tril())",
    "D.LowRankMultivariateNormal(x, roots[..., :2], b)",
    "D.Independent(D.Normal(x, b), 1)",
    "D.Independent(D.Bernoulli(p), 2)",
    "D.MixtureSameFamily(D.Categorical(p), D.Normal(x, b))",
    "D.MixtureSameFamily(D.Categorical(logits=x), D.Independent(D.Normal(roots, b), 1))",
    "D.TransformedDistribution(D.Normal(x / 2, p), [D.TanhTransform(), D.AffineTransform(y, -b)])",
    "D.TransformedDistribution(D.Normal(y[0], 1.0), D.AffineTransform(x, b, event_dim=0))",
    "D.TransformedDistribution(D.Normal(x, p), D.StickBreakingTransform())",
    "D.TransformedDistribution(D.Gamma(a, b), [D.ExpTransform().inv, D.ReshapeTransform(b.shape, (1, *b.shape))])",
]

TRANSFORMS = {
    **dict.fromkeys(
        [
            *(f"D.{name}Transform()" for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "Softmax", "StickBreaking")),
            "D.AffineTransform(y, -b)",
            "D.AffineTransform(1.0, -2.0, event_dim=1)",
            "D.CumulativeDistributionTransform(D.Normal(y, b))",
            "D.IndependentTransform(D.ExpTransform(), 1)",
            "D.ReshapeTransform(x.shape, (6,))",
            "D.ComposeTransform([D.TanhTransform(), D.StickBreakingTransform(), D.ExpTransform().inv], cache_size=1)",
            "D.CatTransform([D.ExpTransform(), D.SigmoidTransform()], -1, [1, 2])",
            "D.StackTransform([D.ExpTransform(), D.SigmoidTransform()], 0)",
            *(
                f"D.{registry}(D.constraints.{to})"
                for registry in ("biject_to", "transform_to")
                for to in ("positive", "less_than(y)", "interval(y, y + b)", "simplex", "real_vector")
            ),
        ],
        "x",
    ),
    **dict.fromkeys(["D.PowerTransform(y)", "D.AbsTransform()", "D.SoftplusTransform().inv"], "a"),
    **dict.fromkeys(["D.LowerCholeskyTransform()", "D.transforms.PositiveDefiniteTransform()"], "roots"),
}
"""Each with the name of an input."""


def namespace(library, dtype="float64", arrays=ARRAYS):
    tensors = {name: library.tensor(array.astype(dtype), requires_grad=True) for name, array in arrays.items()}
    return {"D": library.distributions, **tensors}
