"""Layer norm and RMS norm, which normalize each sample over its last axes. Only layer norm subtracts the mean."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, reduction
from shapegrad.ops.arguments import as_tuple
from shapegrad.shapes.rules import layer_norm as rules


def _epsilon(eps: float | None, dtype: np.dtype[Any]) -> float:
    return float(np.finfo(np.result_type(dtype, np.float32)).eps) if eps is None else eps


def _mean(x: Array, shape: tuple[int, ...]) -> Array:
    total = x.sum(tuple(range(-len(shape), 0)), keepdims=True, dtype=np.float64)
    mean: Array = (total / np.prod(shape)).astype(x.dtype)
    return mean


def _normalized(centered: bool, x: Array, shape: tuple[int, ...], eps: float | None) -> tuple[Array, Array]:
    """Return `x` normalized, and the factor that did it."""
    if centered:
        x = x - _mean(x, shape)
    scale = 1 / np.sqrt(_mean(x * x, shape) + _epsilon(eps, x.dtype))
    return x * scale, scale


def _forward(centered: bool, x: Array, *parameters: Array, shape: tuple[int, ...], eps: float | None) -> Array:
    y, _ = _normalized(centered, x, shape, eps)
    if parameters:
        y = y * parameters[0]
    return y + parameters[1] if len(parameters) == 2 else y


def _backward(
    centered: bool,
    gradient: Array,
    x: Array,
    weight: Array | None = None,
    *,
    shape: tuple[int, ...],
    eps: float | None,
) -> Array | tuple[Array, ...]:
    unit, scale = _normalized(centered, x, shape, eps)
    of_unit = gradient if weight is None else gradient * weight
    tangent = of_unit - unit * _mean(of_unit * unit, shape)
    of_x: Array = scale * (tangent - _mean(of_unit, shape) if centered else tangent)
    if weight is None:
        return of_x
    samples = tuple(range(x.ndim - len(shape)))
    return of_x, (gradient * unit).sum(samples, dtype=np.float64), gradient.sum(samples, dtype=np.float64)


def _unfused(centered: bool, x: Tensor, *parameters: Tensor, shape: tuple[int, ...], eps: float | None) -> Tensor:
    axes = tuple(range(-len(shape), 0))
    if centered:
        x = x - reduction.mean(x, axis=axes, keepdims=True)
    y = x / elementwise.sqrt(reduction.mean(x * x, axis=axes, keepdims=True) + _epsilon(eps, x.dtype))
    if parameters:
        y = y * parameters[0]
    return y + parameters[1] if len(parameters) == 2 else y


def _gradient(kernel: Primitive, ctx: GradContext) -> Tensor:
    gradients = ctx.once(lambda ctx: kernel.all(ctx.backward_input, *ctx.forward_inputs[:2], **ctx.arguments))
    return gradients[ctx.backward_output_index]


_LAYER_NORM_GRADIENT = Primitive("layer_norm_gradient", rules.norm_gradient, partial(_backward, True))
_LAYER_NORM = Primitive(
    "layer_norm",
    rules.norm,
    partial(_forward, True),
    partial(_gradient, _LAYER_NORM_GRADIENT),
    saves=Saves.INPUTS,
    unfused=partial(_unfused, True),
)
_RMS_NORM_GRADIENT = Primitive("rms_norm_gradient", rules.norm_gradient, partial(_backward, False))
_RMS_NORM = Primitive(
    "rms_norm",
    rules.norm,
    partial(_forward, False),
    partial(_gradient, _RMS_NORM_GRADIENT),
    saves=Saves.INPUTS,
    unfused=partial(_unfused, False),
)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return `input` with mean 0 and variance 1 over its last axes, times `weight`, plus `bias`.

    Those axes, `weight` and `bias` all have `normalized_shape`. The result has the shape of `input`.
    """
    shape = as_tuple(normalized_shape)
    if bias is not None:
        weight = creation.ones(shape, dtype=input.dtype) if weight is None else weight
        return _LAYER_NORM(input, weight, bias, shape=shape, eps=eps)
    if weight is None:
        return _LAYER_NORM(input, shape=shape, eps=eps)
    return _LAYER_NORM(input, weight, shape=shape, eps=eps)


def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Return `input` over its root mean square across its last axes, times `weight`, in the shape of `input`.

    Those axes and `weight` have `normalized_shape`. `eps` defaults to the machine epsilon of the computation.
    """
    shape = as_tuple(normalized_shape)
    if weight is None:
        return _RMS_NORM(input, shape=shape, eps=eps)
    return _RMS_NORM(input, weight, shape=shape, eps=eps)
