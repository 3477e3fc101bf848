"""What convolution and pooling share: a window that slides over the axes after batch and channels."""

import math
from collections.abc import Sequence

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec

_AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
CLAMPS = {None: (-math.inf, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
"""The activations that convolution, max pooling and the norms can apply as they go, and the range that each lets by."""


def spatial_names(rank: int) -> tuple[str, ...]:
    if rank not in _AXIS_NAMES:
        raise ShapeError(f"there must be 1, 2 or 3 axes after batch and channels, not {rank}")
    return _AXIS_NAMES[rank]


def split_image(sizes: Solver, x: Spec, rank: int) -> tuple[Size, Size, Shape]:
    """Return the batch, the channels and the `rank` spatial sizes of an input."""
    names = spatial_names(rank)
    if x.ndim != rank + 2:
        raise ShapeError(f"the input must be (batch, channels, {', '.join(names)})", f"it has {x.ndim} axes")
    for name, size in zip(names, x.shape[2:], strict=True):
        sizes.require_at_least(size, 1, f"the input has no {name}")
    return x.shape[0], x.shape[1], x.shape[2:]


def per_axis(sizes: Solver, values: Sequence[Size], rank: int, name: str, least: int) -> Shape:
    """Return an argument that has one integer, no smaller than `least`, for each spatial axis."""
    if len(values) != rank:
        raise ShapeError(f"{name} must be one integer or {rank} of them, not {len(values)}")
    checked = tuple(sizes.size(value, name) for value in values)
    for value in checked:
        sizes.require_at_least(value, least, f"{name} is too small")
    return checked


def reach(kernel: Size, dilation: Size) -> Size:
    """Return how many positions a window spans, gaps included."""
    return dilation * (kernel - 1) + 1


def window_count(sizes: Solver, padded: Size, span: Size, stride: Size, name: str) -> Size:
    """Return how many windows fit along an axis."""
    sizes.require_at_least(padded, span, f"the padded input's {name} is smaller than the kernel's")
    return (padded - span) // stride + 1


def require_activation(activation: str | None) -> None:
    if activation not in CLAMPS:
        raise ValueError(f"activation must be one of {tuple(CLAMPS)}, not {activation!r}")
