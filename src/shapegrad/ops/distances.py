"""The 1-norm or 2-norm of the difference of each pair of rows, which stores no differences."""

import numpy as np

from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import astype
from shapegrad.ops.elementwise import abs, sign, square, unbroadcast, where, without_zeros
from shapegrad.ops.fusing import by_definition, fused
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.rules import elementwise as elementwise_rules
from shapegrad.shapes.rules import geometry as rules

_FEW_PAIRS = 1024
"""Up to here, the definition subtracts every pair of rows."""
_ROUNDING_NOISE = 2.0**-46
"""The square of float32's precision, and well above the error of a sum in float64."""


@fused
def _over_length(gradient: Tensor, length: Tensor) -> Tensor:
    return where(length == 0, 0, gradient / without_zeros(length))


def _root_gradient(ctx: GradContext) -> Tensor:
    return _over_length(ctx.backward_input, 2 * ctx.forward_output)


root = Primitive("root", elementwise_rules.real_floating, np.sqrt, _root_gradient, saves=Saves.OUTPUT)
"""The square root of a sum of squares: where that is 0, so is the gradient, instead of 0 / 0."""


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x[..., :, None, :] - y[..., None, :, :]


def _expands(x: Tensor, y: Tensor, order: int) -> bool:
    """Whether to expand `(a - b) ** 2`, which stores no differences. Double precision absorbs the cancellation."""
    return order == 2 and x.dtype != "float64" and x.shape[-2] * y.shape[-2] > _FEW_PAIRS


def _distances(x: Tensor, y: Tensor, *, order: int) -> Tensor:
    if x.dtype.name in NARROW:
        return astype(_distances(x.float(), y.float(), order=order), x.dtype)
    if not _expands(x, y, order):
        return abs(_differences(x, y)).sum(-1) if order == 1 else root(square(_differences(x, y)).sum(-1))
    x, y = astype(x, "float64"), astype(y, "float64")
    lengths = square(x).sum(-1)[..., :, None] + square(y).sum(-1)[..., None, :]
    squares = lengths - (2 * x) @ y.mT
    return astype(root(where(squares < lengths.detach() * _ROUNDING_NOISE, 0, squares)), "float32")


def _weighted_differences(x: Tensor, y: Tensor, weights: Tensor, *, order: int) -> Tensor:
    if _expands(x, y, order):
        wide = astype(weights, "float64")
        return astype(wide.sum(-1)[..., None] * x - wide @ y, x.dtype)
    return (weights[..., None] * (sign(_differences(x, y)) if order == 1 else _differences(x, y))).sum(-2)


def _weights(ctx: GradContext) -> Tensor:
    return ctx.backward_input if ctx.arguments["order"] == 1 else _over_length(ctx.backward_input, ctx.forward_output)


def _distances_gradient(ctx: GradContext) -> Tensor:
    (x, y), weights = ctx.forward_inputs, ctx.once(_weights)
    operands = (y, x, weights.mT) if ctx.backward_output_index else (x, y, weights)
    return unbroadcast(ctx, _DISTANCES_GRADIENT(*operands, **ctx.arguments))


distances = Primitive("distances", rules.distances, by_definition(_distances), _distances_gradient, unfused=_distances)
_DISTANCES_GRADIENT = Primitive(
    "distances_gradient", rules.distances_gradient, by_definition(_weighted_differences), unfused=_weighted_differences
)
