# fmt: off
import math

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad import distributions as D
from shapegrad.distributions import Categorical, Independent, Normal, constraints, kl_divergence


class Policy(nn.Module):
    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.mean = nn.Linear(features, actions)
        self.log_std = nn.Parameter(sg.zeros(actions))

    def forward(self, state: Float[Tensor, "b features"]) -> Normal:  # proved
        return Normal(self.mean(state), self.log_std.exp())

    def score(self, state: Float[Tensor, "b features"], taken: Float[Tensor, "b actions"]) -> Float[Tensor, "b"]:  # proved
        return self(state).log_prob(taken).sum(-1)

    def unsummed(self, state: Float[Tensor, "b features"], taken: Float[Tensor, "b actions"]) -> Float[Tensor, "b"]:
        return self(state).log_prob(taken)  # error: (b, actions)


def choose(logits: Float[Tensor, "b k"]) -> tuple[Int[Tensor, "b"], Float[Tensor, "b"]]:  # proved
    d = Categorical(logits=logits)
    action = d.sample()
    return action, d.log_prob(action) + d.entropy()


def column_of_actions(logits: Float[Tensor, "b k"], action: Int[Tensor, "b 1"]) -> Tensor:
    return Categorical(logits=logits).log_prob(action).mean()  # error: shape-broadcast


def column_of_means(mean: Float[Tensor, "b 1"], y: Float[Tensor, "b"]) -> Tensor:
    return Normal(mean, 1.0).log_prob(y).mean()  # error: shape-broadcast


def all_pairs(mean: Float[Tensor, "b"], y: Float[Tensor, "b"]) -> Float[Tensor, "b b"]:  # proved
    return Normal(mean, 1.0).log_prob(y[:, None])


def all_pairs_of_means(mean: Float[Tensor, "b"], y: Float[Tensor, "b"]) -> Tensor:  # proved
    return Normal(mean[:, None], 1.0).log_prob(y).mean()


def other_scale(mean: Float[Tensor, "b d"], scale: Float[Tensor, "b e"]) -> Tensor:
    return Normal(mean, scale).sample()  # error: d against e


def other_event(mean: Float[Tensor, "b 3"], x: Float[Tensor, "b 1"]) -> Tensor:
    return D.MultivariateNormal(mean, sg.eye(3)).log_prob(x)  # error: sizes of the value and the event (3,)


def other_covariance(mean: Float[Tensor, "b 3"]) -> Tensor:
    return D.MultivariateNormal(mean, sg.eye(4)).sample()  # error: 3 against 4


def too_many_axes(mean: Float[Tensor, "b"]) -> Tensor:
    return Independent(Normal(mean, 1.0), 2).sample()  # error: no 2 axes to reinterpret


def other_events(mean: Float[Tensor, "b d"]) -> Tensor:
    return kl_divergence(Independent(Normal(mean, 1.0), 1), Normal(0.0, 1.0))  # error: numbers of axes


def other_categories(p: Float[Tensor, "b 4"], q: Float[Tensor, "b 5"]) -> Tensor:
    return kl_divergence(Categorical(p), Categorical(q))  # error: 4 against 5


def other_components(weights: Float[Tensor, "b k"], means: Float[Tensor, "b k d"]) -> Tensor:
    return D.MixtureSameFamily(Categorical(weights), Normal(means, 1.0)).sample()  # error: Independent moves


def mixture(weights: Float[Tensor, "b k"], means: Float[Tensor, "b k d"], n: int) -> Float[Tensor, "n b d"]:  # proved
    return D.MixtureSameFamily(Categorical(weights), Independent(Normal(means, 1.0), 1)).sample((n,))


def any_batch(mean: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch"]:  # proved
    d = Independent(Normal(mean, 1.0), 1)
    return d.log_prob(d.rsample()) + kl_divergence(d, d)


def given(d: Normal, e: Categorical, x: Float[Tensor, "n"], i: Int[Tensor, "n"]) -> Float[Tensor, "b n"]:  # unchecked: unknown
    return d.log_prob(x) + e.log_prob(i) + e.entropy() + d.rsample((3,))[0] + kl_divergence(d, Normal(0.0, 1.0))


def given_vectors(d: D.MultivariateNormal, e: Independent, x: Float[Tensor, "n"]) -> Float[Tensor, "b"]:  # unchecked: unknown
    return d.log_prob(x) + e.log_prob(x)


class Squash(D.Transform):
    domain = constraints.real
    codomain = constraints.interval(-1.0, 1.0)
    bijective = True

    def _call(self, x):
        return x.tanh()

    def _inverse(self, y):
        return y.atanh()

    def log_abs_det_jacobian(self, x, y):
        return 2 * (math.log(2) - x - nn.functional.softplus(-2 * x))


class Squashed(D.TransformedDistribution):
    def __init__(self, loc, scale):
        self.loc = loc
        super().__init__(Normal(loc, scale), [Squash(cache_size=1)])


def soft_actor(mean: Float[Tensor, "b a"], std: Float[Tensor, "b a"]) -> Float[Tensor, "b 1"]:  # proved
    d = Squashed(mean, std)
    return d.log_prob(d.rsample()).sum(-1, keepdims=True)


def shares_of_the_batch(counts: Float[Tensor, "b k"]) -> Tensor:
    return D.Dirichlet(counts.T).rsample()  # error: softmax runs across the batch axis
