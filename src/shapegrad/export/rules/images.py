"""Convolution, pooling, resizing and the norms over channels."""

import math
from collections.abc import Sequence
from typing import Any

from shapegrad.export.errors import Unsupported
from shapegrad.export.rules.arithmetic import activated
from shapegrad.export.rules.shapes import counting
from shapegrad.export.rules.table import rule
from shapegrad.export.sizes import Size, fixed
from shapegrad.export.writer import Value
from shapegrad.shapes.symbolic.sizes import Poly

Sizes = Sequence[int]


def _geometry(stride: Sizes, padding: Sequence[Sizes], dilation: Sizes, groups: int, rank: int) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in padding]
    return {"strides": stride, "pads": pads, "dilations": dilation, "group": groups}


@rule("conv")
def _conv(result: Value, x: Value, *parameters: Value, activation: str | None = None, **arguments: Any) -> Value:
    return activated(x.op("Conv", *parameters, **_geometry(**arguments)), activation)


@rule("conv_transpose")
def _conv_transpose(result: Value, x: Value, *parameters: Value, output_padding: Sizes, **arguments: Any) -> Value:
    if any(extra >= step for extra, step in zip(fixed(output_padding), fixed(arguments["stride"]), strict=True)):
        raise Unsupported("with an output_padding as large as its stride")
    return x.op("ConvTranspose", *parameters, output_padding=output_padding, **_geometry(**arguments))


def _windows(kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, rank: int) -> dict[str, Any]:
    return {"kernel_shape": kernel, "strides": stride, "pads": [*padding, *padding], "ceil_mode": int(ceil_mode)}


def _is_global(x: Value, kernel: Sizes, padding: Sizes, **_: Any) -> bool:
    return tuple(kernel) == x.shape[2:] and not any(padding)


@rule("max_pool")
def _max_pool(result: Value, x: Value, *, dilation: Sizes, activation: str | None = None, **arguments: Any) -> Value:
    if _is_global(x, **arguments):
        return activated(x.op("GlobalMaxPool"), activation)
    return activated(x.op("MaxPool", dilations=dilation, **_windows(**arguments)), activation)


@rule("avg_pool")
def _avg_pool(result: Value, x: Value, *, count_include_pad: bool, divisor: int | None, **arguments: Any) -> Value:
    if divisor is None and _is_global(x, **arguments):
        return x.op("GlobalAveragePool")
    if divisor is not None and arguments["ceil_mode"]:
        raise Unsupported("with both a divisor and ceil_mode")
    mean = x.op("AveragePool", count_include_pad=int(count_include_pad or divisor is not None), **_windows(**arguments))
    return mean if divisor is None else mean * (math.prod(fixed(arguments["kernel"])) / divisor)


def _adaptive_windows(x: Value, inputs: Size, outputs: Size) -> Value:
    """Return whether each of `outputs` columns covers each of `inputs` rows."""
    columns, rows = counting(x, outputs), counting(x, inputs).op("Unsqueeze", [1])
    return ((rows + 1) * outputs > columns * inputs) & (rows * outputs < (columns + 1) * inputs)


def _adaptive(result: Value, x: Value, *, largest: bool) -> Value:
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
    return _adaptive(result, x, largest=False)


@rule("adaptive_max_pool")
def _adaptive_max_pool(result: Value, x: Value, **_: Any) -> Value:
    return _adaptive(result, x, largest=True)


@rule("interpolate")
def _interpolate(
    result: Value,
    x: Value,
    *,
    size: Sequence[Size] | None,
    scale_factor: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool,
    antialias: bool,
) -> Value:
    if antialias:
        raise Unsupported("with antialias")
    if mode == "area":
        return _adaptive(result, x, largest=False)
    if mode == "nearest":
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif mode == "nearest-exact":
        options = {
            "mode": "nearest",
            "coordinate_transformation_mode": "half_pixel",
            "nearest_mode": "round_prefer_ceil",
        }
    else:
        coordinates = "align_corners" if align_corners else "half_pixel"
        options = {"mode": "cubic" if mode == "bicubic" else "linear", "coordinate_transformation_mode": coordinates}
    # With scales, ONNX aligns the corners of an output whose size has not been rounded.
    by_size = recompute_scale_factor or align_corners
    if scale_factor is None or by_size or any(isinstance(each, Poly) for each in scale_factor):
        return x.op("Resize", None, None, result.shape, **options)
    scales = [x.writer.scalar(float(each), "float32").reshape([1]) for each in (1, 1, *scale_factor)]
    return x.op("Resize", None, x.writer.node("Concat", *scales, axis=0), **options)


@rule("batch_norm_inference")
def _batch_norm(result: Value, x: Value, *statistics: Value, eps: float, activation: str | None = None) -> Value:
    operands = [each.cast(x.dtype) for each in statistics]
    return activated(x.op("BatchNormalization", *operands, epsilon=float(eps)), activation)
