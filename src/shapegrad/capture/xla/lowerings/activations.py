"""Activations, softmax and their gradients."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from shapegrad.capture.xla.lowerings.table import Array, like, plainly
from shapegrad.ops.activation import SATURATED
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE


def _gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * jax.lax.erfc(x * -math.sqrt(0.5))


def _gelu_gradient(gradient: Array, x: Array, *, approximate: str) -> Array:
    _, slope = jax.jvp(lambda x: _gelu(x, approximate=approximate), (x,), (jnp.ones_like(x),))
    return gradient * jnp.where(abs(x) > SATURATED, x > 0, slope)


def _silu_gradient(gradient: Array, x: Array) -> Array:
    gate = jax.nn.sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: jnp.maximum(x, 0),
    "relu6": lambda x: jnp.clip(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=NEGATIVE_SLOPE: jnp.where(x > 0, x, x * like(x, negative_slope)),
    "elu": lambda x, alpha=1.0: jnp.where(x > 0, x, like(x, alpha) * jnp.expm1(x)),
    "gelu": _gelu,
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}
_GRADIENTS: dict[str, Callable[..., Array]] = {
    "relu_gradient": lambda g, y: jnp.where(y > 0, g, 0),
    "relu6_gradient": lambda g, y: jnp.where((y > 0) & (y < 6), g, 0),
    "leaky_relu_gradient": lambda g, x, negative_slope: jnp.where(x > 0, g, g * like(g, negative_slope)),
    "elu_gradient": lambda g, y, alpha: jnp.where(y > 0, g, g * (y + like(y, alpha))),
    "gelu_gradient": _gelu_gradient,
    "silu_gradient": _silu_gradient,
    "sigmoid_gradient": lambda g, y: g * y * (1 - y),
    "tanh_gradient": lambda g, y: g * (1 - y * y),
}
plainly(ACTIVATIONS | _GRADIENTS, varying=("negative_slope", "alpha"))


def activated(x: Array, activation: str | None) -> Array:
    """Apply the activation that an op has fused, if any."""
    return x if activation is None else ACTIVATIONS[activation](x)


def _total(x: Array, axis: int) -> Array:
    return x.sum(axis, keepdims=True) if x.ndim else x


def _shifted(x: Array, axis: int) -> Array:
    return x - (x.max(axis, keepdims=True, initial=-math.inf) if x.ndim else x)


def softmax(x: Array, axis: int) -> Array:
    powers = jnp.exp(_shifted(x, axis))
    return powers / _total(powers, axis)


def softmax_gradient(dy: Array, y: Array, axis: int) -> Array:
    return y * (dy - _total(dy * y, axis))


def log_softmax(x: Array, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return shifted - jnp.log(_total(jnp.exp(shifted), axis))


plainly(
    {
        "softmax": softmax,
        "softmax_gradient": softmax_gradient,
        "log_softmax": log_softmax,
        "log_softmax_gradient": lambda dy, y, axis: dy - jnp.exp(y) * _total(dy, axis),
    }
)
