# fmt: off
from jaxtyping import Float
from shapegrad import Tensor, nn

HIDDEN = 5


def block(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU())


def wrong(x: Float[Tensor, "m n"]) -> Float[Tensor, "m m"]:
    return x @ x  # error: inner sizes differ
