from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor


def to_corners(boxes: Float[Tensor, "*lead 4"]) -> Float[Tensor, "*lead 4"]:
    x, y, w, h = boxes.unbind(-1)
    return sg.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=-1)


def area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def iou(first: Float[Tensor, "n 4"], second: Float[Tensor, "m 4"]) -> Float[Tensor, "n m"]:
    top_left = sg.maximum(first[:, None, :2], second[:, :2])
    bottom_right = sg.minimum(first[:, None, 2:], second[:, 2:])
    sides = (bottom_right - top_left).clamp(min=0)
    overlap = sides[:, :, 0] * sides[:, :, 1]
    return overlap / (area(first)[:, None] + area(second) - overlap)
