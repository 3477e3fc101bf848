from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn

from . import boxes
from .layers import Conv, Dense


class Detector(nn.Module):
    def __init__(self, classes: int, anchors: int, width: int) -> None:
        super().__init__()
        self.classes, self.anchors = classes, anchors
        self.stages = nn.ModuleList(
            [nn.Sequential(Conv(3, width, 3, 2), Dense(width, 7, 2)), nn.Sequential(Conv(width, 2 * width, 3, 2))]
        )
        self.heads = nn.ModuleList([nn.Conv2d(c, anchors * (4 + classes), 1) for c in (width, 2 * width)])

    def forward(
        self, x: Float[Tensor, "b 3 h w"]
    ) -> tuple[Float[Tensor, "b n 4"], Float[Tensor, "b n {self.classes}"]]:
        levels = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            x = stage(x)
            b, _, h, w = x.shape
            raw = head(x).view(b, self.anchors, 4 + self.classes, h, w).permute(0, 1, 3, 4, 2)
            levels.append(raw.reshape(b, -1, 4 + self.classes))
        found = sg.concat(levels, axis=1)
        return boxes.to_corners(found[..., :4].sigmoid()), found[..., 4:]
