"""Shifted-window attention and patch merging: six-axis reshapes, rolls and strided slices."""

from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def window_partition(x: Float[Tensor, "B H W C"], size: int) -> Float[Tensor, "windows {size} {size} C"]:
    B, H, W, C = x.shape
    x = x.view(B, H // size, size, W // size, size, C)
    return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, size, size, C)


def window_reverse(windows: Tensor, size: int, H: int, W: int) -> Float[Tensor, "B {H} {W} C"]:
    C = windows.shape[-1]
    x = windows.view(-1, H // size, W // size, size, size, C)
    return x.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, H, W, C)


class WindowAttention(nn.Module):
    def __init__(self, dim: int, size: int, heads: int) -> None:
        super().__init__()
        self.size, self.heads = size, heads
        self.table = nn.Parameter(sg.zeros((2 * size - 1) * (2 * size - 1), heads))
        coords = sg.stack(sg.meshgrid(sg.arange(size), sg.arange(size), indexing="ij")).flatten(1)
        relative = (coords[:, :, None] - coords[:, None, :]).permute(1, 2, 0) + size - 1
        self.register_buffer("index", relative[:, :, 0] * (2 * size - 1) + relative[:, :, 1])
        self.qkv = nn.Linear(dim, dim * 3)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x: Float[Tensor, "windows {self.size}*{self.size} C"]) -> Float[Tensor, "windows N C"]:
        B_, N, C = x.shape
        qkv = self.qkv(x).reshape(B_, N, 3, self.heads, C // self.heads).permute(2, 0, 3, 1, 4)
        q, k, v = qkv[0], qkv[1], qkv[2]
        bias = self.table[self.index.view(-1)].view(N, N, -1).permute(2, 0, 1)
        x = F.scaled_dot_product_attention(q, k, v, attn_mask=bias.unsqueeze(0))
        return self.proj(x.transpose(1, 2).reshape(B_, N, C))


class SwinBlock(nn.Module):
    def __init__(self, dim: int, resolution: tuple[int, int], heads: int, size: int, shift: int = 0) -> None:
        super().__init__()
        self.resolution, self.size, self.shift = resolution, size, shift
        self.norm = nn.LayerNorm(dim)
        self.attn = WindowAttention(dim, size, heads)

    def forward(self, x: Float[Tensor, "B L C"]) -> Float[Tensor, "B L C"]:
        H, W = self.resolution
        B, L, C = x.shape
        assert L == H * W, "input feature has wrong size"
        shortcut = x
        x = self.norm(x).view(B, H, W, C)
        if self.shift > 0:
            x = sg.roll(x, (-self.shift, -self.shift), axis=(1, 2))
        windows = window_partition(x, self.size).view(-1, self.size * self.size, C)
        windows = self.attn(windows).view(-1, self.size, self.size, C)
        x = window_reverse(windows, self.size, H, W)
        if self.shift > 0:
            x = sg.roll(x, (self.shift, self.shift), axis=(1, 2))
        return shortcut + x.view(B, H * W, C)


class PatchMerging(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * dim)
        self.reduction = nn.Linear(4 * dim, 2 * dim, bias=False)

    def forward(self, x: Float[Tensor, "B H W C"]) -> Float[Tensor, "B H//2 W//2 2*C"]:
        x0 = x[:, 0::2, 0::2, :]
        x1 = x[:, 1::2, 0::2, :]
        x2 = x[:, 0::2, 1::2, :]
        x3 = x[:, 1::2, 1::2, :]
        return self.reduction(self.norm(sg.concat([x0, x1, x2, x3], axis=-1)))


def channel_shuffle(x: Float[Tensor, "B C H W"], groups: int) -> Float[Tensor, "B C H W"]:
    B, C, H, W = x.shape
    return x.view(B, groups, C // groups, H, W).transpose(1, 2).reshape(B, -1, H, W)


if __name__ == "__main__":
    SwinBlock(26, (12, 30), heads=2, size=3, shift=1)(sg.randn(7, 360, 26)).sum().backward()
    PatchMerging(7)(sg.randn(3, 10, 22, 7))
    channel_shuffle(sg.randn(2, 15, 7, 11), 3)
