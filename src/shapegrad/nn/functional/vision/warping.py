"""Reading an image at any coordinates, which run from -1 at its left and top to 1 at its right and bottom."""

from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.errors import ShapeError


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Return (batch, height, width, 2): each pixel's (x, y) under the affine maps `theta`, which is (batch, 2, 3).

    `size` is (batch, channels, height, width).
    """
    if len(size) != 4 or theta.shape != (size[0], 2, 3):
        raise ShapeError(f"affine_grid: theta {theta.shape} must be (batch, 2, 3), and size {tuple(size)} have 4 sizes")
    x, y = _centres(size[3], align_corners, theta), _centres(size[2], align_corners, theta)
    maps = theta[:, None, None]
    return x[:, None] * maps[..., 0] + y[:, None, None] * maps[..., 1] + maps[..., 2]


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
) -> Tensor:
    """Return (batch, channels, rows, columns): an image read at the (x, y) in `grid`, (batch, rows, columns, 2).

    `mode` is `"bilinear"` or `"nearest"`. Outside the image are `"zeros"`, its `"border"` or its `"reflection"`.
    With `align_corners`, -1 and 1 are the centres of the corner pixels instead of their outer edges.
    """
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"grid_sample: mode must be 'bilinear' or 'nearest', not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}")
    if input.ndim != 4 or grid.ndim != 4 or grid.shape[0] != input.shape[0] or grid.shape[3] != 2:
        wanted = "(batch, channels, height, width) and (batch, rows, columns, 2)"
        raise ShapeError(f"grid_sample: the input and the grid must be {wanted}, not {input.shape} and {grid.shape}")
    if input.dtype == grid.dtype == "float16":  # It has too few digits for a position within a pixel.
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).half()
    x = _in_pixels(grid[..., 0], input.shape[3], padding_mode, align_corners)
    y = _in_pixels(grid[..., 1], input.shape[2], padding_mode, align_corners)
    if mode == "nearest":
        return _read(input, ops.round(y.detach()), ops.round(x.detach()))
    left, top = ops.floor(x.detach()), ops.floor(y.detach())
    across, down = (x - left)[:, None], (y - top)[:, None]
    upper = _read(input, top, left) * (1 - across) + _read(input, top, left + 1) * across
    lower = _read(input, top + 1, left) * (1 - across) + _read(input, top + 1, left + 1) * across
    return upper * (1 - down) + lower * down


def _centres(size: int, align_corners: bool, like: Tensor) -> Tensor:
    return (2 * ops.arange(size, dtype=like.dtype) + 1 - size) / (max(size - 1, 1) if align_corners else size)


def _in_pixels(coordinates: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":
        coordinates = abs((coordinates - 1) % 4 - 2) - 1
    pixels = (coordinates * (size - 1 if align_corners else size) + (size - 1)) / 2
    return pixels if padding_mode == "zeros" else ops.clip(pixels, 0, size - 1)


def _read(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the pixels at whole-numbered positions, and zeros outside."""
    inside = (rows >= 0) & (rows < image.shape[2]) & (columns >= 0) & (columns < image.shape[3])
    samples = ops.arange(image.shape[0])[:, None, None]
    rows, columns = ops.where(inside, rows, 0).astype("int64"), ops.where(inside, columns, 0).astype("int64")
    return ops.where(inside[:, None], image.permute(0, 2, 3, 1)[samples, rows, columns].permute(0, 3, 1, 2), 0)
