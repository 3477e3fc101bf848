"""Functions of each element."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import numpy as np

from shapegrad import ops, special
from shapegrad.core import tensor as ours
from shapegrad.ops import conversion
from shapegrad.ops.fusing import fused
from shapegrad.torch._calls import binary, unary
from shapegrad.torch._tensor import Operand, Tensor, adopt

abs = absolute = unary(ops.abs)
acos = arccos = unary(ops.acos)
acosh = arccosh = unary(ops.acosh)
angle = unary(ops.angle)
asin = arcsin = unary(ops.asin)
asinh = arcsinh = unary(ops.asinh)
atan = arctan = unary(ops.atan)
atanh = arctanh = unary(ops.atanh)
bitwise_not = unary(ops.bitwise_not)
ceil = unary(ops.ceil)
clone = unary(ops.clone)
cos = unary(ops.cos)
cosh = unary(ops.cosh)
deg2rad = unary(ops.deg2rad)
digamma = unary(ops.digamma)
erf = unary(ops.erf)
erfc = unary(ops.erfc)
erfinv = unary(ops.erfinv)
exp = unary(ops.exp)
exp2 = unary(ops.exp2)
expm1 = unary(ops.expm1)
floor = unary(ops.floor)
frac = unary(ops.frac)
i0 = unary(special.i0)
imag = unary(ops.imag)
isfinite = unary(ops.isfinite)
isinf = unary(ops.isinf)
isnan = unary(ops.isnan)
isneginf = unary(ops.isneginf)
isposinf = unary(ops.isposinf)
lgamma = unary(ops.lgamma)
log = unary(ops.log)
log10 = unary(ops.log10)
log1p = unary(ops.log1p)
log2 = unary(ops.log2)
logical_not = unary(ops.logical_not)
neg = negative = unary(ops.neg)
rad2deg = unary(ops.rad2deg)
real = unary(ops.real)
reciprocal = unary(ops.reciprocal)
relu = unary(ops.relu)
rsqrt = unary(ops.rsqrt)
sigmoid = unary(ops.sigmoid)
signbit = unary(ops.signbit)
sin = unary(ops.sin)
sinc = unary(ops.sinc)
sinh = unary(ops.sinh)
sqrt = unary(ops.sqrt)
tan = unary(ops.tan)
tanh = unary(ops.tanh)
trunc = fix = unary(ops.trunc)
view_as_complex = unary(ops.view_as_complex)
view_as_real = unary(ops.view_as_real)

atan2 = arctan2 = binary(ops.atan2)
bitwise_and = binary(ops.bitwise_and)
bitwise_left_shift = binary(ops.bitwise_left_shift)
bitwise_or = binary(ops.bitwise_or)
bitwise_right_shift = binary(ops.bitwise_right_shift)
bitwise_xor = binary(ops.bitwise_xor)
copysign = binary(ops.copysign)
eq = binary(ops.eq)
floor_divide = binary(ops.floor_divide)
fmod = binary(ops.fmod)
ge = greater_equal = binary(ops.ge)
gt = greater = binary(ops.gt)
hypot = binary(ops.hypot)
igamma = binary(special.gammainc)
igammac = binary(special.gammaincc)
le = less_equal = binary(ops.le)
logaddexp = binary(ops.logaddexp)
logical_and = binary(ops.logical_and)
logical_or = binary(ops.logical_or)
logical_xor = binary(ops.logical_xor)
lt = less = binary(ops.lt)
maximum = binary(ops.maximum)
minimum = binary(ops.minimum)
ne = not_equal = binary(ops.ne)
nextafter = binary(ops.nextafter)
pow = binary(ops.pow)
remainder = binary(ops.remainder)
xlogy = binary(ops.xlogy)

conj_physical = unary(ops.conj)


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return adopt(ops.add(input, other if isinstance(alpha, int) and alpha == 1 else other * alpha))


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return adopt(ops.subtract(input, other if isinstance(alpha, int) and alpha == 1 else other * alpha))


def rsub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


def mul(input: Operand, other: Operand) -> Tensor:
    return adopt(ops.multiply(input, other))


def reflected_multiply(input: Tensor, other: Operand) -> Tensor:
    """Python then repeats a sequence, as in `[0] * lengths.max()`."""
    return NotImplemented if isinstance(other, (list, tuple, str)) else ops.multiply(other, input)


def div(input: Operand, other: Operand, *, rounding_mode: Literal["floor", "trunc"] | None = None) -> Tensor:
    return adopt(ops.div(input, other, rounding_mode=rounding_mode))


subtract = sub
multiply = mul
divide = true_divide = div


def positive(input: Tensor) -> Tensor:
    return input


resolve_conj = resolve_neg = positive


def conj(input: Tensor) -> Tensor:
    return conversion.conjugate_view(input)


def sign(input: Tensor) -> Tensor:
    if input.dtype.kind == "b":
        return ops.clone(input)
    return _sign(input)


@fused
def _sign(input: Tensor) -> Tensor:
    signs = ops.sign(input)
    return ops.where(signs != signs, 0, signs)


def sgn(input: Tensor) -> Tensor:
    return ops.sign(input) if input.dtype.kind == "c" else sign(input)


def square(input: Tensor) -> Tensor:
    return ops.square(input.long() if input.dtype.kind == "b" else input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    return ops.round(input, decimals)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of `min` and `max` must be given")
    return ops.clip(input, min, max)


clip = clamp


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return ops.clip(input, min, None)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return ops.clip(input, None, max)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    return ops.where((input >= other) | ops.isnan(other), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    return ops.where((input <= other) | ops.isnan(other), input, other)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    return ops.where(input == 0, values, ops.astype(input > 0, input.dtype))


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return ops.lerp(input, end, weight)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return ops.addcmul(input, tensor1, tensor2, value=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return ops.addcdiv(input, tensor1, tensor2, value=value)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    return ops.logit(input, eps)


def polygamma(n: int, input: Tensor) -> Tensor:
    return special.polygamma(n, input)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    return special.multigammaln(input, p)


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    return ops.logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return ops.nan_to_num(input, 0.0 if nan is None else nan, posinf, neginf)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    return ops.complex(real, imag)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return ops.polar(abs, angle)


def isreal(input: Tensor) -> Tensor:
    return ops.imag(input) == 0


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return ops.isclose(input, other, rtol, atol, equal_nan)


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return ops.allclose(input, other, rtol, atol, equal_nan)


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(ops.all(input == other))


def as_mask(mask: Any) -> Any:
    """Older code keeps its masks in bytes."""
    return mask.astype("bool") if isinstance(mask, (ours.Tensor, np.ndarray)) and mask.dtype == "uint8" else mask


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Unlike ours, `input` may broadcast too."""
    if isinstance(value, float) and input.dtype.kind in "biu":
        value = bool(value) if input.dtype.kind == "b" else int(value)
    return ops.astype(ops.where(mask, value, input), input.dtype, copy=False)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    return ops.where(as_mask(condition), input, other)


def where_else(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return ops.where(as_mask(condition), input, other)


__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "allclose", "angle", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clamp",
    "clamp_max", "clamp_min", "clip", "clone", "complex", "conj", "conj_physical", "copysign", "cos", "cosh", "deg2rad",
    "digamma", "div", "divide", "eq", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "fix", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "frac", "ge", "greater", "greater_equal", "gt", "heaviside", "hypot", "i0",
    "igamma", "igammac", "imag", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "le",
    "lerp", "less", "less_equal", "lgamma", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logit", "lt", "masked_fill", "maximum", "minimum", "mul", "multiply",
    "mvlgamma", "nan_to_num", "ne", "neg", "negative", "nextafter", "not_equal", "polar", "polygamma", "positive",
    "pow", "rad2deg", "real", "reciprocal", "relu", "remainder", "resolve_conj", "resolve_neg", "round", "rsqrt",
    "rsub", "sgn", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "sqrt", "square", "sub", "subtract", "tan",
    "tanh", "true_divide", "trunc", "view_as_complex", "view_as_real", "where", "xlogy",
]  # fmt: skip
