"""Ops that make tensors, or rearrange them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shapegrad.export.rules.table import RULES, rule
from shapegrad.export.sizes import Size, fixed
from shapegrad.export.writer import Value, element_type
from shapegrad.shapes.axes import Axes, normalize_axes
from shapegrad.shapes.symbolic.sizes import Poly


@rule("copy", "astype", "expect_shape", "class_indices")
def _same(result: Value, x: Value, **_: Any) -> Value:
    return x


@rule("reshape", "flatten")
def _reshape(result: Value, x: Value, **_: Any) -> Value:
    # Where only one size varies, the runtime works it out with no formula.
    if sum(isinstance(size, Poly) for size in result.shape) == 1 and 0 not in result.shape:
        return x.reshape([-1 if isinstance(size, Poly) else size for size in result.shape])
    return x.reshape(result.shape)


@rule("expand_dims")
def _expand_dims(result: Value, x: Value, *, axis: Axes) -> Value:
    axes = normalize_axes(axis, result.ndim)
    return x.op("Unsqueeze", axes) if axes else x


@rule("squeeze")
def _squeeze(result: Value, x: Value, *, axis: Axes) -> Value:
    axes = [index for index in normalize_axes(axis, x.ndim) if x.example_shape[index] == 1]
    return x.op("Squeeze", axes) if axes else x


@rule("permute_dims")
def _permute_dims(result: Value, x: Value, *, axes: Sequence[int]) -> Value:
    return x.transpose(axis % x.ndim for axis in axes)


@rule("broadcast_to", "full")
def _broadcast_to(result: Value, x: Value, *, shape: Sequence[Size], **_: Any) -> Value:
    return x.op("Expand", result.shape)


@rule("concat")
def _concat(result: Value, *inputs: Value, axis: int | None) -> Value:
    return result.writer.node("Concat", *(x.reshape([-1]) if axis is None else x for x in inputs), axis=axis or 0)


@rule("stack")
def _stack(result: Value, *inputs: Value, axis: int) -> Value:
    return result.writer.node("Concat", *(x.op("Unsqueeze", [axis]) for x in inputs), axis=axis)


@rule("pad")
def _pad(result: Value, x: Value, value: Value, *, widths: Sequence[tuple[Size, Size]], mode: str) -> Value:
    is_certain = x.writer.formulas.environment.is_certain
    is_narrow = all(is_certain(size - width - 1) for pair, size in zip(widths, x.shape, strict=True) for width in pair)
    if mode in ("constant", "edge") or (mode != "symmetric" and is_narrow):
        return x.op("Pad", [pair[side] for side in (0, 1) for pair in widths], value.cast(x.dtype), mode=mode)
    # ONNX has no symmetric mode, and runtimes go round the axis only once.
    for axis, (pair, size) in enumerate(zip(widths, x.shape, strict=True)):
        if pair != (0, 0):
            x = x.op("Gather", _folded(counting(x, result.shape[axis]) - pair[0], size, mode), axis=axis)
    return x


def _folded(positions: Value, size: Size, mode: str) -> Value:
    """Return the position within `size` that each of `positions` shows."""
    length = positions.like(size)
    if mode == "wrap":
        return positions.op("Mod", length)
    repeated = int(mode == "symmetric")
    period = (2 * (length - 1 + repeated)).op("Max", length.like(1))
    forward = positions.op("Mod", period)
    return forward.op("Min", period - repeated - forward)


def counting(like: Value, count: Size) -> Value:
    """Return the int64 numbers from 0 up to `count`."""
    return like.writer.node("Range", *(like.writer.scalar(bound, "int64") for bound in (0, count, 1)))


@rule("roll")
def _roll(result: Value, x: Value, *, shift: Sequence[Size], axis: Sequence[int]) -> Value:
    for index, each in enumerate(axis):
        size = result.shape[each]
        positions = counting(x, size) - shift[index % len(shift)]
        x = x.op("Gather", positions.op("Mod", positions.like(size).op("Max", positions.like(1))), axis=each)
    return x


def windows(x: Value, axis: int, count: Size, size: Size, step: Size) -> Value:
    """Return `x` with two axes for `axis`: that of `count` windows, and that within each."""
    return x.op("Gather", (counting(x, count) * step).op("Unsqueeze", [1]) + counting(x, size), axis=axis)


@rule("unfold")
def _unfold(result: Value, x: Value, *, axis: int, size: Size, step: Size) -> Value:
    axis %= x.ndim
    found = windows(x, axis, result.shape[axis], size, step)
    return found.transpose([*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])


@rule("arange")
def _arange(result: Value, *, dtype: str, **bounds: Any) -> Value:
    numbers = [bounds[name] for name in ("start", "stop", "step")]
    if all(isinstance(result.writer.formulas.environment.example(each), int) for each in numbers):
        return result.writer.node("Range", *(result.writer.scalar(each, "int64") for each in numbers))
    steps = counting(result, result.shape[0]).cast("float64")
    return steps * steps.like(bounds["step"]) + steps.like(bounds["start"])


@rule("linspace")
def _linspace(result: Value, start: Value, stop: Value, *, num: Size, endpoint: bool, dtype: str) -> Value:
    steps, start = counting(start, num).cast("float64"), start.cast("float64")
    intervals = (steps.like(num) - int(endpoint)).op("Max", steps.like(1))
    return start + steps * ((stop.cast("float64") - start) / intervals)


@rule("eye")
def _eye(result: Value, *, rows: Size, columns: Size, k: Size, dtype: str) -> Value:
    return (counting(result, rows).op("Unsqueeze", [1]) + k).equals(counting(result, columns))


@rule("diagonal")
def _diagonal(result: Value, x: Value, *, offset: Size) -> Value:
    on_diagonal = _eye(result, rows=x.shape[-2], columns=x.shape[-1], k=offset, dtype="bool").reshape([-1])
    return x.reshape([*x.shape[:-2], x.shape[-2] * x.shape[-1]]).op("Compress", on_diagonal, axis=-1)


@rule("diagonal_matrix")
def _diagonal_matrix(result: Value, x: Value, *, offset: int, rows: Size, columns: Size) -> Value:
    on_diagonal = _eye(result, rows=rows, columns=columns, k=offset, dtype="bool")
    return on_diagonal.choose(_by_row(x, max(-fixed(offset), 0), rows).op("Unsqueeze", [-1]), 0)


def _by_row(x: Value, first: int, rows: Size) -> Value:
    """Return the last axis of `x` moved to start at `first`, with a length of `rows`."""
    positions = counting(x, rows) - first
    return x.op("Gather", positions.op("Clip", positions.like(0), positions.like(x.shape[-1]) - 1), axis=-1)


def _random(kind: str) -> Any:
    def draw(result: Value, key: Value, *, shape: Sequence[Size], dtype: str) -> Value:
        like = result.writer.scalar(0, dtype).op("Expand", shape)
        return replace(like.op(kind, dtype=element_type(dtype)), dtype=dtype)

    return draw


RULES.update(next_key=_same, uniform=_random("RandomUniformLike"), normal=_random("RandomNormalLike"))
