"""The two passes of gradient clipping, each over many tensors at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules import optimizer as rules


def _total_norm(*arrays: Array, order: float) -> Any:
    magnitudes = (np.abs(array).astype(np.float64) for array in arrays)
    if order == np.inf:
        return np.max([values.max(initial=0) for values in magnitudes], initial=0)
    return np.sum([(values**order).sum() for values in magnitudes]) ** (1 / order)


def _scale_down(scale: Array, *arrays: Array) -> tuple[()]:
    if not scale >= 1:
        for array in arrays:
            array *= scale
    return ()


_TOTAL_NORM = Primitive("total_norm", rules.total_norm, _total_norm)
_SCALE_DOWN = Primitive("scale_down", rules.scale_down, _scale_down, writes=slice(1, None))


def total_norm(tensors: Sequence[Tensor], order: float) -> Tensor:
    """Return the `order`-norm of all elements together, 0-d and without a gradient."""
    if not order > 0:
        raise ValueError(f"the order of a norm must be above 0, not {order}")
    return _TOTAL_NORM(*tensors, order=float(order))


def scale_down_(tensors: Sequence[Tensor], scale: Tensor) -> None:
    """Multiply `tensors` by the 0-d `scale`, in place and unrecorded, unless it is 1 or more."""
    _SCALE_DOWN.all(scale, *tensors)
