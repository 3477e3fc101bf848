from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor
from shapegrad.nn import functional as F

from . import Detector, iou


def loss(
    model: Detector, image: Float[Tensor, "3 h w"], truth: Float[Tensor, "m 4"], labels: Int[Tensor, "m"]
) -> Float[Tensor, ""]:
    corners, scores = model(image[None])
    best = iou(corners[0], truth).argmax(axis=0)
    return F.l1_loss(corners[0, best], truth) + F.cross_entropy(scores[0][best], labels)


if __name__ == "__main__":
    loss(Detector(13, 2, 11), sg.randn(3, 19, 29), sg.rand(5, 4), sg.randint(0, 13, (5,))).backward()
