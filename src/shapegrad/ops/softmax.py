"""Softmax and its logarithm."""

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, gathering, random, reduction
from shapegrad.shapes.rules import softmax as rules


def _shifted(x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted


def _total(x: Array, axis: int) -> Array:
    # NumPy sums pairwise only along the last axis, so others need the wider accumulator.
    total: Array = x.sum(axis, keepdims=True, dtype=np.float64).astype(x.dtype)
    return total


def softmax_forward(x: Array, *, axis: int) -> Array:
    powers = np.exp(_shifted(x, axis))
    result: Array = powers / _total(powers, axis)
    return result


def log_softmax_forward(x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    result: Array = shifted - np.log(_total(np.exp(shifted), axis))
    return result


def _log_softmax_unfused(x: Tensor, *, axis: int) -> Tensor:
    if x.numel() == 0 or x.ndim == 0:
        return x * 0
    shifted = x - reduction.max(x, axis=axis, keepdims=True).detach()
    return shifted - elementwise.log(reduction.sum(elementwise.exp(shifted), axis=axis, keepdims=True))


def _softmax_gradient(ctx: GradContext) -> Tensor:
    return _SOFTMAX_GRADIENT(ctx.backward_input, ctx.forward_output, **ctx.arguments)


def _log_softmax_gradient(ctx: GradContext) -> Tensor:
    return _LOG_SOFTMAX_GRADIENT(ctx.backward_input, ctx.forward_output, **ctx.arguments)


_SOFTMAX = Primitive(
    "softmax",
    rules.softmax,
    softmax_forward,
    _softmax_gradient,
    saves=Saves.OUTPUT,
    unfused=lambda x, axis: elementwise.exp(_log_softmax_unfused(x, axis=axis)),
    reorders=True,
)
_SOFTMAX_GRADIENT = Primitive(
    "softmax_gradient", rules.softmax_gradient, lambda dy, y, axis: y * (dy - _total(dy * y, axis))
)
_LOG_SOFTMAX = Primitive(
    "log_softmax",
    rules.softmax,
    log_softmax_forward,
    _log_softmax_gradient,
    saves=Saves.OUTPUT,
    unfused=_log_softmax_unfused,
    reorders=True,
)
_LOG_SOFTMAX_GRADIENT = Primitive(
    "log_softmax_gradient", rules.softmax_gradient, lambda dy, y, axis: dy - np.exp(y) * _total(dy, axis)
)


def softmax(x: Tensor, /, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return `exp(x)` scaled to sum to 1 along `axis`, in the shape of `x`. Large values do not overflow.

    With `dtype`, `x` is first converted to it.
    """
    return _SOFTMAX(x if dtype is None else x.astype(dtype, copy=False), axis=axis)


def log_softmax(x: Tensor, /, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return `log(softmax(x, axis, dtype))` in the shape of `x`, accurate even where the softmax rounds to 0."""
    return _LOG_SOFTMAX(x if dtype is None else x.astype(dtype, copy=False), axis=axis)


def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, axis: int = -1) -> Tensor:
    """Return a differentiable draw from `softmax(logits, axis)`, in the shape of `logits`.

    It nears a one-hot vector as `tau` nears 0. With `hard` it is one, yet has the gradient of the soft draw.
    """
    # The noise is drawn in double precision, and kept off 0, whose logarithm would rule a class out.
    uniform = random.rand_like(logits, dtype="float64").clip(2.0**-53)
    noise = -elementwise.log(-elementwise.log(uniform))
    soft = softmax((logits + noise.astype(logits.dtype)) / tau, axis)
    if not hard:
        return soft
    chosen = gathering.scatter(creation.zeros_like(soft), axis, soft.argmax(axis, True), 1)
    return chosen + (soft - soft.detach())
