"""mypy reads this: a model's results, parameters and parts have the dialect's types."""

from typing import assert_type

import shapegrad.torch as torch
import shapegrad.torch.nn.functional as F
from shapegrad.torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.pool, self.norm = nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.LayerNorm(4)
        self.attention, self.lstm = nn.MultiheadAttention(4, 2), nn.LSTM(4, 4)
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Sequential(nn.ReLU(inplace=True))])
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x: Tensor) -> Tensor:
        x = assert_type(self.pool(F.relu(self.conv(x))), Tensor).flatten(2).transpose(1, 2)
        x = assert_type(self.norm(x), Tensor) * self.scale
        x = assert_type(self.attention(x, x, x)[0], Tensor)
        x, (hidden, _) = self.lstm(x)
        for layer in self.layers:
            x = layer(x + hidden)
        return F.gelu(x).mean(dim=1)


def use(net: Net, x: Tensor) -> None:
    assert_type(net.to("cpu").eval()(x), Tensor)
    assert_type(nn.MSELoss()(x, x), Tensor)
    assert_type(nn.init.zeros_(net.conv.weight).size(0), int)
    assert_type(net.attention.out_proj.weight, nn.Parameter)
    assert_type(next(net.parameters()), nn.Parameter)
    assert_type(nn.utils.weight_norm(net.conv, dim=0), nn.Conv2d)
