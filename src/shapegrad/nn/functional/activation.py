"""Activations. Each returns a new tensor; `inplace` is accepted for ported code, and makes no write."""

from shapegrad.core.tensor import Tensor
from shapegrad.core.unused import warn_if_unused
from shapegrad.ops import activation
from shapegrad.ops.activation import gelu, sigmoid, tanh
from shapegrad.ops.elementwise import abs, clip, exp, log1p, where
from shapegrad.ops.fusing import fused
from shapegrad.ops.manipulation import broadcast_to, unflatten, unstack
from shapegrad.ops.random import rand_like
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
]

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `max(x, 0)` for each element."""
    warn_if_unused(inplace)
    return activation.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Return each element limited to the range from 0 to 6."""
    warn_if_unused(inplace)
    return activation.relu6(input)


def leaky_relu(input: Tensor, negative_slope: float = NEGATIVE_SLOPE, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere. PyTorch's default slope is 0.01."""
    warn_if_unused(inplace)
    return activation.leaky_relu(input, negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return a leaky ReLU whose slopes are `weight`: one in all, or one for each channel on axis 1."""
    slopes = weight.reshape(weight.shape + (1,) * (input.ndim - 2)) if input.ndim else weight.reshape(())
    return _leaky(input, broadcast_to(slopes, input.shape))


@fused
def _leaky(input: Tensor, slopes: Tensor) -> Tensor:
    return where(input > 0, input, input * slopes)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    warn_if_unused(inplace)
    return activation.elu(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    warn_if_unused(inplace)
    if alpha <= 0:
        raise ValueError(f"celu: alpha must be above 0, not {alpha}")
    return alpha * activation.elu(input / alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return the scaled ELU that keeps a standard normal input's mean and variance."""
    warn_if_unused(inplace)
    return _SELU_SCALE * activation.elu(input, _SELU_ALPHA)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * sigmoid(x)`."""
    warn_if_unused(inplace)
    return activation.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * tanh(softplus(x))`."""
    warn_if_unused(inplace)
    return _mish(input)


@fused
def _mish(input: Tensor) -> Tensor:
    return input * tanh(softplus(input))


def logsigmoid(input: Tensor) -> Tensor:
    """Return `log(sigmoid(x))`, without overflow."""
    return _logsigmoid(input)


@fused
def _logsigmoid(input: Tensor) -> Tensor:
    # With `abs` and `minimum` in place of this one choice, the derivatives at exactly 0 would be wrong.
    negative = input < 0
    return where(negative, input, 0.0) - log1p(exp(where(negative, input, -input)))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is above `threshold`."""
    return _softplus(input, beta, threshold)


@fused
def _softplus(input: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = input * beta
    return where(scaled > threshold, input, logsigmoid(-scaled) / -beta)


def softsign(input: Tensor) -> Tensor:
    """Return `x / (1 + abs(x))`."""
    return _softsign(input)


@fused
def _softsign(input: Tensor) -> Tensor:
    return input / (1 + abs(input))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Return each element limited to the range from `min_val` to `max_val`."""
    warn_if_unused(inplace)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    return _hardtanh(input, min_val, max_val)


@fused
def _hardtanh(input: Tensor, min_val: float, max_val: float) -> Tensor:
    # Unlike `clip`, this has no gradient at the limits themselves.
    return where(input <= min_val, min_val, where(input >= max_val, max_val, input))


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `relu6(x + 3) / 6`."""
    warn_if_unused(inplace)
    return _hardsigmoid(input)


@fused
def _hardsigmoid(input: Tensor) -> Tensor:
    return activation.relu6(input + 3) * (1 / 6)  # A division would take as long as all the rest.


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * hardsigmoid(x)`."""
    warn_if_unused(inplace)
    return _hardswish(input)


@fused
def _hardswish(input: Tensor) -> Tensor:
    return input * hardsigmoid(input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return each element moved towards 0 by `lambd`, and 0 where it is nearer than that."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must be at least 0, not {lambd}")
    return _softshrink(input, lambd)


@fused
def _softshrink(input: Tensor, lambd: float) -> Tensor:
    return input - clip(input, -lambd, lambd)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return 0 for each element within `lambd` of 0, and the others as they are."""
    return _hardshrink(input, lambd)


@fused
def _hardshrink(input: Tensor, lambd: float) -> Tensor:
    return where(abs(input) <= lambd, 0.0, input)


def tanhshrink(input: Tensor) -> Tensor:
    """Return `x - tanh(x)`."""
    return input - tanh(input)


def threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    """Return `x` where it is above `threshold`, and `value` elsewhere."""
    return _threshold(input, threshold, value)


@fused
def _threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    return where(input <= threshold, value, input)


def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    """Return a leaky ReLU whose slopes are drawn from `lower` to `upper` while training, and are else their mean."""
    if lower > upper:
        raise ValueError(f"rrelu: lower {lower} is above upper {upper}")
    if not training:
        return activation.leaky_relu(input, (lower + upper) / 2)
    return _leaky(input, lower + (upper - lower) * rand_like(input))


def glu(input: Tensor, axis: int = -1) -> Tensor:
    """Return the first half of `axis` times the sigmoid of the second half, so that the axis halves."""
    values, gates = unstack(unflatten(input, axis, (2, -1)), axis - 1 if axis < 0 else axis)
    return values * sigmoid(gates)
