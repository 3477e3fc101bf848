"""The four ways to convolve, and the choice among them.

Images are (batch, height, width, channels). Weights are (groups, kernel height, kernel width, inputs, outputs), with
the inputs and outputs of one group.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Self, TypeAlias

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.chain import Chain
from shapegrad.backends.native.reduction import reduce
from shapegrad.backends.native.view import Sizes, View
from shapegrad.backends.native.vision.images import MAX_GEOMETRY, adjacent_channels, pad
from shapegrad.formulas.numbers import maximum, minimum
from shapegrad.shapes.rules.windows import CLAMPS

Range: TypeAlias = tuple[float, float]

_PACKED_LANES = 16
"""`sg_packed_width` in csrc/vision/panel.h."""
_WINOGRAD_INPUT_BLOCK, _DIRECT_TAP_BLOCK, _OUTPUT_BLOCK = 64, 600, 64
"""How much of a weight's gradient the kernels give to one task."""
_GRADIENT_TASKS = 16
"""A weight's gradient is cut up by its shape alone, so that its bits do not depend on the number of threads."""
_PART_PIXELS = 256
"""A part with fewer pixels spends too much of its time on its own copy of the gradient."""
_MAX_PART_PIXELS = 2**16
"""Bounds the length of a float32 sum."""
_CACHED_WEIGHTS = 96 * 1024
"""As in csrc/vision/winograd.c: this many floats stay in L2."""
_STORE_COST, _ADD_COST = 4, 24
"""What storing a vector and adding one to an image take, in multiply-adds."""
_LAYER_ORDER, _PANEL_ORDER = (0, 1, 5, 4, 2, 3), (0, 1, 4, 2, 3, 5)
"""Layouts of the parts of a weight's gradient: the layer's own, and the one that is a single transposition from it."""


class Slide(NamedTuple):
    """Along one axis, tap `t` of window `w` meets pixel `w * stride + t * dilation - padding`, or a zero outside."""

    stride: int
    dilation: int
    padding: int


Slides: TypeAlias = Sequence[Slide]


class Image(NamedTuple):
    """With `positions`, the maxima of the 2x2 squares of an image of this `size`, or their gradient."""

    values: View
    size: Sizes
    positions: View | None = None

    @classmethod
    def whole(cls, values: View) -> Self:
        return cls(values, values.shape[1:3])

    @property
    def pixels(self) -> int:
        return self.values.shape[0] * prod(self.size)

    def unpooled(self) -> View:
        if self.positions is not None:
            raise Unsupported("this kernel cannot pool")
        return self.values

    def by_group(self, groups: int) -> tuple[View, View | None]:
        return _by_group(self.values, groups), self.positions and _by_group(self.positions, groups)


class Finish(NamedTuple):
    """What becomes of a convolution's sums, in this order. See csrc/vision/finish.h."""

    bias: View | None = None
    norm: View | None = None
    addend: View | None = None
    clamp: Range = CLAMPS[None]
    chain: Chain = Chain([], [], [])

    def emit(self, program: Builder, kernel: str, operands: Sequence[View | None], integers: Sizes = ()) -> None:
        """Append a step of a kernel that takes the finish after its own operands and integers."""
        program.emit(
            kernel,
            (*operands, self.bias and program.dense(self.bias), self.norm, self.addend, *self.chain.operands),
            (*integers, *self.chain.integers),
            (*self.clamp, *self.chain.constants),
            program.precision,
        )


def convolve(program: Builder, y: Image, x: Image, weight: View, slides: Slides, finish: Finish) -> None:
    """Append the steps that fill `y`, whose channels must be adjacent."""
    groups, *kernel, _, _ = weight.shape
    if is_depthwise(weight.shape):
        taps = program.allocate((*kernel, groups))
        with program.deriving(taps):
            program.copy(taps, weight.select(4, 0).select(3, 0).permute((1, 2, 0)))
        operands = (y.unpooled(), adjacent_channels(program, x.unpooled()), taps)
        finish.emit(program, "depthwise", operands, (*slides[0], *slides[1]))
    elif _suits_winograd(weight.shape, slides, y):
        images = (y.values, y.positions, adjacent_channels(program, x.values), x.positions)
        integers = (slides[0].padding, slides[1].padding, *y.size, *x.size)
        weight = weight.select(0, 0)
        finish.emit(program, "winograd", (*images, weight, _pack_for_winograd(program, weight, y.pixels)), integers)
    elif _is_reversible(slides) and suits_scatter(weight.shape, slides, y, x):
        flipped = weight.slice(1, None, None, -1).slice(2, None, None, -1)
        scatter(program, y.unpooled(), x.unpooled(), flipped, _reversed(kernel, slides), finish)
    else:
        windows = _windows(program, x.unpooled(), groups, y.size, kernel, slides)
        finish.emit(program, "conv", (y.values, y.positions, windows, _pack(program, weight)))


def scatter(program: Builder, y: View, x: View, weight: View, slides: Slides, finish: Finish) -> None:
    """Append the steps of a transposed convolution, in which `slides` lead from the pixels of `x` to those of `y`."""
    _, rows, columns, inputs, _ = weight.shape
    matrix = program.reshape(weight.permute((0, 3, 1, 2, 4)), (1, 1, 1, inputs, -1))
    result = y if y.is_dense() else program.allocate(y.shape)
    operands = (result, adjacent_channels(program, x), _pack(program, matrix).select(0, 0))
    finish.emit(program, "conv_scatter", operands, (rows, *slides[0], columns, *slides[1]))
    if result is not y:
        program.copy(y, result)


def weight_gradient(program: Builder, shape: Sizes, x: View, dy: Image, slides: Slides) -> tuple[View, View]:
    """Return the gradients of a weight of this shape, in any layout, and of the bias. `dy` has adjacent channels."""
    groups, *kernel, inputs, outputs = shape
    if is_depthwise(shape):
        parts = minimum(_parts(dy.pixels, 1), dy.pixels // dy.size[1])
        dw, db = program.allocate((parts, *kernel, groups)), program.allocate((parts, groups))
        program.emit(
            "depthwise_weight_gradient",
            (dw, db, adjacent_channels(program, x), dy.unpooled()),
            (*slides[0], *slides[1]),
        )
        return _sum_parts(program, dw).permute((2, 0, 1)).unsqueeze(3).unsqueeze(4), _sum_parts(program, db)
    if groups == 1 and outputs <= 4 and inputs >= 16 and prod(kernel) > 1 and _is_reversible(slides):
        # With the roles exchanged, the many inputs fill the vectors.
        source = Image.whole(adjacent_channels(program, x))
        dw, _ = weight_gradient(
            program, (1, *kernel, outputs, inputs), dy.unpooled(), source, _reversed(kernel, slides)
        )
        return dw.mT.slice(1, None, None, -1).slice(2, None, None, -1), reduce(program, "sum", dy.values, (0, 1, 2))
    if (joined := max(n for n in range(1, max(_PACKED_LANES // outputs, 1) + 1) if groups % n == 0)) > 1:
        # Narrow groups share a vector. The products between different groups come free, and are dropped.
        dw, db = weight_gradient(program, (groups // joined, *kernel, joined * inputs, joined * outputs), x, dy, slides)
        outer, *within = dw.strides
        diagonal = inputs * within[2] + outputs * within[3]
        return program.reshape(
            dw.restride((groups // joined, joined, *shape[1:]), (outer, diagonal, *within)), shape
        ), db
    if _suits_winograd(shape, slides, dy):
        dw, db = _partial_gradients(program, shape, dy.pixels, -(-inputs // _WINOGRAD_INPUT_BLOCK), _LAYER_ORDER)
        operands = (
            dw.permute(_LAYER_ORDER).select(1, 0),
            db.select(1, 0),
            adjacent_channels(program, x),
            dy.values,
            dy.positions,
        )
        program.emit("winograd_weight_gradient", operands, (slides[0].padding, slides[1].padding, *dy.size))
    else:
        dw, db = _partial_gradients(
            program, shape, dy.pixels, -(-inputs * prod(kernel) // _DIRECT_TAP_BLOCK), _PANEL_ORDER
        )
        program.emit(
            "conv_weight_gradient",
            (dw, db, _windows(program, x, groups, dy.size, kernel, slides), *dy.by_group(groups)),
        )
    return _sum_parts(program, dw), program.reshape(_sum_parts(program, db), (-1,))


def is_depthwise(weight: Sizes) -> bool:
    return weight[0] > 1 and weight[3:] == (1, 1)


def _suits_winograd(weight: Sizes, slides: Slides, y: Image) -> bool:
    """Whether there are channels enough to repay the pixels' transforms, and pixels enough to repay the weights'."""
    groups, *kernel, inputs, outputs = weight
    plain = groups == 1 and kernel == [3, 3] and all(slide.stride == slide.dilation == 1 for slide in slides)
    plain = plain and y.values.dtype == "float32"  # It is less accurate than those who choose float64 expect.
    return plain and min(inputs, outputs) >= 8 and all(size >= 2 for size in y.size) and y.pixels >= 32


def suits_scatter(weight: Sizes, slides: Slides, y: Image, x: Image) -> bool:
    """Whether scattering takes clearly fewer vector operations than gathering. `slides` are those of `scatter`."""
    groups, rows, columns, inputs, outputs = weight
    if groups > 1 or slides[1].dilation > 1 or prod(weight) > _CACHED_WEIGHTS or rows * columns == 1:
        return False
    if x.size[1] * slides[1].stride >= MAX_GEOMETRY or _suits_winograd(weight, slides, y):
        return False
    taps_met = rows * columns / prod(slide.stride for slide in slides)
    gathering = y.pixels * _product_cost(taps_met * inputs, outputs)
    adding = rows * _vectors(columns * outputs) * _ADD_COST
    return x.pixels * (_product_cost(inputs, rows * columns * outputs) + adding) < 0.9 * gathering


def _vectors(columns: int) -> int:
    return -(-columns // _PACKED_LANES)


def _product_cost(depth: float, columns: int) -> float:
    """The time for one row of a product, in multiply-adds of a vector. A single vector is held up by its loads."""
    return (depth + _STORE_COST) * max(_vectors(columns), 1.4)


def _is_reversible(slides: Slides) -> bool:
    return all(slide.stride == 1 for slide in slides)


def _reversed(kernel: Sequence[int], slides: Slides) -> Slides:
    """At stride 1, how a flipped kernel leads from the input's pixels to the windows that hold them."""
    pairs = zip(kernel, slides, strict=True)
    return [Slide(1, dilation, (taps - 1) * dilation - padding) for taps, (_, dilation, padding) in pairs]


def _pack(program: Builder, weight: View) -> View:
    groups, *taps, outputs = weight.shape
    packed = program.allocate((groups, prod(taps), outputs + -outputs % _PACKED_LANES))
    with program.deriving(packed):
        program.emit("conv_pack", (packed, weight))
    return packed


def _pack_for_winograd(program: Builder, weight: View, pixels: int) -> View:
    """With few pixels, the kernel is faster to transform the weights as it goes, unless they can be kept."""
    inputs, outputs = weight.shape[2:]
    packed = program.allocate((16, inputs, outputs + -outputs % _PACKED_LANES))
    with program.deriving(packed, only_if_kept=min(inputs, outputs) >= 128 and pixels <= inputs + outputs):
        program.emit("winograd_pack", (packed, weight))
    return packed


def margins(x: View, windows: Sequence[int], kernel: Sequence[int], slides: Slides) -> list[tuple[int, int]]:
    """Return how far the windows reach before and after the rows and the columns of `x`."""
    return [
        (max(padding, 0), maximum((count - 1) * stride + (taps - 1) * dilation - padding + 1 - size, 0))
        for size, count, taps, (stride, dilation, padding) in zip(x.shape[1:3], windows, kernel, slides, strict=True)
    ]


def _windows(
    program: Builder, x: View, groups: int, windows: Sequence[int], kernel: Sequence[int], slides: Slides
) -> View:
    """A view (groups, batch, *windows, *kernel, inputs) of `x`, or of a padded copy."""
    x = pad(program, x, margins(x, windows, kernel, slides))
    if x.shape[3] >= 8:
        x = adjacent_channels(program, x)
    inputs = x.shape[3] // groups
    sample, *pixel, channel = x.strides
    axes = list(zip(slides, pixel, strict=True))
    return x.restride(
        (groups, x.shape[0], *windows, *kernel, inputs),
        (
            inputs * channel,
            sample,
            *(slide.stride * step for slide, step in axes),
            *(slide.dilation * step for slide, step in axes),
            channel,
        ),
        sum(max(-slide.padding, 0) * step for slide, step in axes),
    )


def _by_group(image: View, groups: int) -> View:
    """A view (groups, batch, height, width, channels / groups)."""
    members = image.shape[3] // groups
    return image.restride((groups, *image.shape[:3], members), (members * image.strides[3], *image.strides))


def _partial_gradients(
    program: Builder, shape: Sizes, pixels: int, input_blocks: int, order: Sizes
) -> tuple[View, View]:
    """Memory for the gradients of weight and bias, for each of several runs of pixels."""
    groups, outputs = shape[0], shape[4]
    parts = _parts(pixels, groups * input_blocks * -(-outputs // _OUTPUT_BLOCK))
    return program.allocate((parts, *shape), order=order), program.allocate((parts, groups, outputs))


def _sum_parts(program: Builder, parts: View) -> View:
    """Add up the first axis of a temporary."""
    first = parts.select(0, 0)
    if parts.shape[0] == 1:
        return first
    total = program.allocate(first.shape, order=first.order)
    flat = parts.restride((parts.shape[0], first.size), (first.size, 1))
    program.emit("sum_parts", (total.restride((first.size,), (1,)), flat))
    return total


def _parts(pixels: int, blocks: int) -> int:
    """Into how many runs to cut the pixels, when the gradient itself gives `blocks` tasks."""
    return maximum(minimum(-(-_GRADIENT_TASKS // blocks), pixels // _PART_PIXELS), pixels // _MAX_PART_PIXELS, 1)
