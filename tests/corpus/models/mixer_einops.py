"""An MLP-Mixer and cross-attention, with every reshape written as an einops pattern."""

import einops
from einops import rearrange, reduce, repeat
from jaxtyping import Bool, Float

import shapegrad as sg
from shapegrad import Tensor, nn


class PreNormResidual(nn.Module):
    def __init__(self, dim: int, fn: nn.Module) -> None:
        super().__init__()
        self.fn = fn
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Float[Tensor, "b n d"]) -> Float[Tensor, "b n d"]:
        return self.fn(self.norm(x)) + x


def feed_forward(dim: int, expansion: int = 2) -> nn.Module:
    return nn.Sequential(nn.Linear(dim, dim * expansion), nn.GELU(), nn.Linear(dim * expansion, dim))


class TokenMixing(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.net = feed_forward(tokens)

    def forward(self, x: Float[Tensor, "b n d"]) -> Float[Tensor, "b n d"]:
        return rearrange(self.net(rearrange(x, "b n d -> b d n")), "b d n -> b n d")


class Mixer(nn.Module):
    def __init__(self, *, height: int, width: int, patch: int, dim: int, depth: int, classes: int) -> None:
        super().__init__()
        assert height % patch == 0 and width % patch == 0
        self.height, self.width, self.patch, self.classes = height, width, patch, classes
        tokens = (height // patch) * (width // patch)
        self.embed = nn.Linear(patch**2 * 3, dim)
        self.layers = nn.ModuleList(
            [
                nn.ModuleList([PreNormResidual(dim, TokenMixing(tokens)), PreNormResidual(dim, feed_forward(dim))])
                for _ in range(depth)
            ]
        )
        self.head = nn.Linear(dim, classes)

    def forward(self, image: Float[Tensor, "b 3 {self.height} {self.width}"]) -> Float[Tensor, "b {self.classes}"]:
        x = rearrange(image, "b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=self.patch, p2=self.patch)
        x = self.embed(x)
        for tokens, channels in self.layers:
            x = channels(tokens(x))
        return self.head(reduce(x, "b n d -> b d", "mean"))


class Resampler(nn.Module):
    def __init__(self, dim: int, context_dim: int, latents: int, heads: int = 4, dim_head: int = 16) -> None:
        super().__init__()
        inner = heads * dim_head
        self.heads, self.scale = heads, dim_head**-0.5
        self.latents = nn.Parameter(sg.randn(latents, dim))
        self.to_q = nn.Linear(dim, inner, bias=False)
        self.to_kv = nn.Linear(context_dim, inner * 2, bias=False)
        self.to_out = nn.Linear(inner, dim)

    def forward(self, context: Float[Tensor, "b j c"], mask: Bool[Tensor, "b j"] | None) -> Float[Tensor, "b i d"]:
        x = repeat(self.latents, "n d -> b n d", b=context.shape[0])
        parts = (self.to_q(x), *self.to_kv(context).chunk(2, axis=-1))
        q, k, v = map(lambda t: rearrange(t, "b n (h d) -> (b h) n d", h=self.heads), parts)
        sim = sg.einsum("b i d, b j d -> b i j", q, k) * self.scale
        if mask is not None:
            sim = sim.masked_fill(~repeat(mask, "b j -> (b h) () j", h=self.heads), -1e9)
        out = sim.softmax(-1) @ v
        return x + self.to_out(rearrange(out, "(b h) n d -> b n (h d)", h=self.heads))


def pool_and_shuffle(x: Float[Tensor, "b 12 h w"]) -> Float[Tensor, "b 3 h w"]:
    pooled = einops.reduce(x, "b c (h 2) (w 2) -> b c h w", "max")
    return einops.rearrange(pooled, "... (c r s) h w -> ... c (h r) (w s)", r=2, s=2)


if __name__ == "__main__":
    Mixer(height=14, width=22, patch=2, dim=13, depth=2, classes=17)(sg.randn(5, 3, 14, 22)).sum().backward()
    Resampler(7, 11, 13, heads=3, dim_head=17)(sg.randn(5, 19, 11), sg.rand(5, 19) > 0.2)
    pool_and_shuffle(sg.randn(5, 12, 14, 22))
