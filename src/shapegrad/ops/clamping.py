"""The activations that convolution and batch norm fuse, all of which clamp their input to a range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapegrad.core.tensor import Tensor
from shapegrad.ops.elementwise import where
from shapegrad.shapes.rules.windows import CLAMPS


def clamp(y: NDArray[Any], activation: str | None) -> NDArray[Any]:
    return y if activation is None else np.clip(y, *CLAMPS[activation])


def clamp_gradient(dy: Tensor, unclamped: Tensor, activation: str) -> Tensor:
    low, high = CLAMPS[activation]
    return where((unclamped <= low) | (unclamped >= high), 0, dy)
