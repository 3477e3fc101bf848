"""Reading an image at any coordinates, which run from -1 at its left and top to 1 at its right and bottom."""

from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.ops.fusing import fused
from shapegrad.ops.sampling import padded, sample
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.errors import ShapeError

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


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
    if input.dtype == grid.dtype and grid.dtype in NARROW:  # It has too few digits for a position within a pixel.
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).astype(grid.dtype)
    pixels = []
    for axis, size in enumerate(input.shape[2:]):
        at = _in_pixels(grid[..., rank - 1 - axis], size - 1 if align_corners else size, size - 1)
        at = at if mode == "bicubic" else padded(at, size, padding_mode, align_corners)
        pixels.append(ops.round(at.detach()) if mode == "nearest" else at)
    return sample(input, pixels, _TAPS[mode], padding_mode, align_corners)


@fused
def _in_pixels(coordinates: Tensor, span: int, last: int) -> Tensor:
    return (coordinates * span + last) / 2


def _centres(size: int, align_corners: bool, like: Tensor) -> Tensor:
    return (2 * ops.arange(size, dtype=like.dtype) + 1 - size) / (max(size - 1, 1) if align_corners else size)
