"""Activations. Each has a `<name>_gradient` primitive, so that its backward pass is one kernel too.

That primitive takes the output's gradient and one saved value: the output where that is enough, since the next layer
keeps it anyway, and otherwise the input.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.backends.special import apply_to_each
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import conj
from shapegrad.ops.elementwise import exp, square, times, unbroadcast, where, zero_gradient
from shapegrad.shapes.rules import elementwise as rules
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE

_CUBIC = 0.044715
_TANH_SCALE = math.sqrt(2 / math.pi)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
SATURATED = 40.0
"""Beyond this, both forms of GELU have a slope of exactly 0 or 1, and their polynomials need not overflow."""


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _gelu_gate(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return _sigmoid(2 * _TANH_SCALE * x * (1 + _CUBIC * x * x))
    return 0.5 * apply_to_each(math.erfc, x * -math.sqrt(0.5))


def _gelu(x: Array, *, approximate: str = "none") -> Any:
    return x * _gelu_gate(x.astype(np.float64), approximate)


def _gelu_gradient(gradient: Array, x: Array, *, approximate: str) -> Any:
    x = np.clip(x.astype(np.float64), -SATURATED, SATURATED)
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        return gradient * (gate + x * gate * (1 - gate) * 2 * _TANH_SCALE * (1 + 3 * _CUBIC * x * x))
    return gradient * (gate + x * _NORMAL_PEAK * np.exp(-0.5 * x * x))


def _silu_gradient(gradient: Array, x: Array) -> Any:
    gate = _sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


REFERENCES: dict[str, Callable[..., Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=NEGATIVE_SLOPE: np.where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)),
    "gelu": _gelu,
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}
"""Each activation on arrays."""


def _gelu_curvature(x: Tensor, *, approximate: str) -> Tensor:
    x = x.clip(-SATURATED, SATURATED)
    if approximate == "none":
        return _NORMAL_PEAK * exp(-0.5 * square(x)) * (2 - square(x))
    gate = sigmoid(2 * _TANH_SCALE * x * (1 + _CUBIC * square(x)))
    slope, bend = 2 * _TANH_SCALE * (1 + 3 * _CUBIC * square(x)), 12 * _TANH_SCALE * _CUBIC * x
    return gate * (1 - gate) * (2 * slope + x * (bend + square(slope) * (1 - 2 * gate)))


def _silu_curvature(x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return gate * (1 - gate) * (2 + x * (1 - 2 * gate))


def _tanh_curvature(a: Any, b: Any, y: Any) -> Any:
    """One op, so that a network of which second derivatives are trained saves none of the partial products."""
    return a * (b * (-2 * y))


def _tanh_second_gradient(ctx: GradContext) -> Tensor:
    gradient, y = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        return unbroadcast(ctx, _TANH_GRADIENT(ctx.backward_input, conj(y)))
    return unbroadcast(ctx, _TANH_CURVATURE(ctx.backward_input, conj(gradient), conj(y)))


def _tanh_curvature_gradient(ctx: GradContext) -> Tensor:
    others = [conj(x) for index, x in enumerate(ctx.forward_inputs) if index != ctx.backward_output_index]
    return unbroadcast(ctx, _TANH_CURVATURE(ctx.backward_input, *others))


def _backward(
    name: str, rule: Callable[..., Any], forward: Callable[..., Any], curvature: Callable[..., Tensor] | None = None
) -> Primitive:
    """Return the primitive `gradient * slope(saved)`. `curvature` is the derivative of `slope`, if that is not zero."""

    def differentiate(ctx: GradContext) -> Tensor:
        gradient, saved = ctx.forward_inputs
        if ctx.backward_output_index == 0:
            return unbroadcast(ctx, primitive(ctx.backward_input, conj(saved), **ctx.arguments))
        return zero_gradient(ctx) if curvature is None else times(ctx, gradient * curvature(saved, **ctx.arguments))

    primitive = Primitive(name, rule, forward, differentiate, saves=Saves.INPUTS)
    return primitive


_RELU_GRADIENT = _backward("relu_gradient", rules.real_floating, lambda g, y: np.where(y > 0, g, 0))
_RELU6_GRADIENT = _backward("relu6_gradient", rules.real_floating, lambda g, y: np.where((y > 0) & (y < 6), g, 0))
_LEAKY_RELU_GRADIENT = _backward(
    "leaky_relu_gradient", rules.real_floating, lambda g, x, negative_slope: np.where(x > 0, g, g * negative_slope)
)
_ELU_GRADIENT = _backward(
    "elu_gradient",
    rules.elu,
    lambda g, y, alpha: np.where(y > 0, g, g * (y + alpha)),
    lambda y, alpha: where(y > 0, 0.0, 1.0),
)
_GELU_GRADIENT = _backward("gelu_gradient", rules.gelu, _gelu_gradient, _gelu_curvature)
_SILU_GRADIENT = _backward("silu_gradient", rules.real_floating, _silu_gradient, _silu_curvature)
_SIGMOID_GRADIENT = _backward(
    "sigmoid_gradient", rules.real_floating, lambda g, y: g * y * (1 - y), lambda y: 1 - 2 * y
)
_TANH_GRADIENT = Primitive(
    "tanh_gradient", rules.floating, lambda g, y: g * (1 - y * y), _tanh_second_gradient, saves=Saves.INPUTS
)
_TANH_CURVATURE = Primitive(
    "tanh_curvature",
    rules.floating,
    _tanh_curvature,
    _tanh_curvature_gradient,
    saves=Saves.INPUTS,
    unfused=_tanh_curvature,
)

GRADIENTS_FROM_OUTPUT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": _RELU_GRADIENT,
    "relu6": _RELU6_GRADIENT,
    # A positive slope keeps the sign, so the output serves for the input.
    "leaky_relu": lambda gradient, y: _LEAKY_RELU_GRADIENT(gradient, y, negative_slope=NEGATIVE_SLOPE),
    "elu": lambda gradient, y: _ELU_GRADIENT(gradient, y, alpha=1.0),
    "sigmoid": _SIGMOID_GRADIENT,
    "tanh": lambda gradient, y: _TANH_GRADIENT(gradient, conj(y)),
}
"""The backward pass of each activation, at its default settings, that does not need its input."""


def _from_output(backward: Primitive) -> Callable[[GradContext], Tensor]:
    return lambda ctx: backward(ctx.backward_input, conj(ctx.forward_output), **ctx.arguments)


def _from_input(backward: Primitive) -> Callable[[GradContext], Tensor]:
    return lambda ctx: backward(ctx.backward_input, ctx.forward_inputs[0], **ctx.arguments)


def _erf_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, 2 / math.sqrt(math.pi) * exp(-square(ctx.forward_inputs[0])))


_RELU = Primitive("relu", rules.real_numeric, REFERENCES["relu"], _from_output(_RELU_GRADIENT), saves=Saves.OUTPUT)
_RELU6 = Primitive("relu6", rules.real_numeric, REFERENCES["relu6"], _from_output(_RELU6_GRADIENT), saves=Saves.OUTPUT)
_LEAKY_RELU = Primitive(
    "leaky_relu", rules.real_floating, REFERENCES["leaky_relu"], _from_input(_LEAKY_RELU_GRADIENT), saves=Saves.INPUTS
)
_ELU = Primitive("elu", rules.elu, REFERENCES["elu"], _from_output(_ELU_GRADIENT), saves=Saves.OUTPUT)
_GELU = Primitive("gelu", rules.gelu, _gelu, _from_input(_GELU_GRADIENT), saves=Saves.INPUTS)
_SILU = Primitive("silu", rules.real_floating, REFERENCES["silu"], _from_input(_SILU_GRADIENT), saves=Saves.INPUTS)
_SIGMOID = Primitive("sigmoid", rules.real_floating, _sigmoid, _from_output(_SIGMOID_GRADIENT), saves=Saves.OUTPUT)
_TANH = Primitive("tanh", rules.floating, np.tanh, _from_output(_TANH_GRADIENT), saves=Saves.OUTPUT)
_ERF = Primitive("erf", rules.real_floating, lambda x: apply_to_each(math.erf, x), _erf_gradient, saves=Saves.INPUTS)


def relu(x: Tensor, /) -> Tensor:
    """Return `max(x, 0)` for each element. The gradient at 0 is 0."""
    return _RELU(x)


def relu6(x: Tensor, /) -> Tensor:
    """Return each element limited to the range from 0 to 6."""
    return _RELU6(x)


def leaky_relu(x: Tensor, /, negative_slope: float = NEGATIVE_SLOPE) -> Tensor:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere. PyTorch's default slope is 0.01."""
    return _LEAKY_RELU(x, negative_slope=negative_slope)


def elu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _ELU(x, alpha=alpha)


def gelu(x: Tensor, /, approximate: str = "none") -> Tensor:
    """Return `x` times the normal distribution function at `x`, or GPT-2's form of it with `approximate="tanh"`."""
    return _GELU(x, approximate=approximate)


def silu(x: Tensor, /) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return _SILU(x)


def sigmoid(x: Tensor, /) -> Tensor:
    """Return `1 / (1 + exp(-x))`, without overflow."""
    return _SIGMOID(x)


def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent of each element."""
    return _TANH(x)


def erf(x: Tensor, /) -> Tensor:
    """Return the error function of each element."""
    return _ERF(x)
