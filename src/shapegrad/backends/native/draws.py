"""Lowerings of samples and permutations. The kernels draw the same numbers as NumPy."""

from __future__ import annotations

import functools
import math

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.shapes.dtypes import widened

_LAYERS, _STEPS = 256, 2**23
_TAIL_START = 3.6541528853610088


@functools.cache
def _ziggurat() -> tuple[Array, Array, Array]:
    """Cover the bell with layers of equal area. Return each one's step, its height, and its steps that lie inside."""
    edges = [_TAIL_START]
    base = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * base + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    while len(edges) < _LAYERS - 1:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    rising = np.array([0, *reversed(edges)])
    widths = np.array([area / base, *rising[1:]]) / _STEPS
    return (
        widths.astype("f4"),
        np.exp(-(rising**2) / 2).astype("f4"),
        np.round(np.roll(rising, 1) / widths).astype("u4"),
    )


@lowering("uniform")
def _uniform(program: Builder, results: Results, key: View, **_: object) -> View | None:
    if results[0].dtype not in ("float32", "float64"):
        return None
    result = program.allocate(*results[0])
    program.emit("uniform", [program.reshape(result, (result.size,)), program.dense(key)])
    return result


@lowering("randperm")
def _randperm(program: Builder, results: Results, key: View, *, n: int) -> View | None:
    if n >= 2**32:  # NumPy then draws two words at a time.
        return None
    result = program.allocate(*results[0])
    program.emit("permutation", [result, program.dense(key)])
    return result


@lowering("normal")
def _normal(program: Builder, results: Results, key: View, **_: object) -> View | None:
    ((shape, dtype),) = results
    if widened(dtype) != "float32":
        return None
    result = program.allocate(shape, "float32")
    tables = map(program.constant, _ziggurat())
    program.emit("normal", [program.reshape(result, (result.size,)), program.dense(key), *tables])
    return convert(program, result, dtype)
