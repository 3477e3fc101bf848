"""Shape rules of convolution. The number of spatial axes is `rank`; `padding` holds a (before, after) pair for each."""

from collections.abc import Sequence
from typing import TypeAlias

from shapegrad.shapes.dtypes import DType
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.windows import per_axis, reach, require_activation, spatial_names, split_image, window_count
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec

Padding: TypeAlias = Sequence[tuple[Size, Size]]


def conv(
    sizes: Solver,
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    *,
    rank: int,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: Size,
    activation: str | None = None,
) -> Spec:
    """(batch, inputs, *image) with (outputs, inputs / groups, *kernel) gives (batch, outputs, *windows)."""
    require_activation(activation)
    batch, channels, image = split_image(sizes, x, rank)
    spans, strides, margins = _geometry(sizes, weight, rank, stride, padding, dilation, groups)
    outputs, group_inputs = weight.shape[:2]
    _require_channels(sizes, x, channels, group_inputs * groups)
    sizes.divide(outputs, groups, "the output channels do not split into the groups")
    windows = (
        window_count(sizes, size + margin, span, step, name)
        for size, margin, span, step, name in zip(image, margins, spans, strides, spatial_names(rank), strict=True)
    )
    return Spec((batch, outputs, *windows), _dtype(sizes, x, weight, bias, outputs))


def conv_transpose(
    sizes: Solver,
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    *,
    rank: int,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: Size,
    output_padding: Shape,
) -> Spec:
    """(batch, inputs, *windows) with (inputs, outputs / groups, *kernel) gives (batch, outputs, *image)."""
    batch, channels, windows = split_image(sizes, x, rank)
    spans, strides, margins = _geometry(sizes, weight, rank, stride, padding, dilation, groups)
    inputs, group_outputs = weight.shape[:2]
    _require_channels(sizes, x, channels, inputs)
    sizes.divide(inputs, groups, "the input channels do not split into the groups")
    extras = per_axis(sizes, output_padding, rank, "output_padding", 0)
    image = []
    for axis, name in enumerate(spatial_names(rank)):
        if extras[axis] != 0:
            limit = strides[axis] if sizes.is_equal(dilation[axis], 1) else sizes.maximum(strides[axis], dilation[axis])
            sizes.require_at_least(limit, extras[axis] + 1, "output_padding must be less than stride or dilation")
        image.append((windows[axis] - 1) * strides[axis] + spans[axis] + extras[axis] - margins[axis])
        sizes.require_at_least(image[-1], 1, f"the padding leaves the output no {name}")
    outputs = group_outputs * groups
    return Spec((batch, outputs, *image), _dtype(sizes, x, weight, bias, outputs))


def conv_weight_gradient(
    sizes: Solver,
    x: Spec,
    dy: Spec,
    *,
    rank: int,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: Size,
    kernel: Shape,
) -> tuple[Spec, Spec]:
    """A convolution's input and the gradient of its output give the gradients of its weight and of its bias."""
    batch, channels, image = split_image(sizes, x, rank)
    other_batch, outputs, windows = split_image(sizes, dy, rank)
    sizes.require_equal(batch, other_batch, "batch sizes", (0, 0))
    dtype = sizes.promote(x, dy)
    weight = Spec((outputs, sizes.divide(channels, groups, "the channels do not split into groups"), *kernel), dtype)
    geometry = conv(sizes, x, weight, rank=rank, stride=stride, padding=padding, dilation=dilation, groups=groups)
    for fitting, given in zip(geometry.shape[2:], windows, strict=True):
        sizes.require_at_least(fitting, given, f"the gradient has more windows than fit in {image}")
    return weight, Spec((outputs,), dtype)


def _geometry(
    sizes: Solver, weight: Spec, rank: int, stride: Shape, padding: Padding, dilation: Shape, groups: Size
) -> tuple[Shape, Shape, Shape]:
    """Return each axis's kernel span, stride and total padding."""
    if weight.ndim != rank + 2:
        raise ShapeError(f"the weight must have {rank + 2} axes, not {weight.ndim}")
    sizes.require_at_least(sizes.size(groups, "groups"), 1, "groups is too small")
    kernel = per_axis(sizes, weight.shape[2:], rank, "the kernel", 1)
    gaps = per_axis(sizes, dilation, rank, "dilation", 1)
    before = per_axis(sizes, [pair[0] for pair in padding], rank, "padding", 0)
    after = per_axis(sizes, [pair[1] for pair in padding], rank, "padding", 0)
    margins = tuple(first + last for first, last in zip(before, after, strict=True))
    return tuple(map(reach, kernel, gaps)), per_axis(sizes, stride, rank, "stride", 1), margins


def _require_channels(sizes: Solver, x: Spec, channels: Size, wanted: Size) -> None:
    order = ", ".join(map(str, (0, x.ndim - 1, *range(1, x.ndim - 1))))
    hint = f"channels belong on axis 1: did you mean `permute({order})`?" if sizes.is_equal(x.shape[-1], wanted) else ""
    sizes.require_equal(channels, wanted, "channels of the input and of the weight", hint=hint)


def _dtype(sizes: Solver, x: Spec, weight: Spec, bias: Spec | None, outputs: Size) -> DType:
    sizes.require_kind(x.dtype, ("float", "complex"))
    if bias is None:
        return sizes.promote(x, weight)
    if bias.ndim != 1:
        raise ShapeError(f"the bias must have 1 axis, not {bias.ndim}")
    sizes.require_equal(bias.shape[0], outputs, "sizes of the bias and of the output channels")
    return sizes.promote(x, weight, bias)
