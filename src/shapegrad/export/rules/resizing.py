"""Interpolation. Runtimes round positions and sizes in their own ways, so `Resize` serves only where none can tell.

Elsewhere the file works out the taps of backends/axis_maps.py.
"""

import functools
from collections.abc import Sequence
from typing import Any

from shapegrad.backends.axis_maps import CUBIC_SLOPE
from shapegrad.export.errors import Unsupported
from shapegrad.export.rules.images import adaptive
from shapegrad.export.rules.shapes import counting
from shapegrad.export.rules.table import rule
from shapegrad.export.sizes import Size
from shapegrad.export.writer import Value

_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)


@rule("interpolate")
def _interpolate(
    result: Value,
    x: Value,
    *,
    scale_factor: Sequence[Any] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool,
    antialias: bool,
    **_: Any,
) -> Value:
    if antialias:
        raise Unsupported("with antialias")
    if mode == "area":
        return adaptive(result, x, largest=False)
    factors = [None] * (x.ndim - 2) if scale_factor is None or recompute_scale_factor else scale_factor
    axes = list(zip(x.shape[2:], result.shape[2:], factors, strict=True))
    is_exact = all(any(outputs == each * inputs for each in _EXACT_FACTORS) for inputs, outputs, _ in axes)
    is_by_size = all(factor is None or factor in _EXACT_FACTORS for factor in factors)
    if mode.startswith("nearest"):
        if is_exact and is_by_size:
            options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return x.op("Resize", None, None, result.shape, mode="nearest", **options)
    elif is_by_size or align_corners:
        coordinates = "align_corners" if align_corners else "half_pixel"
        kind = "cubic" if mode == "bicubic" else "linear"
        return x.op("Resize", None, None, result.shape, mode=kind, coordinate_transformation_mode=coordinates)
    rank = x.ndim
    for axis, each in enumerate(axes, 2):
        x = _resampled(x, axis - rank, mode, *each)
    return x


def _resampled(x: Value, axis: int, mode: str, inputs: Size, outputs: Size, factor: Any) -> Value:
    """`axis` counts from the end."""
    rows = counting(x, outputs).cast("float64")
    count, last = rows.like(inputs), rows.like(inputs - 1)
    step = count / outputs if factor is None else 1 / rows.like(factor)

    def taken(columns: Value) -> Value:
        return x.op("Gather", columns.op("Max", rows.like(0)).op("Min", last).cast("int64"), axis=axis)

    if mode.startswith("nearest"):
        centres = rows + 0.5 if mode == "nearest-exact" else rows
        return taken((centres * step.cast("float32").cast("float64")).cast("float32").cast("float64"))
    sources = (rows + 0.5) * (step if mode == "bicubic" else count.equals(outputs).choose(1, step)) - 0.5
    first = sources.op("Floor")
    terms = []
    for offset in (-1, 0, 1, 2) if mode == "bicubic" else (0, 1):
        distance = (first + offset - sources).op("Abs")
        weights = _cubic_weights(distance, is_near=offset in (0, 1)) if mode == "bicubic" else 1 - distance
        terms.append(taken(first + offset) * weights.cast(x.dtype).reshape([-1, *[1] * (-1 - axis)]))
    return functools.reduce(Value.__add__, terms)


def _cubic_weights(distance: Value, *, is_near: bool) -> Value:
    if is_near:
        return ((CUBIC_SLOPE + 2) * distance - (CUBIC_SLOPE + 3)) * distance * distance + 1
    return CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2)
