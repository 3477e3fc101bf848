"""Residual and inverted-residual classifiers, built from block classes and tables of settings."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from jaxtyping import Float

from shapegrad import Tensor, flatten, randn
from shapegrad.nn import AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Linear, MaxPool2d, Module, ReLU, ReLU6, Sequential
from shapegrad.nn.functional import relu, sigmoid

conv3x3 = partial(Conv2d, kernel_size=3, padding=1, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> Conv2d:
    return Conv2d(in_planes, out_planes, kernel_size=1, stride=stride, bias=False)


class SqueezeExcite(Module):
    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.pool = AdaptiveAvgPool2d(1)
        self.reduce = Linear(channels, max(channels // reduction, 2))
        self.expand = Linear(max(channels // reduction, 2), channels)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        b, c, _, _ = x.shape
        y = self.pool(x).view(b, c)
        y = sigmoid(self.expand(relu(self.reduce(y)))).view(b, c, 1, 1)
        return x * y.expand_as(x)


class Bottleneck(Module):
    expansion: ClassVar[int] = 4

    def __init__(self, inplanes: int, planes: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = conv1x1(inplanes, planes)
        self.bn1 = BatchNorm2d(planes)
        self.conv2 = conv3x3(planes, planes, stride=stride)
        self.bn2 = BatchNorm2d(planes)
        self.conv3 = conv1x1(planes, planes * self.expansion)
        self.se = SqueezeExcite(planes * self.expansion)
        self.shortcut = Sequential()
        if stride != 1 or inplanes != planes * self.expansion:
            self.shortcut = Sequential(
                conv1x1(inplanes, planes * self.expansion, stride), BatchNorm2d(planes * self.expansion)
            )

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c_out h_out w_out"]:
        out = relu(self.bn1(self.conv1(x)))
        out = relu(self.bn2(self.conv2(out)))
        out = self.se(self.conv3(out))
        out += self.shortcut(x)
        return relu(out)


class ResNet(Module):
    def __init__(self, block: type[Bottleneck], layers: list[int], num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.inplanes = 6
        self.stem = Sequential(Conv2d(3, 6, 7, stride=2, padding=3), BatchNorm2d(6), ReLU(), MaxPool2d(3, 2, 1))
        self.layer1 = self._make_layer(block, 4, layers[0])
        self.layer2 = self._make_layer(block, 7, layers[1], stride=2)
        self.avgpool = AdaptiveAvgPool2d((1, 1))
        self.fc = Linear(7 * block.expansion, num_classes)

    def _make_layer(self, block: type[Bottleneck], planes: int, blocks: int, stride: int = 1) -> Sequential:
        layers = []
        for s in [stride] + [1] * (blocks - 1):
            layers.append(block(self.inplanes, planes, s))
            self.inplanes = planes * block.expansion
        return Sequential(*layers)

    def forward(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b {self.num_classes}"]:
        x = self.layer2(self.layer1(self.stem(x)))
        return self.fc(flatten(self.avgpool(x), 1))


class ConvNormAct(Sequential):
    def __init__(
        self, cin: int, cout: int, kernel: int = 3, stride: int = 1, groups: int = 1, act: Callable[[], Module] = ReLU6
    ) -> None:
        padding = (kernel - 1) // 2
        super().__init__(Conv2d(cin, cout, kernel, stride, padding, groups=groups), BatchNorm2d(cout), act())


class InvertedResidual(Module):
    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: int) -> None:
        super().__init__()
        if stride not in [1, 2]:
            raise ValueError(f"stride should be 1 or 2 instead of {stride}")
        hidden = round(inp * expand_ratio)
        self.use_res_connect = stride == 1 and inp == oup
        layers: list[Module] = []
        if expand_ratio != 1:
            layers.append(ConvNormAct(inp, hidden, kernel=1))
        layers.extend([ConvNormAct(hidden, hidden, stride=stride, groups=hidden), conv1x1(hidden, oup)])
        self.conv = Sequential(*layers)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b _ _ _"]:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


SETTINGS = [(1, 6, 1, 1), (3, 10, 2, 2), (2, 14, 1, 2)]


class MobileNet(Module):
    def __init__(self) -> None:
        super().__init__()
        width = 8
        features: list[Module] = [ConvNormAct(3, width, stride=2)]
        for t, c, n, s in SETTINGS:
            for i in range(n):
                features.append(InvertedResidual(width, c, s if i == 0 else 1, expand_ratio=t))
                width = c
        self.features = Sequential(*features)
        self.classifier = Linear(width, 11)

    def forward(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 11"]:
        return self.classifier(self.features(x).mean([2, 3]))


def resnet_tiny(images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 13"]:
    return ResNet(Bottleneck, [2, 2], num_classes=13)(images)


if __name__ == "__main__":
    resnet_tiny(randn(5, 3, 19, 37)).sum().backward()
    MobileNet()(randn(5, 3, 19, 37))
