"""Reading an image at any coordinates, which run from -1 at its left and top to 1 at its right and bottom."""

from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.errors import ShapeError

_Taps = list[tuple[Tensor, Tensor]]
"""The whole-numbered positions that a sample reads along one axis, each with its weight."""

_CUBIC = -0.75
"""The slope of the bicubic kernel at 1."""


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Return (batch, height, width, 2): each pixel's (x, y) under the affine maps `theta`, which is (batch, 2, 3).

    `size` is (batch, channels, height, width). With a depth in it, `theta` is (batch, 3, 4) and gives (x, y, z).
    """
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        wanted = "(batch, 2, 3) for 4 sizes, or (batch, 3, 4) for 5"
        raise ShapeError(f"affine_grid: theta {theta.shape} must be {wanted}, and the sizes are {tuple(size)}")
    maps = theta.reshape(size[0], *(1,) * rank, rank, rank + 1)
    grid = maps[..., rank]
    for axis in range(rank):
        centres = _centres(size[-1 - axis], align_corners, theta)
        grid = grid + centres.reshape(size[-1 - axis], *(1,) * (axis + 1)) * maps[..., axis]
    return grid


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
) -> Tensor:
    """Return (batch, channels, rows, columns): an image read at the (x, y) in `grid`, (batch, rows, columns, 2).

    A volume is read likewise at (x, y, z). `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`. Outside the image are
    `"zeros"`, its `"border"` or its `"reflection"`. With `align_corners`, -1 and 1 are the centres of the corner pixels
    instead of their outer edges.
    """
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: mode must be 'bilinear', 'nearest' or 'bicubic', not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}")
    rank = input.ndim - 2
    if rank not in (2, 3) or grid.ndim != input.ndim or grid.shape[0] != input.shape[0] or grid.shape[-1] != rank:
        wanted = "(batch, channels, height, width) and (batch, rows, columns, 2), or the like for a volume"
        raise ShapeError(f"grid_sample: the input and the grid must be {wanted}, not {input.shape} and {grid.shape}")
    if input.dtype == grid.dtype == "float16":  # It has too few digits for a position within a pixel.
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).half()
    image, sizes = ops.moveaxis(input, 1, -1), input.shape[2:]
    axes = [_Axis(grid[..., rank - 1 - at], sizes[at], padding_mode, align_corners) for at in range(rank)]
    if mode == "nearest":
        return _read(image, [axis.nearest() for axis in axes])
    return _blend(image, [], [axis.cubic() if mode == "bicubic" else axis.linear() for axis in axes])


class _Axis:
    """The samples' coordinates along one axis of the image."""

    def __init__(self, coordinates: Tensor, size: int, padding_mode: str, align_corners: bool) -> None:
        self.size = size
        self.padding_mode = padding_mode
        self.span = size - 1 if align_corners else size
        self.pixels = (coordinates * self.span + (size - 1)) / 2

    def nearest(self) -> Tensor:
        return ops.round(self._padded(self.pixels.detach()))

    def linear(self) -> _Taps:
        pixels = self._padded(self.pixels)
        first = ops.floor(pixels.detach())
        share = pixels - first
        return [(first, 1 - share), (first + 1, share)]

    def cubic(self) -> _Taps:
        first = ops.floor(self.pixels.detach())
        share = self.pixels - first
        weights = [_far(1 + share), _near(share), _near(1 - share), _far(2 - share)]
        return [(self._padded(first + (at - 1)), weight) for at, weight in enumerate(weights)]

    def _padded(self, pixels: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return pixels
        if self.padding_mode == "reflection":
            span, edge = max(self.span, 1), (self.size - 1 - self.span) / 2
            pixels = edge + span - abs((pixels - edge) % (2 * span) - span)
        return ops.where(pixels <= 0, 0, ops.where(pixels >= self.size - 1, self.size - 1, pixels))


def _near(distance: Tensor) -> Tensor:
    return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1


def _far(distance: Tensor) -> Tensor:
    return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)


def _centres(size: int, align_corners: bool, like: Tensor) -> Tensor:
    return (2 * ops.arange(size, dtype=like.dtype) + 1 - size) / (max(size - 1, 1) if align_corners else size)


def _blend(image: Tensor, positions: list[Tensor], others: list[_Taps]) -> Tensor:
    """Interpolate along the `others` of the axes, where the first ones stand at `positions`."""
    if not others:
        return _read(image, positions)
    terms = [_blend(image, [*positions, at], others[1:]) * weight[:, None] for at, weight in others[0]]
    total = terms[0]
    for term in terms[1:]:
        total = total + term
    return total


def _read(image: Tensor, positions: list[Tensor]) -> Tensor:
    """Return (batch, channels, ...) from an image with its channels last, and zeros outside it."""
    within = [(at >= 0) & (at < image.shape[1 + axis]) for axis, at in enumerate(positions)]
    inside = within[0]
    for each in within[1:]:
        inside = inside & each
    samples = ops.arange(image.shape[0]).reshape(image.shape[0], *(1,) * len(positions))
    found = image[(samples, *[ops.where(inside, at, 0).astype("int64") for at in positions])]
    return ops.where(inside[:, None], ops.moveaxis(found, -1, 1), 0)
