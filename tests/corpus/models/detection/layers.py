from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn

__all__ = ["Conv", "Dense"]


def autopad(kernel: int, padding: int | None = None) -> int:
    return kernel // 2 if padding is None else padding


class Conv(nn.Module):
    def __init__(self, c1: int, c2: int, k: int = 1, s: int = 1, p: int | None = None) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c1, c2, k, s, autopad(k, p), bias=False)
        self.bn = nn.BatchNorm2d(c2)
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class Dense(nn.Module):
    def __init__(self, channels: int, growth: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Conv(channels + i * growth, growth, 3) for i in range(depth)])
        self.fuse = Conv(channels + depth * growth, channels)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        features = x
        for layer in self.layers:
            features = sg.concat([features, layer(features)], axis=1)
        return x + self.fuse(features)
