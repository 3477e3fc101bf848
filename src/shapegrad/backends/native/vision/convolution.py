"""Lowerings of convolution, its transpose and its weight gradient."""

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.chain import Value
from shapegrad.backends.native.epilogue import Epilogue, plan_epilogue, take_activation, take_addend
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import Sizes, Span, View, merge_axes, span
from shapegrad.backends.native.vision import volumes
from shapegrad.backends.native.vision.channel_norm import coefficients
from shapegrad.backends.native.vision.images import (
    MAX_GEOMETRY,
    adjacent_channels,
    allocate,
    as_image,
    pad,
    require_images,
    zero,
)
from shapegrad.backends.native.vision.methods import (
    Finish,
    Image,
    Slide,
    Slides,
    convolve,
    is_depthwise,
    margins,
    scatter,
    suits_scatter,
    weight_gradient,
)
from shapegrad.shapes.rules.windows import CLAMPS

_MAX_PHASES = 1024


def _slides(*, stride: Sizes, dilation: Sizes, padding: Sequence[tuple[int, int]], **_: object) -> Slides:
    """How the window moves down and across, from a convolution's arguments."""
    slides = [Slide(*map(int, axis)) for axis in zip(stride, dilation, (pair[0] for pair in padding), strict=True)]
    if max(map(max, slides)) >= MAX_GEOMETRY:
        raise Unsupported("a stride, dilation or padding beyond any image")
    return [Slide(1, 1, 0), *slides][-2:]


def _grouped(program: Builder, weight: View, groups: int) -> View:
    """A weight (outputs, inputs, *kernel) as (groups, kernel height, kernel width, inputs, outputs / groups)."""
    image = as_image(weight)
    return program.reshape(image, (int(groups), -1, *image.shape[1:])).permute((0, 2, 3, 4, 1))


def _incoming(program: Builder, values: View, positions: View | None, size: Sizes | None) -> Image:
    if positions is None or size is None:
        return Image.whole(adjacent_channels(program, as_image(values)))
    return Image(program.dense(as_image(values)), size, program.dense(as_image(positions)))


@lowering("conv", "conv_max_pool")
def convolution(
    program: Builder,
    results: Results,
    x: View,
    weight: View,
    *parameters: View,
    groups: int,
    activation: str | None = None,
    eps: float | None = None,
    unpooled: Sizes | None = None,
    epilogue: Epilogue | None = None,
    **geometry: Any,
) -> tuple[View, ...]:
    """`parameters` are the bias, if there is one, and with `eps` the weight, bias, mean and variance of a batch norm.

    With `unpooled`, the size of its own output, the results are those of pooling that by squares of 2x2. With an
    `epilogue`, they are the values which that makes of the output.
    """
    if x.ndim == 5 and unpooled is None and epilogue is None:
        settings = {"groups": groups, "activation": activation, "eps": eps, **geometry}
        return (volumes.convolution(program, results, x, weight, *parameters, **settings),)
    require_images(results[0], x, weight, *parameters)
    views = tuple(allocate(program, result) for result in results)
    y = Image.whole(as_image(views[0])) if unpooled is None else Image(as_image(views[0]), unpooled, as_image(views[1]))
    finish = Finish(parameters[0] if len(parameters) in (1, 5) else None, clamp=CLAMPS[activation])
    if eps is not None:
        finish = finish._replace(norm=coefficients(program, *parameters[-4:], eps=eps).select(0, 0))
    if epilogue is not None:
        views, finish = _with_epilogue(program, finish, views[0], list(epilogue(views[0])))
    convolve(program, y, Image.whole(as_image(x)), _grouped(program, weight, groups), _slides(**geometry), finish)
    return views


def _with_epilogue(program: Builder, finish: Finish, y: View, values: list[Value]) -> tuple[tuple[View, ...], Finish]:
    """Return where each of `values` will be, and the finish that makes them of the output `y`."""
    if finish.clamp == CLAMPS[None]:
        values, addend = take_addend(values, y, y.is_laid_out_as)
        values, activation = take_activation(values, y, CLAMPS)
        finish = finish._replace(addend=addend and as_image(addend), clamp=CLAMPS[activation])
    outputs, chain = plan_epilogue(program, values, y)
    if chain.operands:
        pixels = merge_axes([as_image(view.broadcast(y.shape)) for view in chain.operands], 0, 3)
        finish = finish._replace(chain=chain._replace(operands=[view.unsqueeze(0) for view in pixels]))
    return outputs, finish


@lowering("conv_weight_gradient", "pooled_conv_weight_gradient")
def _conv_weight_gradient(
    program: Builder,
    results: Results,
    x: View,
    dy: View,
    positions: View | None = None,
    *,
    groups: int,
    unpooled: Sizes | None = None,
    **geometry: Any,
) -> tuple[View, View]:
    """With `positions`, `dy` is the gradient after a pooling by squares of 2x2, from the size `unpooled`."""
    if x.ndim == 5 and positions is None:
        return volumes.weight_gradient(program, results, x, dy, groups=groups, **geometry)
    require_images(*results, x, dy)
    shape = _grouped(program, program.allocate(results[0].shape), groups).shape
    dw, db = weight_gradient(
        program, shape, as_image(x), _incoming(program, dy, positions, unpooled), _slides(**geometry)
    )
    return program.reshape(program.dense(dw.permute((0, 4, 3, 1, 2))), results[0].shape), db


def _has_phases(*, stride: Sizes, **_: object) -> bool:
    return max(stride) > 1


@lowering("pooled_conv_transpose", by_size=_has_phases)
def _pooled_conv_transpose(
    program: Builder, results: Results, dy: View, positions: View, weight: View, *, unpooled: Sizes, **arguments: Any
) -> View:
    return _conv_transpose(
        program, results, dy, weight, source=_incoming(program, dy, positions, unpooled), **arguments
    )


class _Phase(NamedTuple):
    """The outputs of a transposed convolution that the same taps reach. To them it is a plain one, at stride 1."""

    outputs: Span
    taps: Span
    slide: Slide


def _phases(size: int, taps: int, slide: Slide) -> list[_Phase]:
    """Split an axis, on which input `i` and tap `t` add to output `i * stride + t * dilation - padding`."""
    stride, dilation, padding = slide
    phases = []
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(taps) if (first + padding - tap * dilation) % stride == 0]
        common = gcd(stride, dilation)
        backwards = span(taps, reaching[-1], None, -stride // common) if reaching else Span(0, 0, 1)
        before = (backwards.first * dilation - first - padding) // stride if reaching else 0
        phases.append(_Phase(span(size, first, None, stride), backwards, Slide(1, dilation // common, before)))
    return phases


def _take(view: View, down: Span, across: Span) -> View:
    """The given positions of axes 1 and 2. Each range runs to the end of its axis."""
    return view.slice(1, down.first, None, down.step).slice(2, across.first, None, across.step)


@lowering("conv_transpose", by_size=_has_phases)
def _conv_transpose(
    program: Builder,
    results: Results,
    x: View,
    weight: View,
    bias: View | None = None,
    *,
    groups: int,
    source: Image | None = None,
    **geometry: Any,
) -> View:
    if x.ndim == 5 and source is None:
        return volumes.transpose(program, results, x, weight, bias, groups=groups, **geometry)
    require_images(*results, x, weight, bias)
    result, slides = allocate(program, results[0]), _slides(**geometry)
    y, weight = as_image(result), _grouped(program, weight, groups).mT
    source = source or _incoming(program, x, None, None)
    if suits_scatter(weight.shape, slides, Image.whole(y), source):
        scatter(program, y, source.unpooled(), weight, slides, Finish(bias))
        return result
    if prod(min(slide.stride, size) for slide, size in zip(slides, y.shape[1:3], strict=True)) > _MAX_PHASES:
        raise Unsupported("too many steps")
    pairs = list(product(*map(_phases, y.shape[1:3], weight.shape[1:3], slides)))
    reached = [(down, across) for down, across in pairs if down.taps.length and across.taps.length]
    if len(reached) < len(pairs):
        program.copy(y, bias or zero(program))
    top = left = 0
    if len(reached) > 1 and not is_depthwise(weight.shape):
        source, top, left = _pad_once(program, source.unpooled(), reached)
    for down, across in reached:
        moved = [
            down.slide._replace(padding=down.slide.padding - top),
            across.slide._replace(padding=across.slide.padding - left),
        ]
        convolve(
            program,
            Image.whole(_take(y, down.outputs, across.outputs)),
            source,
            _take(weight, down.taps, across.taps),
            moved,
            Finish(bias),
        )
    return result


def _pad_once(program: Builder, x: View, pairs: Sequence[tuple[_Phase, _Phase]]) -> tuple[Image, int, int]:
    """Return `x` padded enough for every phase, and the padding above it and to its left."""
    needs = [
        margins(
            x,
            [phase.outputs.length for phase in pair],
            [phase.taps.length for phase in pair],
            [phase.slide for phase in pair],
        )
        for pair in pairs
    ]
    widest = [(max(need[axis][0] for need in needs), max(need[axis][1] for need in needs)) for axis in range(2)]
    return Image.whole(pad(program, x, widest)), widest[0][0], widest[1][0]
