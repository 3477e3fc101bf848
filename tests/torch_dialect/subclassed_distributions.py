"""Distributions as reinforcement-learning code writes them for PyTorch."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import distributions as pyd
from torch.distributions import constraints
from torch.distributions.categorical import Categorical
from torch.distributions.kl import kl_divergence
from torch.distributions.normal import Normal
from torch.distributions.transforms import CatTransform, Transform
from torch.distributions.utils import _standard_normal, broadcast_all, lazy_property


class Masked(Categorical):
    def __init__(self, logits, masks):
        self.masks = masks
        super().__init__(logits=torch.where(masks, logits, torch.tensor(-1e8)))

    def log_probs(self, actions):
        return super().log_prob(actions.squeeze(-1)).view(actions.size(0), 1)

    def entropy(self):
        return -torch.where(self.masks, self.logits * self.probs, 0.0).sum(dim=-1, keepdim=True)

    def mode(self):
        return super().logits.max(dim=-1, keepdim=True)[1]


class Tanh(Transform):
    domain = constraints.real
    codomain = constraints.interval(-1.0, 1.0)
    bijective = True
    sign = +1

    def __eq__(self, other):
        return isinstance(other, Tanh)

    def _call(self, x):
        return x.tanh()

    def _inverse(self, y):
        return 0.5 * (y.log1p() - (-y).log1p())

    def log_abs_det_jacobian(self, x, y):
        return 2.0 * (math.log(2.0) - x - F.softplus(-2.0 * x))


class Squashed(pyd.transformed_distribution.TransformedDistribution):
    def __init__(self, loc, scale):
        self.loc = loc
        self.base_dist = pyd.Normal(loc, scale)
        super().__init__(self.base_dist, [Tanh(cache_size=1)])

    @property
    def mean(self):
        mu = self.loc
        for transform in self.transforms:
            mu = transform(mu)
        return mu


class Clipped(Normal):
    def rsample(self, sample_shape=()):
        noise = _standard_normal(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise.clamp(0, 0)


class Logistic(pyd.Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    support = constraints.real

    def __init__(self, loc, scale, validate_args=None):
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.size(), validate_args=validate_args)

    @lazy_property
    def log_scale(self):
        return self.scale.log()

    def expand(self, batch_shape, _instance=None):
        new = self._get_checked_instance(Logistic, _instance)
        new.loc, new.scale = self.loc.expand(batch_shape), self.scale.expand(batch_shape)
        super(Logistic, new).__init__(torch.Size(batch_shape), validate_args=False)
        return new

    def log_prob(self, value):
        if self._validate_args:
            self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return -z - 2 * F.softplus(-z) - self.log_scale


def scores(x: Float[torch.Tensor, "b 3"], p: Float[torch.Tensor, "b 3"]) -> Float[torch.Tensor, "b 9"]:
    masked, squashed = Masked(x, p > p.mean(dim=1, keepdim=True)), Squashed(x / 2, p)
    wide = Logistic(x, 2.0).expand((4, *x.shape))
    joined = CatTransform([Tanh(), pyd.ExpTransform()], dim=1, lengths=[1, 2])
    columns = [
        masked.log_probs(masked.mode()),
        masked.entropy(),
        squashed.log_prob(squashed.mean).sum(dim=-1, keepdim=True),
        squashed.log_prob(p).std(dim=-1, keepdim=True),
        Clipped(x, p).rsample((2,)).mean(dim=0).var(1, keepdim=True),
        pyd.Independent(wide, 1).log_prob(p).mean(dim=0).unsqueeze(1),
        kl_divergence(Normal(x, p), Normal(0, 1)).max(dim=1, keepdim=True).values,
        joined(x).std(dim=1, keepdim=True),
        Normal(0, 1).mean.repeat(x.size(0), 1) + torch.Size([2]).numel() * Normal(x, p).event_shape.numel(),
    ]
    return torch.cat(columns, dim=1)
