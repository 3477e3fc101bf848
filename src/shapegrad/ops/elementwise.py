"""Arithmetic, powers, logarithms and selection on each element. Operands broadcast, and may be Python scalars."""

import math
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import conj, real
from shapegrad.ops.fusing import fused
from shapegrad.ops.reduction import sum_to_shape
from shapegrad.shapes.rules import elementwise as rules


def unbroadcast(ctx: GradContext, gradient: Tensor) -> Tensor:
    """Return `gradient` summed down to the shape of the input that is being differentiated."""
    return sum_to_shape(gradient, ctx.forward_inputs[ctx.backward_output_index].shape)


def _scaled(op: Primitive, gradient: Tensor, factor: Tensor) -> Tensor:
    # The derivative of an op on a narrow float and a Python number is float32.
    return (op.mixed if gradient.dtype.itemsize == 2 else op)(gradient, conj(factor))


def times(ctx: GradContext, derivative: Tensor) -> Tensor:
    """Return the chain rule for a holomorphic `derivative`."""
    return unbroadcast(ctx, _scaled(_MULTIPLY, ctx.backward_input, derivative))


def over(ctx: GradContext, divisor: Tensor) -> Tensor:
    """Return the chain rule for the holomorphic derivative `1 / divisor`."""
    return unbroadcast(ctx, _scaled(_DIVIDE, ctx.backward_input, divisor))


def zero_gradient(ctx: GradContext) -> Tensor:
    """Return the gradient of a piecewise constant function."""
    incoming = ctx.backward_input  # If it is differentiated in turn, the zeros must be in its graph.
    return unbroadcast(ctx, where(False, incoming, 0) if incoming.requires_grad else incoming.new_zeros(incoming.shape))


def without_zeros(x: Tensor) -> Tensor:
    """Return `x` with ones for its zeros: a safe divisor where the dividend vanishes with it."""
    return where(x == 0, 1, x)


def _expm1(x: Array) -> Any:
    # NumPy's complex version makes NaNs of infinities, and keeps the sign of a zero.
    return np.where(np.isfinite(x) & (x != 0), np.expm1(x), np.exp(x) - 1) if x.dtype.kind == "c" else np.expm1(x)


def _add_gradient(ctx: GradContext) -> Tensor:
    return unbroadcast(ctx, ctx.backward_input)


def _subtract_gradient(ctx: GradContext) -> Tensor:
    gradient = unbroadcast(ctx, ctx.backward_input)
    return -gradient if ctx.backward_output_index else gradient


def _multiply_gradient(ctx: GradContext) -> Tensor:
    return times(ctx, ctx.forward_inputs[1 - ctx.backward_output_index])


def _divide_gradient(ctx: GradContext) -> Tensor:
    x, y = ctx.forward_inputs
    # Dividing twice does not overflow where `y * y` would.
    return -times(ctx, x / y / y) if ctx.backward_output_index else over(ctx, y)


def _pow_gradient(ctx: GradContext) -> Tensor:
    x, y = ctx.forward_inputs
    if ctx.backward_output_index == 1:
        # 0 ** y is flat in y wherever it is finite.
        base = where((x == 0) & (real(y) >= 0), 1, x)
        return times(ctx, base**y * log(base))
    # x ** 0 is flat, even at 0. Elsewhere a tracked exponent must stay as it is, for the mixed second derivative.
    flat = (y == 0) & (x == 0) if y.requires_grad else y == 0
    return times(ctx, y * x ** where(flat, 0, y - 1))


def _abs_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input * sign(ctx.forward_inputs[0])


def _sign_gradient(ctx: GradContext) -> Tensor:
    (x,), unit, gradient = ctx.forward_inputs, ctx.forward_output, ctx.backward_input
    if x.dtype.kind != "c":
        return zero_gradient(ctx)
    # Only a change of phase moves z / |z|.
    return 1j * unit * (conj(unit) * gradient).imag / without_zeros(abs(x))


def _choice_gradient(ctx: GradContext) -> Tensor:
    """The operand that was chosen gets the gradient, and a tie shares it."""
    mine, other = ctx.forward_inputs[ctx.backward_output_index], ctx.forward_inputs[1 - ctx.backward_output_index]
    share = where(mine == other, ctx.backward_input * 0.5, ctx.backward_input)
    return unbroadcast(ctx, where((mine == ctx.forward_output) | (mine != mine), share, 0))


def _clip_gradient(ctx: GradContext) -> Tensor:
    """An element that lies on its bound keeps the whole gradient."""
    kept = ctx.forward_inputs[0] == ctx.forward_output
    return _routed(ctx, kept, when=ctx.backward_output_index == 0)


def _routed(ctx: GradContext, condition: Tensor, when: bool) -> Tensor:
    gradient = ctx.backward_input
    return unbroadcast(ctx, where(condition, gradient, 0) if when else where(condition, 0, gradient))


def _where_gradient(ctx: GradContext) -> Tensor:
    return _routed(ctx, ctx.forward_inputs[0], when=ctx.backward_output_index == 1)


_ADD = Primitive("add", rules.promoted, np.add, _add_gradient, saves=Saves.SHAPES)
_SUBTRACT = Primitive("subtract", rules.numeric, np.subtract, _subtract_gradient, saves=Saves.SHAPES)
_MULTIPLY = Primitive("multiply", rules.promoted, np.multiply, _multiply_gradient, saves=Saves.INPUTS)
_DIVIDE = Primitive("divide", rules.floating, np.divide, _divide_gradient, saves=Saves.INPUTS)
_POW = Primitive("pow", rules.numeric, np.power, _pow_gradient, saves=Saves.INPUTS, may_raise=True)
_NEGATIVE = Primitive(
    "negative", rules.numeric, np.negative, lambda ctx: negative(ctx.backward_input), saves=Saves.SHAPES
)
_ABS = Primitive("abs", rules.real_valued, np.abs, _abs_gradient, saves=Saves.INPUTS)
_SIGN = Primitive("sign", rules.numeric, np.sign, _sign_gradient)
_SQUARE = Primitive(
    "square", rules.numeric, np.square, lambda ctx: times(ctx, multiply(2, ctx.forward_inputs[0])), saves=Saves.INPUTS
)
_SQRT = Primitive(
    "sqrt", rules.floating, np.sqrt, lambda ctx: over(ctx, multiply(2, ctx.forward_output)), saves=Saves.OUTPUT
)
_RSQRT = Primitive(
    "rsqrt",
    rules.floating,
    lambda x: 1 / np.sqrt(x),
    lambda ctx: times(ctx, multiply(multiply(-0.5, ctx.forward_output), square(ctx.forward_output))),
    saves=Saves.OUTPUT,
)
_EXP = Primitive("exp", rules.floating, np.exp, lambda ctx: times(ctx, ctx.forward_output), saves=Saves.OUTPUT)
_EXP2 = Primitive(
    "exp2",
    rules.floating,
    np.exp2,
    lambda ctx: times(ctx, multiply(math.log(2), ctx.forward_output)),
    unfused=lambda x: _POW(2.0, x),
)
_EXPM1 = Primitive(
    "expm1", rules.floating, _expm1, lambda ctx: times(ctx, exp(ctx.forward_inputs[0])), saves=Saves.INPUTS
)
_LOG = Primitive("log", rules.floating, np.log, lambda ctx: over(ctx, ctx.forward_inputs[0]), saves=Saves.INPUTS)
_LOG1P = Primitive(
    "log1p", rules.floating, np.log1p, lambda ctx: over(ctx, add(1, ctx.forward_inputs[0])), saves=Saves.INPUTS
)
_LOG2 = Primitive(
    "log2",
    rules.floating,
    np.log2,
    lambda ctx: over(ctx, multiply(math.log(2), ctx.forward_inputs[0])),
    saves=Saves.INPUTS,
)
_LOG10 = Primitive(
    "log10",
    rules.floating,
    np.log10,
    lambda ctx: over(ctx, multiply(math.log(10), ctx.forward_inputs[0])),
    saves=Saves.INPUTS,
)
_MAXIMUM = Primitive("maximum", rules.ordered, np.maximum, _choice_gradient)
_MINIMUM = Primitive("minimum", rules.ordered, np.minimum, _choice_gradient)
_CLIP_BELOW = Primitive("clip_below", rules.ordered, np.maximum, _clip_gradient)
_CLIP_ABOVE = Primitive("clip_above", rules.ordered, np.minimum, _clip_gradient)
_WHERE = Primitive("where", rules.where, np.where, _where_gradient, saves=Saves.INPUTS)
# The same op, but the value takes the tensor's dtype.
_MASKED_FILL = Primitive("where", rules.masked_fill, np.where, _where_gradient, saves=Saves.INPUTS)


def add(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 + x2`."""
    return _ADD(x1, x2)


def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 - x2`."""
    return _SUBTRACT(x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 * x2`."""
    return _MULTIPLY(x1, x2)


def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 / x2`. Integers give the default dtype."""
    return _DIVIDE(x1, x2)


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ** x2`."""
    if isinstance(x2, (int, float)) and x2 == 2 and isinstance(x1, Tensor) and kind_of(x1.dtype) == "f":
        return _SQUARE(x1)
    return _POW(x1, x2)


def negative(x: Tensor, /) -> Tensor:
    """Return `-x`."""
    return _NEGATIVE(x)


def positive(x: Tensor, /) -> Tensor:
    """Return `+x`, a copy."""
    return x.clone()


def abs(x: Tensor, /) -> Tensor:
    """Return the magnitude of each element, in a real dtype. The gradient at 0 is 0."""
    return _ABS(x)


def sign(x: Tensor, /) -> Tensor:
    """Return `x / abs(x)`, and 0 at 0."""
    return _SIGN(x)


def square(x: Tensor, /) -> Tensor:
    """Return `x * x`."""
    return _SQUARE(x)


def sqrt(x: Tensor, /) -> Tensor:
    """Return the square root of each element."""
    return _SQRT(x)


def rsqrt(x: Tensor, /) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return _RSQRT(x)


def reciprocal(x: Tensor, /) -> Tensor:
    """Return `1 / x`."""
    return _DIVIDE(1, x)


def exp(x: Tensor, /) -> Tensor:
    """Return e to the power of each element."""
    return _EXP(x)


def expm1(x: Tensor, /) -> Tensor:
    """Return `exp(x) - 1`, accurately near 0."""
    return _EXPM1(x)


def log(x: Tensor, /) -> Tensor:
    """Return the natural logarithm of each element."""
    return _LOG(x)


def log1p(x: Tensor, /) -> Tensor:
    """Return `log(1 + x)`, accurately near 0."""
    return _LOG1P(x)


def log2(x: Tensor, /) -> Tensor:
    """Return the logarithm to base 2 of each element."""
    return _LOG2(x)


def log10(x: Tensor, /) -> Tensor:
    """Return the logarithm to base 10 of each element."""
    return _LOG10(x)


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the larger of each pair, or NaN if either is. A tie shares the gradient equally."""
    return _MAXIMUM(x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the smaller of each pair, or NaN if either is. A tie shares the gradient equally."""
    return _MINIMUM(x1, x2)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Return `x` limited to the range from `min` to `max`. An element on a bound keeps its gradient."""
    if min is None:
        return positive(x) if max is None else _CLIP_ABOVE(x, max)
    return _CLIP_BELOW(x, min) if max is None else _clip(x, min, max)


@fused
def _clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return _CLIP_ABOVE(_CLIP_BELOW(x, low), high)


def where(condition: Tensor | bool, x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1` where the boolean `condition` holds, and `x2` elsewhere."""
    return _WHERE(condition, x1, x2)


def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """Return `x` with `value` where the boolean `mask` holds. The result has the dtype of `x`."""
    return _MASKED_FILL(mask, value, x)


def lerp(start: Tensor, end: Operand, /, weight: Operand) -> Tensor:
    """Return `start + weight * (end - start)`."""
    if start.dtype.kind in "biu":  # A difference of integers could wrap round.
        start = start.float()
    return _lerp(start, end, weight)


@fused
def _lerp(start: Tensor, end: Operand, weight: Operand) -> Tensor:
    return start + multiply(weight, subtract(end, start))


def exp2(x: Tensor, /) -> Tensor:
    """Return 2 to the power of each element."""
    return _EXP2(x)


def addcmul(x: Tensor, first: Tensor, second: Tensor, /, *, value: float = 1) -> Tensor:
    """Return `x + value * first * second`."""
    return _addcmul(x, first, second, value)


@fused
def _addcmul(x: Tensor, first: Tensor, second: Tensor, value: float) -> Tensor:
    return x + first * second * value


def addcdiv(x: Tensor, first: Tensor, second: Tensor, /, *, value: float = 1) -> Tensor:
    """Return `x + value * first / second`."""
    return _addcdiv(x, first, second, value)


@fused
def _addcdiv(x: Tensor, first: Tensor, second: Tensor, value: float) -> Tensor:
    return x + first / second * value
