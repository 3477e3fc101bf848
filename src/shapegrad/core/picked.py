"""The result of `topk` and its kin. Unlike the rest of `core`, the checker reads this file."""

from typing import NamedTuple

from shapegrad.core.tensor import Tensor


class Picked(NamedTuple):
    """Elements that were picked along an axis, as by `topk`, and their int64 positions."""

    values: Tensor
    indices: Tensor
