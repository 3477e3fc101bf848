"""Denoising diffusion: a noise schedule, timestep embeddings, and a network with scale-and-shift conditioning."""

import math
import typing as t

from jaxtyping import Float as F32
from jaxtyping import Int

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as fn

Batch: t.TypeAlias = F32[sg.Tensor, "batch channels height width"]
Steps: t.TypeAlias = Int[sg.Tensor, " batch"]


def extract(table: sg.Tensor, steps: sg.Tensor, shape: tuple[int, ...]) -> sg.Tensor:
    return table[steps].reshape(steps.shape[0], *((1,) * (len(shape) - 1)))


def timestep_embedding(steps: Steps, dim: int) -> F32[sg.Tensor, "batch {dim}"]:
    half = dim // 2
    freqs = sg.exp(-math.log(10000) * sg.arange(half, dtype=sg.float32) / half)
    args = steps[:, None].float() * freqs[None]
    embedding = sg.concat([sg.cos(args), sg.sin(args)], axis=-1)
    if dim % 2:
        embedding = sg.concat([embedding, sg.zeros_like(embedding[:, :1])], axis=-1)
    return embedding


class ResBlock(nn.Module):
    def __init__(self, dim: int, dim_out: int, *, time_dim: int, groups: int = 2) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(time_dim, dim_out * 2))
        self.conv1 = nn.Conv2d(dim, dim_out, 3, padding=1)
        self.norm = nn.GroupNorm(groups, dim_out)
        self.conv2 = nn.Conv2d(dim_out, dim_out, 3, padding="same")
        self.res_conv = nn.Conv2d(dim, dim_out, 1) if dim != dim_out else nn.Identity()

    def forward(self, x: Batch, time: F32[sg.Tensor, "batch time"]) -> F32[sg.Tensor, "batch out height width"]:
        scale, shift = self.mlp(time)[:, :, None, None].chunk(2, axis=1)
        h = self.norm(self.conv1(x)) * (scale + 1) + shift
        return self.conv2(fn.silu(h)) + self.res_conv(x)


class SpatialAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Conv2d(channels, 3 * channels, 1)
        self.out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Batch) -> Batch:
        b, c, h, w = x.shape
        q, k, v = self.qkv(x).reshape(b, 3 * c, h * w).split(c, axis=1)
        weights = fn.softmax(sg.einsum("bci,bcj->bij", q, k) / math.sqrt(c), axis=2)
        mixed = sg.einsum("bij,bcj->bci", weights, v)
        return x + self.out(mixed.reshape(b, c, h, w))


class Denoiser(nn.Module):
    def __init__(self, channels: int, dim: int) -> None:
        super().__init__()
        self.dim = dim
        time_dim = dim * 4
        self.time_mlp = nn.Sequential(nn.Linear(dim, time_dim), nn.GELU(), nn.Linear(time_dim, time_dim))
        self.first = ResBlock(channels, dim, time_dim=time_dim)
        self.down = nn.Conv2d(dim, 2 * dim, 4, 2, 1)
        self.middle = ResBlock(2 * dim, 2 * dim, time_dim=time_dim)
        self.attention = SpatialAttention(2 * dim)
        self.last = ResBlock(3 * dim, dim, time_dim=time_dim)
        self.out = nn.Conv2d(dim, channels, 1)

    def forward(self, x: Batch, steps: Steps) -> Batch:
        time = self.time_mlp(timestep_embedding(steps, self.dim))
        skip = self.first(x, time)
        h = self.attention(self.middle(self.down(skip), time))
        h = fn.interpolate(h, size=skip.shape[-2:], mode="nearest")
        return self.out(self.last(sg.concat([h, skip], axis=1), time))


class Diffusion:
    def __init__(self, model: Denoiser, timesteps: int) -> None:
        self.model = model
        self.timesteps = timesteps
        self.betas = sg.linspace(1e-4, 0.02, timesteps)
        self.alpha_bar = sg.exp(sg.cumulative_sum(sg.log(1.0 - self.betas)))

    def q_sample(self, x0: Batch, steps: Steps, noise: t.Optional[Batch] = None) -> Batch:
        if noise is None:
            noise = sg.randn_like(x0)
        level = extract(self.alpha_bar, steps, x0.shape)
        return level.sqrt() * x0 + (1 - level).sqrt() * noise

    def loss(self, x0: Batch) -> F32[sg.Tensor, ""]:
        steps = sg.randint(0, self.timesteps, (len(x0),))
        noise = sg.randn(*x0.shape)
        return fn.mse_loss(self.model(self.q_sample(x0, steps, noise), steps), noise)

    def sample(self, like: Batch) -> Batch:
        x = sg.randn(like.shape)
        for i in reversed(range(self.timesteps)):
            steps = sg.full((x.shape[0],), i, dtype=sg.int64)
            x = (x - self.betas[i] / (1 - self.alpha_bar[i]).sqrt() * self.model(x, steps)) / (1 - self.betas[i]).sqrt()
        return x


if __name__ == "__main__":
    process = Diffusion(Denoiser(3, 14), timesteps=2)
    process.loss(sg.randn(5, 3, 11, 17)).backward()
    process.sample(sg.randn(5, 3, 11, 17))
    timestep_embedding(sg.tensor([1, 2, 3]), 7)
