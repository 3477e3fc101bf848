"""Convolution, pooling and the norms over channels."""

import math
from collections.abc import Sequence
from typing import Any

from shapegrad.export.errors import Unsupported
from shapegrad.export.rules.arithmetic import activated
from shapegrad.export.rules.shapes import counting, windows
from shapegrad.export.rules.table import rule
from shapegrad.export.sizes import Size, fixed
from shapegrad.export.writer import Value
from shapegrad.formulas.environment import terms_in

Sizes = Sequence[int]


def _geometry(stride: Sizes, padding: Sequence[Sizes], dilation: Sizes, groups: int, rank: int) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in padding]
    return {"strides": stride, "pads": pads, "dilations": dilation, "group": groups}


@rule("conv")
def _conv(result: Value, x: Value, *parameters: Value, activation: str | None = None, **arguments: Any) -> Value:
    return activated(x.op("Conv", *parameters, **_geometry(**arguments)), activation)


@rule("conv_transpose")
def _conv_transpose(result: Value, x: Value, *parameters: Value, output_padding: Sizes, **arguments: Any) -> Value:
    is_certain, most = x.writer.formulas.environment.is_certain, [step - 1 for step in fixed(arguments["stride"])]
    if not all(is_certain(limit - extra) for extra, limit in zip(output_padding, most, strict=True)):
        fixed(output_padding)
        raise Unsupported("with an output_padding as large as its stride")
    if not terms_in(output_padding):
        return x.op("ConvTranspose", *parameters, output_padding=output_padding, **_geometry(**arguments))
    widest = x.op("ConvTranspose", *parameters, output_padding=most, **_geometry(**arguments))
    return widest.op("Slice", [0] * x.ndim, result.shape)


def _windows(kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, rank: int) -> dict[str, Any]:
    return {"kernel_shape": kernel, "strides": stride, "pads": [*padding, *padding], "ceil_mode": int(ceil_mode)}


def _is_global(x: Value, kernel: Sizes, padding: Sizes, **_: Any) -> bool:
    return tuple(kernel) == x.shape[2:] and all(each == 0 for each in padding)


def _has_varying_windows(kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, **_: Any) -> bool:
    return bool(terms_in((kernel, stride))) and not ceil_mode and all(each == 0 for each in padding)


def _reduce_windows(kind: str, result: Value, x: Value, kernel: Sizes, stride: Sizes, **_: Any) -> Value:
    """ONNX's pooling takes only constants."""
    for axis, each in enumerate(zip(result.shape[2:], kernel, stride, strict=True), 2):
        x = windows(x, axis, *each).op(kind, [axis + 1], keepdims=0)
    return x


@rule("max_pool")
def _max_pool(result: Value, x: Value, *, dilation: Sizes, activation: str | None = None, **arguments: Any) -> Value:
    if _is_global(x, **arguments):
        return activated(x.op("GlobalMaxPool"), activation)
    if _has_varying_windows(**arguments) and set(dilation) == {1}:
        return activated(_reduce_windows("ReduceMax", result, x, **arguments), activation)
    return activated(x.op("MaxPool", dilations=dilation, **_windows(**arguments)), activation)


@rule("avg_pool")
def _avg_pool(result: Value, x: Value, *, count_include_pad: bool, divisor: int | None, **arguments: Any) -> Value:
    if divisor is None and _is_global(x, **arguments):
        return x.op("GlobalAveragePool")
    if divisor is None and _has_varying_windows(**arguments):
        return _reduce_windows("ReduceMean", result, x, **arguments)
    if divisor is not None and arguments["ceil_mode"]:
        raise Unsupported("with both a divisor and ceil_mode")
    mean = x.op("AveragePool", count_include_pad=int(count_include_pad or divisor is not None), **_windows(**arguments))
    return mean if divisor is None else mean * (math.prod(fixed(arguments["kernel"])) / divisor)


def _adaptive_windows(x: Value, inputs: Size, outputs: Size) -> Value:
    """Return whether each of `outputs` columns covers each of `inputs` rows."""
    columns, rows = counting(x, outputs), counting(x, inputs).op("Unsqueeze", [1])
    return ((rows + 1) * outputs > columns * inputs) & (rows * outputs < (columns + 1) * inputs)


def adaptive(result: Value, x: Value, *, largest: bool) -> Value:
    if all(size == 1 for size in result.shape[2:]):
        return x.op("GlobalMaxPool" if largest else "GlobalAveragePool")
    rank, pooled = x.ndim, x
    for inputs, outputs in zip(x.shape[2:], result.shape[2:], strict=True):
        pooled, covered = pooled.transpose([0, 1, *range(3, rank), 2]), _adaptive_windows(x, inputs, outputs)
        if largest:
            pooled = covered.choose(pooled.op("Unsqueeze", [-1]), -math.inf).op("ReduceMax", [-2], keepdims=0)
        else:
            weights = covered.cast(x.dtype)
            pooled = pooled @ (weights / weights.op("ReduceSum", [0]))
    return pooled


@rule("adaptive_avg_pool")
def _adaptive_avg_pool(result: Value, x: Value, **_: Any) -> Value:
    return adaptive(result, x, largest=False)


@rule("adaptive_max_pool")
def _adaptive_max_pool(result: Value, x: Value, **_: Any) -> Value:
    return adaptive(result, x, largest=True)


@rule("batch_norm_inference")
def _batch_norm(result: Value, x: Value, *statistics: Value, eps: float, activation: str | None = None) -> Value:
    operands = [each.cast(x.dtype) for each in statistics]
    return activated(x.op("BatchNormalization", *operands, epsilon=float(eps)), activation)
