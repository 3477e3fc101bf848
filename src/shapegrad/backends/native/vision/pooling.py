"""Lowerings of pooling, and of interpolation from the same tables that the NumPy back end reads."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from shapegrad.backends import axis_maps
from shapegrad.backends.axis_maps import AxisMap, Maps
from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.backends.native.vision import volumes
from shapegrad.backends.native.vision.images import adjacent_channels, allocate, as_image, require_images
from shapegrad.shapes.rules.windows import CLAMPS

_MAX_TERMS = 4096
"""A longer sum along one axis is left to NumPy, which adds in float64."""
_NO_AXIS = AxisMap("adaptive", 1, 1)
_POOLINGS = ("window", "average", "adaptive")
_BY_PIXELS, _BY_PIXELS_AND_PADDING, _BY_DIVISOR = range(3)


def _of_image(axes: Maps) -> Maps:
    if any(prod(sizes) >= 2**31 for sizes in zip(*[(axis.inputs, axis.outputs) for axis in axes], strict=True)):
        raise Unsupported("positions are int32")
    return (_NO_AXIS, *axes)[-2:]


def _tables(axes: Maps) -> tuple[list[int], list[float]]:
    """Return the integers and the weights of the kernel `resample`."""
    tables = [axis.taps() for axis in _of_image(axes)]
    integers = np.concatenate([part for table in tables for part in (table.starts, table.positions)])
    return integers.tolist(), np.concatenate([table.weights for table in tables]).tolist()


def _windows(axes: Maps) -> list[int]:
    """Return an `sg_windows` of csrc/vision/taps.h for each axis."""
    integers = []
    for axis in _of_image(axes):
        kernel, stride, padding, *rest = axis.options or (0, 1, 0, 1)
        dilation, divided_by, divisor = rest[0], _BY_PIXELS, None
        if axis.kind == "average":
            dilation, (counts_padding, divisor) = 1, rest
            divided_by = _BY_DIVISOR if divisor else _BY_PIXELS_AND_PADDING if counts_padding else _BY_PIXELS
        integers += [kernel, stride, padding, dilation, divided_by, divisor or 0, axis.transposed]
    if any(abs(each) >= 2**31 for each in integers):
        raise Unsupported("a window's numbers are int32")
    return integers


def _has_tables(axes: Maps) -> bool:
    return any(axis.kind not in _POOLINGS for axis in axes)


def _pixels(program: Builder, x: View) -> View:
    return adjacent_channels(program, as_image(x))


@lowering("resample", by_size=_has_tables)
def _resample(program: Builder, results: Results, x: View, *, axes: Maps) -> View:
    if x.ndim == 5:
        return volumes.resample(program, results, x, axes)
    require_images(*results, x)
    if any(axis.inputs > _MAX_TERMS * axis.outputs for axis in axes):
        raise Unsupported("too long a sum for float32")
    y = allocate(program, results[0])
    operands = as_image(y), _pixels(program, x)
    if _has_tables(axes):
        program.emit("resample", operands, *_tables(axes))
    else:
        program.emit("average_pool", operands, _windows(axes))
    return y


def _maximum(
    program: Builder, results: Results, x: View, *, axes: Maps, activation: str | None = None
) -> tuple[View, View]:
    if x.ndim == 5 and activation is None:
        return volumes.maximum(program, results, x, axes)
    require_images(results[0], x)
    y, positions = (allocate(program, result) for result in results)
    program.emit(
        "max_pool", (as_image(y), as_image(positions), _pixels(program, x)), _windows(axes), CLAMPS[activation]
    )
    return y, positions


@lowering("max_pool_gradient")
def _max_pool_gradient(program: Builder, results: Results, dy: View, positions: View, *, axes: Maps) -> View | None:
    if positions.dtype != "int32":
        return None
    if dy.ndim == 5:
        return volumes.maximum_gradient(program, results, dy, positions)
    require_images(*results, dy)
    dx = allocate(program, results[0])
    program.emit("max_pool_gradient", (as_image(dx), _pixels(program, positions), _pixels(program, dy)), _windows(axes))
    return dx


def _register(name: str, emit: Callable[..., View | tuple[View, ...]], maps: Callable[..., Maps]) -> None:
    @lowering(name, by_size=lambda mode="area", **_: mode != "area")
    def lower(program: Builder, results: Results, x: View, **arguments: Any) -> View | tuple[View, ...]:
        fused = {"activation": arguments["activation"]} if "activation" in arguments else {}
        return emit(program, results, x, axes=maps(x.shape[2:], results[0].shape[2:], **arguments), **fused)


_register("max_pool", _maximum, axis_maps.max_pool_maps)
_register("adaptive_max_pool", _maximum, axis_maps.adaptive_maps)
_register("avg_pool", _resample, axis_maps.avg_pool_maps)
_register("adaptive_avg_pool", _resample, axis_maps.adaptive_maps)
_register("interpolate", _resample, axis_maps.interpolate_maps)
