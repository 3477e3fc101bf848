"""The activations that convolution, max pooling and the norms fuse, all of which clamp their input to a range."""

import math
from typing import TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules.windows import CLAMPS

_Values = TypeVar("_Values", Array, Tensor)


def clamp(y: Array, activation: str | None) -> Array:
    return y if activation is None else np.clip(y, *CLAMPS[activation])


def passes(y: _Values, activation: str) -> _Values:
    """Return where the activation lets a gradient through, from the values before it or after it."""
    low, high = CLAMPS[activation]
    return y > low if high == math.inf else (y > low) & (y < high)
