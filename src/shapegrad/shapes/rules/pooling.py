"""Shape rules of pooling and interpolation, which resize the `rank` axes after batch and channels."""

import math
from collections.abc import Sequence
from typing import Protocol

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.rules.windows import per_axis, reach, require_activation, spatial_names, split_image, window_count
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec

_MODE_RANKS = {
    "nearest": None,
    "nearest-exact": None,
    "area": None,
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}
# A float with no larger denominator than this multiplies any size exactly, so symbols can be scaled by it.
_EXACT_DENOMINATOR = 1024


class Resizing(Protocol):
    """One axis's map from `inputs` positions to `outputs` positions."""

    @property
    def inputs(self) -> int: ...
    @property
    def outputs(self) -> int: ...


def max_pool(
    sizes: Solver,
    x: Spec,
    *,
    rank: int,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    activation: str | None = None,
) -> tuple[Spec, Spec]:
    """Gives each window's maximum, and where in the flattened image it stood."""
    require_activation(activation)
    sizes.require_kind(x.dtype, ("float",) if activation else ("float", "int"))
    shape = _pooled(sizes, x, rank, kernel, stride, padding, dilation, ceil_mode)
    return Spec(shape, x.dtype), Spec(shape, "int32")


def max_unpool(
    sizes: Solver,
    x: Spec,
    positions: Spec,
    *,
    rank: int,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    size: Shape | None,
) -> Spec:
    """Gives the smallest image that pools to `x`, or one of `size`, which must be less than a stride from that."""
    sizes.require_kind(positions.dtype, ("int",), "the indices")
    batch, channels, pooled = split_image(sizes, x, rank)
    require_shape(sizes, positions, x.shape, "the indices", "the input")
    kernel, stride = per_axis(sizes, kernel, rank, "kernel_size", 1), per_axis(sizes, stride, rank, "stride", 1)
    windows = zip(pooled, kernel, stride, per_axis(sizes, padding, rank, "padding", 0), strict=True)
    smallest = [(count - 1) * step + span - 2 * margin for count, span, step, margin in windows]
    image = per_axis(sizes, smallest if size is None else size, rank, "the output's size", 1)
    for wanted, least, step, name in zip(image, smallest, stride, spatial_names(rank), strict=True):
        sizes.require_at_least(wanted, least - step + 1, f"the {name} in output_size is too small for this input")
        sizes.require_at_least(least + step - 1, wanted, f"the {name} in output_size is too large for this input")
    return Spec((batch, channels, *image), x.dtype)


def avg_pool(
    sizes: Solver,
    x: Spec,
    *,
    rank: int,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Size | None,
) -> Spec:
    sizes.require_kind(x.dtype, ("float",))
    if divisor is not None and sizes.is_equal(sizes.size(divisor, "divisor_override"), 0):
        raise ValueError("divisor_override must not be 0")
    return Spec(_pooled(sizes, x, rank, kernel, stride, padding, (1,) * rank, ceil_mode), x.dtype)


def adaptive_avg_pool(sizes: Solver, x: Spec, *, rank: int, size: Sequence[Size | None]) -> Spec:
    """An axis whose size is `None` stays as it is."""
    sizes.require_kind(x.dtype, ("float",))
    batch, channels, image = split_image(sizes, x, rank)
    wanted = [image[axis % rank] if given is None else given for axis, given in enumerate(size)]
    return Spec((batch, channels, *per_axis(sizes, wanted, rank, "output_size", 1)), x.dtype)


def adaptive_max_pool(sizes: Solver, x: Spec, *, rank: int, size: Sequence[Size | None]) -> tuple[Spec, Spec]:
    values = adaptive_avg_pool(sizes, x, rank=rank, size=size)
    return values, Spec(values.shape, "int32")


def interpolate(
    sizes: Solver,
    x: Spec,
    *,
    size: Shape | None,
    scale_factor: Sequence[Size | float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool,
    antialias: bool,
) -> Spec:
    """Resizes to `size`, or by `scale_factor`, rounding down."""
    if mode not in _MODE_RANKS:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODE_RANKS))}, not {mode!r}")
    if align_corners is not None and _MODE_RANKS[mode] is None:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"antialias needs the mode 'bilinear' or 'bicubic', not {mode!r}")
    if antialias and align_corners:
        raise ValueError("antialias cannot be combined with align_corners")
    sizes.require_kind(x.dtype, ("float", "int", "bool") if mode.startswith("nearest") else ("float",))
    if x.ndim < 3:
        raise ShapeError("the input must have batch, channels and at least one more axis", f"it has {x.ndim} axes")
    rank = _MODE_RANKS[mode] or x.ndim - 2
    batch, channels, image = split_image(sizes, x, rank)
    if size is None and scale_factor is not None:
        if len(scale_factor) != rank:
            raise ShapeError(f"scale_factor must be one number or {rank} of them, not {len(scale_factor)}")
        size = tuple(_scaled(sizes, length, factor) for length, factor in zip(image, scale_factor, strict=True))
    elif size is None or scale_factor is not None:
        raise ValueError("give either size or scale_factor")
    return Spec((batch, channels, *per_axis(sizes, size, rank, "the output's size", 1)), x.dtype)


def resample(sizes: Solver, x: Spec, *, axes: Sequence[Resizing]) -> Spec:
    """Applies one map to each spatial axis."""
    batch, channels, image = split_image(sizes, x, len(axes))
    for size, axis in zip(image, axes, strict=True):
        sizes.require_equal(size, axis.inputs, "sizes of the input and of its map")
    return Spec((batch, channels, *(axis.outputs for axis in axes)), x.dtype)


def max_pool_gradient(sizes: Solver, dy: Spec, positions: Spec, *, axes: Sequence[Resizing]) -> Spec:
    """`axes` lead from the windows back to the image."""
    sizes.require_kind(positions.dtype, ("int",), "the positions")
    split_image(sizes, positions, len(axes))
    result = resample(sizes, dy, axes=axes)
    for axis, (size, other) in enumerate(zip(dy.shape, positions.shape, strict=True)):
        sizes.require_equal(size, other, "sizes", (axis, axis))
    return result


def _pooled(
    sizes: Solver, x: Spec, rank: int, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Shape:
    batch, channels, image = split_image(sizes, x, rank)
    spans = map(reach, per_axis(sizes, kernel, rank, "kernel_size", 1), per_axis(sizes, dilation, rank, "dilation", 1))
    strides = per_axis(sizes, stride, rank, "stride", 1)
    margins = per_axis(sizes, padding, rank, "padding", 0)
    counts = []
    for size, span, step, margin, name in zip(image, spans, strides, margins, spatial_names(rank), strict=True):
        sizes.require_at_least(span, 2 * margin, "the padding is more than half of the kernel")
        count = window_count(sizes, size + 2 * margin + (step - 1 if ceil_mode else 0), span, step, name)
        if ceil_mode and not sizes.is_at_least(span, margin + step):
            # Rounding up may not add a window that starts beyond the input.
            count = sizes.minimum(count, (size + margin - 1) // step + 1)
        counts.append(count)
    return (batch, channels, *counts)


def _scaled(sizes: Solver, size: Size, factor: Size | float) -> Size:
    if not hasattr(factor, "as_integer_ratio") or isinstance(factor, int):
        return size * sizes.size(factor, "scale_factor")
    number = float(factor)  # type: ignore[arg-type]
    if not 0 < number < math.inf:
        raise ValueError(f"scale_factor must be positive and finite, not {number}")
    numerator, denominator = number.as_integer_ratio()
    if denominator <= _EXACT_DENOMINATOR:
        return size * numerator // denominator
    return math.floor(sizes.known(size) * number)
