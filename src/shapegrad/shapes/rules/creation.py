"""Rules of ops that make a tensor from sizes and numbers, random ones included."""

import math
from collections.abc import Sequence
from typing import Any

from shapegrad.shapes import dtypes
from shapegrad.shapes.dtypes import DType
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.elementwise import real_floating
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import MAX_RANK, Shape, Size, Spec, format_shape


def require_rank_limit(ndim: int) -> None:
    if ndim > MAX_RANK:
        raise ShapeError(f"a tensor has at most {MAX_RANK} axes, not {ndim}")


def checked_shape(sizes: Solver, shape: Sequence[Size]) -> Shape:
    """Return a user's sizes as a shape."""
    require_rank_limit(len(shape))
    checked = tuple(sizes.size(size) for size in shape)
    for size in checked:
        sizes.require_at_least(size, 0, f"a size of {format_shape(checked)} is negative")
    return checked


def _new_shape(sizes: Solver, shape: Sequence[Size]) -> Shape:
    return tuple(sizes.inserted_one() if size == 1 else size for size in checked_shape(sizes, shape))


def full(sizes: Solver, value: Spec, *, shape: Sequence[Size], dtype: DType) -> Spec:
    sizes.require_broadcast_to(value.shape, (), "the fill value")
    return Spec(_new_shape(sizes, shape), sizes.cast([value], dtype))


def arange(sizes: Solver, *, start: Any, stop: Any, step: Any, dtype: DType) -> Spec:
    sizes.require_kind(dtype, ("int", "float", "complex"), "the dtype")
    if step == 0:
        raise ShapeError("the step must not be zero")
    bounds = [
        math.floor(each) if isinstance(each, float) and each.is_integer() else each for each in (start, stop, step)
    ]
    if any(isinstance(bound, float) for bound in bounds):
        start, stop, step = (bound if isinstance(bound, float) else sizes.known(bound) for bound in bounds)
        if not abs((stop - start) / step) < math.inf:
            raise ShapeError(f"the range from {start} to {stop} in steps of {step} has no length")
        return Spec((max(math.ceil((stop - start) / step), 0),), dtype)
    start, stop, step = (sizes.size(bound, "a bound") for bound in bounds)
    span, stride = (stop - start, step) if sizes.is_at_least(step, 1) else (start - stop, -step)
    return Spec((sizes.maximum((span + stride - 1) // stride, 0),), dtype)


def linspace(sizes: Solver, start: Spec, stop: Spec, *, num: Size, endpoint: bool, dtype: DType) -> Spec:
    for bound in (start, stop):
        sizes.require_broadcast_to(bound.shape, (), "a bound")
    sizes.cast([start, stop], "complex128" if dtypes.kind(dtype) == "complex" else "float64")
    return Spec(checked_shape(sizes, (num,)), dtype)


def eye(sizes: Solver, *, rows: Size, columns: Size, k: Size, dtype: DType) -> Spec:
    sizes.size(k, "the diagonal")
    return Spec(checked_shape(sizes, (rows, columns)), dtype)


def next_key(sizes: Solver, state: Spec) -> Spec:
    return Spec((2,), "uint64")


def uniform(sizes: Solver, key: Spec, *, shape: Sequence[Size], dtype: DType) -> Spec:
    sizes.require_kind(dtype, ("float", "complex"), "the dtype")
    return Spec(_new_shape(sizes, shape), dtype)


def randint(sizes: Solver, key: Spec, *, low: Size, high: Size, shape: Sequence[Size], dtype: DType) -> Spec:
    sizes.require_at_least(sizes.size(high, "high") - 1, sizes.size(low, "low"), "high must be above low")
    return Spec(_new_shape(sizes, shape), dtype)


def randperm(sizes: Solver, key: Spec, *, n: Size) -> Spec:
    return Spec(checked_shape(sizes, (n,)), "int64")


def bernoulli(sizes: Solver, key: Spec, p: Spec) -> Spec:
    sizes.require_kind(p.dtype, ("float",), "the probabilities")
    return Spec(p.shape, p.dtype)


def draw_each(sizes: Solver, key: Spec, *parameters: Spec) -> Spec:
    """One sample for each element of the broadcast parameters."""
    return real_floating(sizes, *parameters)


def multinomial(sizes: Solver, key: Spec, weights: Spec, *, num_samples: Size, replacement: bool) -> Spec:
    sizes.require_kind(weights.dtype, ("int", "float"), "the weights")
    if weights.ndim == 0:
        raise ShapeError("the weights must have at least 1 axis")
    (count,) = checked_shape(sizes, (num_samples,))
    sizes.require_at_least(weights.shape[-1], 1 if replacement else count, "there are too few categories to draw from")
    return Spec((*weights.shape[:-1], count), "int64")
