"""A U-Net for segmentation, with skip connections kept in a list, and a Dice loss."""

from collections.abc import Sequence

from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

Images = Float[Tensor, "n c h w"]


def double_conv(cin: int, cout: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(cin, cout, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(cout),
        nn.ReLU(),
        nn.Conv2d(cout, cout, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(cout),
        nn.ReLU(),
    )


class Up(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(cin, cout, kernel_size=2, stride=2)
        self.conv = double_conv(2 * cout, cout)

    def forward(self, deep: Float[Tensor, "n c1 h1 w1"], skip: Images) -> Images:
        x = self.up(deep)
        dy = skip.shape[2] - x.shape[2]
        dx = skip.shape[3] - x.shape[3]
        x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        return self.conv(sg.concat([skip, x], axis=1))


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, widths: Sequence[int] = (4, 8, 16)) -> None:
        super().__init__()
        self.classes = classes
        self.downs = nn.ModuleList[nn.Sequential]()
        self.ups = nn.ModuleList[Up]()
        for width in widths:
            self.downs.append(double_conv(channels, width))
            channels = width
        self.bottom = double_conv(widths[-1], widths[-1] * 2)
        channels = widths[-1] * 2
        for width in reversed(widths):
            self.ups.append(Up(channels, width))
            channels = width
        self.final = nn.Conv2d(widths[0], classes, kernel_size=1)

    def forward(self, x: Images) -> Float[Tensor, "n {self.classes} h w"]:
        skips = []
        for down in self.downs:
            x = down(x)
            skips.append(x)
            x = F.max_pool2d(x, 2)
        x = self.bottom(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.final(x)


class TinyUNet(nn.Module):
    """No padding of the skips: the image's sides must be multiples of 4."""

    def __init__(self, base: int) -> None:
        super().__init__()
        self.enc1 = double_conv(3, base)
        self.enc2 = double_conv(base, base * 2)
        self.mid = double_conv(base * 2, base * 4)
        self.pool = nn.MaxPool2d(2)
        self.grow = nn.Upsample(scale_factor=2)
        self.dec2 = double_conv(base * 4 + base * 2, base * 2)
        self.dec1 = double_conv(base * 2 + base, base)
        self.head = nn.Conv2d(base, 1, 1)

    def forward(self, x: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n h w"]:
        e1 = self.enc1(x)
        e2 = self.enc2(self.pool(e1))
        m = self.mid(self.pool(e2))
        d2 = self.dec2(sg.concat([self.grow(m), e2], axis=1))
        d1 = self.dec1(sg.concat([self.grow(d2), e1], axis=1))
        return self.head(d1).squeeze(1)


def dice_loss(logits: Float[Tensor, "n k h w"], labels: Int[Tensor, "n h w"], eps: float = 1e-6) -> Float[Tensor, ""]:
    probs = logits.softmax(1)
    onehot = F.one_hot(labels, logits.shape[1]).permute(0, 3, 1, 2).float()
    overlap = (probs * onehot).sum(axis=(0, 2, 3))
    total = probs.sum(axis=(0, 2, 3)) + onehot.sum(axis=(0, 2, 3))
    return 1 - ((2 * overlap + eps) / (total + eps)).mean() + F.cross_entropy(logits, labels)


def segment(images: Float[Tensor, "n 3 19 23"]) -> Float[Tensor, "n 7 19 23"]:
    return UNet(3, 7)(images)


if __name__ == "__main__":
    dice_loss(segment(sg.randn(5, 3, 19, 23)), sg.randint(0, 7, (5, 19, 23))).backward()
    TinyUNet(7)(sg.randn(5, 3, 12, 20))
