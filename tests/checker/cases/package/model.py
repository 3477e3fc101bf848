# fmt: off
from jaxtyping import Float
from shapegrad import Tensor as T

import package.layers

from . import HIDDEN, layers
from .layers import block as make_block


def forward(x: Float[T, "b 4"]) -> None:
    y = make_block(4)(x)  # is (b, 5)
    z = package.layers.block(HIDDEN)(y)  # is (b, 5)
    blamed_where_it_is_written = layers.wrong(x)  # is (b, b)
    layers.block(HIDDEN)(x)  # error: axis 1 is 4
