"""Ops that make tensors from sizes and numbers. Floats have the default dtype, and integers int64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.core.context import GradContext
from shapegrad.core.creation import require_cpu
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.flops import no_flops
from shapegrad.core.primitive import Operand, Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.arguments import as_shape, as_tuple, dtype_name
from shapegrad.shapes.rules import creation as rules


def _arange(*, start: Any, stop: Any, step: Any, dtype: str) -> Any:
    if any(isinstance(bound, float) for bound in (start, stop, step)):
        return start + float(step) * np.arange(max(math.ceil((stop - start) / step), 0))
    if max(abs(start), abs(stop), abs(step)) >= 2**53:  # NumPy would round such bounds to find the length.
        return np.array(range(start, stop, step), dtype)
    return np.arange(start, stop, step, dtype=dtype)


def _full_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input.sum()


def _linspace_gradient(ctx: GradContext) -> Tensor:
    bound, arguments = ctx.forward_inputs[ctx.backward_output_index], ctx.arguments
    ends = (0, 1) if ctx.backward_output_index else (1, 0)
    weights = linspace(*ends, arguments["num"], dtype=bound.dtype, endpoint=arguments["endpoint"])
    return (ctx.backward_input * weights).sum().astype(bound.dtype)


_FULL = Primitive(
    "full",
    rules.full,
    lambda value, shape, dtype: np.full(shape, value, dtype),
    _full_gradient,
    saves=Saves.SHAPES,
    flops=no_flops,
)
_ARANGE = Primitive("arange", rules.arange, _arange, flops=no_flops)
_LINSPACE = Primitive(
    "linspace",
    rules.linspace,
    lambda start, stop, num, endpoint, dtype: np.linspace(start, stop, num, endpoint),
    _linspace_gradient,
    saves=Saves.SHAPES,
)
_EYE = Primitive("eye", rules.eye, lambda rows, columns, k, dtype: np.eye(rows, columns, k, dtype), flops=no_flops)


def created(x: Tensor, device: str | None, requires_grad: bool) -> Tensor:
    """Apply the options that every creation function takes."""
    require_cpu(device)
    return x.requires_grad_() if requires_grad else x


def _default_dtype(value: Operand) -> str:
    if isinstance(value, Tensor):
        return dtype_name(value.dtype)
    if isinstance(value, (bool, np.bool_)):
        return "bool"
    if isinstance(value, (int, np.integer)):
        return "int64"
    return dtype_name(complex if isinstance(value, (complex, np.complexfloating)) else float)


def _plain(number: Any) -> Any:
    """Return a NumPy scalar or a 0-d tensor as the Python number that it holds."""
    return number.item() if isinstance(number, (Tensor, np.generic)) else number


def full(
    shape: int | Sequence[int],
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of `shape` that holds `fill_value` everywhere, by default in the dtype of that value."""
    name = _default_dtype(fill_value) if dtype is None else dtype_name(dtype)
    return created(_FULL(fill_value, shape=as_tuple(shape), dtype=name), device, requires_grad)


def zeros(
    shape: int | Sequence[int],
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return zeros, in a shape given as a tuple or as separate sizes."""
    return full(as_shape((shape, *sizes)), 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones(
    shape: int | Sequence[int],
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ones, in a shape given as a tuple or as separate sizes."""
    return full(as_shape((shape, *sizes)), 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


def empty(
    shape: int | Sequence[int],
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor to be filled later, in a shape given as a tuple or as separate sizes. It starts as zeros."""
    return zeros(shape, *sizes, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    x: Tensor,
    /,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `fill_value` in the shape of `x`, and by default in its dtype."""
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)


def zeros_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Return zeros in the shape of `x`, and by default in its dtype."""
    return full_like(x, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Return ones in the shape of `x`, and by default in its dtype."""
    return full_like(x, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def empty_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Return a tensor to be filled later, in the shape of `x`, and by default in its dtype. It starts as zeros."""
    return full_like(x, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the vector `start, start + step, ...`, up to but without `stop`. One argument is `stop`, from 0."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = _plain(start), _plain(stop), _plain(step)
    if dtype is None:
        fractional = isinstance(start, float) or isinstance(stop, float) or isinstance(step, float)
        dtype = float if fractional else int
    return created(_ARANGE(start=start, stop=stop, step=step, dtype=dtype_name(dtype)), device, requires_grad)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, which is left out if `endpoint` is false."""
    if dtype is None:
        dtype = complex if isinstance(start, complex) or isinstance(stop, complex) else float
    return created(_LINSPACE(start, stop, num=num, endpoint=endpoint, dtype=dtype_name(dtype)), device, requires_grad)


def logspace(
    start: float,
    stop: float,
    /,
    num: int,
    base: float = 10.0,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `base ** linspace(start, stop, num)`."""
    powers = base ** linspace(start, stop, num, dtype="float64")
    return created(powers.astype(float if dtype is None else dtype), device, requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return an `(n_rows, n_cols)` matrix, square by default, with ones on the `k`-th diagonal and zeros elsewhere."""
    name = dtype_name(float if dtype is None else dtype)
    columns = n_rows if n_cols is None else n_cols
    return created(_EYE(rows=n_rows, columns=columns, k=k, dtype=name), device, requires_grad)
