"""Lowerings of pooling and interpolation, from the same tables that the NumPy back end reads."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from shapegrad.backends import axis_maps
from shapegrad.backends.axis_maps import AxisMap, Maps
from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.backends.native.vision.images import adjacent_channels, allocate, as_image, require_images
from shapegrad.shapes.rules.windows import CLAMPS

_MAX_TERMS = 4096
"""A longer sum along one axis is left to NumPy, which adds in float64."""


def _tables(axes: Maps) -> tuple[list[int], list[float]]:
    """Return the integers and the weights that csrc/vision/pooling.c describes."""
    if max(prod(axis.inputs for axis in axes), prod(axis.outputs for axis in axes)) >= 2**31:
        raise Unsupported("positions are int32")
    tables = [axis.taps() for axis in (AxisMap("adaptive", 1, 1), *axes)[-2:]]
    integers = np.concatenate([part for table in tables for part in (table.starts, table.positions)])
    return integers.tolist(), np.concatenate([table.weights for table in tables]).tolist()


def _pixels(program: Builder, x: View) -> View:
    return adjacent_channels(program, as_image(x))


@lowering("resample", by_size=lambda **_: True)
def _resample(program: Builder, results: Results, x: View, *, axes: Maps) -> View:
    require_images(*results, x)
    if any(axis.inputs > _MAX_TERMS * axis.outputs for axis in axes):
        raise Unsupported("too long a sum for float32")
    y = allocate(program, results[0])
    program.emit("resample", (as_image(y), _pixels(program, x)), *_tables(axes))
    return y


def _maximum(
    program: Builder, results: Results, x: View, *, axes: Maps, activation: str | None = None
) -> tuple[View, View]:
    require_images(results[0], x)
    y, positions = (allocate(program, result) for result in results)
    program.emit(
        "max_pool", (as_image(y), as_image(positions), _pixels(program, x)), _tables(axes)[0], CLAMPS[activation]
    )
    return y, positions


@lowering("max_pool_gradient", by_size=lambda **_: True)
def _max_pool_gradient(program: Builder, results: Results, dy: View, positions: View, *, axes: Maps) -> View | None:
    require_images(*results, dy)
    if positions.dtype != "int32":
        return None
    dx = allocate(program, results[0])
    program.emit(
        "max_pool_gradient", (as_image(dx), _pixels(program, positions), _pixels(program, dy)), _tables(axes)[0]
    )
    return dx


def _register(name: str, emit: Callable[..., View | tuple[View, ...]], maps: Callable[..., Maps]) -> None:
    @lowering(name, by_size=lambda **_: True)
    def lower(program: Builder, results: Results, x: View, **arguments: Any) -> View | tuple[View, ...]:
        fused = {"activation": arguments["activation"]} if "activation" in arguments else {}
        return emit(program, results, x, axes=maps(x.shape[2:], results[0].shape[2:], **arguments), **fused)


_register("max_pool", _maximum, axis_maps.max_pool_maps)
_register("adaptive_max_pool", _maximum, axis_maps.adaptive_maps)
_register("avg_pool", _resample, axis_maps.avg_pool_maps)
_register("adaptive_avg_pool", _resample, axis_maps.adaptive_maps)
_register("interpolate", _resample, axis_maps.interpolate_maps)
