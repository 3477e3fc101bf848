"""Pooling and interpolation as one sparse matrix for each spatial axis. Both back ends compute from these tables."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shapegrad.backends.reference import Array

_Entries: TypeAlias = tuple[Array, Array, Array]
"""Output positions, input positions and weights, which broadcast together."""

# The slope of the cubic kernel at distance 1, as PyTorch and OpenCV choose it; and as Pillow does, for antialiasing.
CUBIC_SLOPE, _FILTER_SLOPE = -0.75, -0.5


class Taps(NamedTuple):
    """Output `i` reads `positions[k]` with `weights[k]`, for `k` from `starts[i]` up to `starts[i + 1]`."""

    starts: NDArray[np.int64]
    positions: NDArray[np.int64]
    weights: NDArray[np.float64]


class AxisMap(NamedTuple):
    """A hashable recipe for a matrix of shape (outputs, inputs)."""

    kind: str
    inputs: int
    outputs: int
    options: tuple[Any, ...] = ()
    transposed: bool = False

    def transpose(self) -> "AxisMap":
        return AxisMap(self.kind, self.outputs, self.inputs, self.options, not self.transposed)

    def taps(self) -> Taps:
        inputs, outputs = (self.outputs, self.inputs) if self.transposed else (self.inputs, self.outputs)
        rows, columns, weights = np.broadcast_arrays(*_KINDS[self.kind](inputs, outputs, *self.options))
        kept = (columns >= 0) & (columns < inputs) & (weights != 0)
        rows, columns = (columns[kept], rows[kept]) if self.transposed else (rows[kept], columns[kept])
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(self.outputs + 1))
        return Taps(starts.astype(np.int64), columns[order].astype(np.int64), weights[kept][order].astype(np.float64))


Maps: TypeAlias = tuple[AxisMap, ...]


def transposed(maps: Maps) -> Maps:
    return tuple(axis.transpose() for axis in maps)


def max_pool_maps(
    image: Sequence[int],
    result: Sequence[int],
    *,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    **_: object,
) -> Maps:
    """Like each function of this form, take the spatial sizes before and after, and the primitive's arguments."""
    windows = zip(kernel, stride, padding, dilation, strict=True)
    return tuple(AxisMap("window", *sizes) for sizes in zip(image, result, windows, strict=True))


def avg_pool_maps(
    image: Sequence[int],
    result: Sequence[int],
    *,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    count_include_pad: bool,
    divisor: int | None,
    **_: object,
) -> Maps:
    divisors = [None] * len(image) if divisor is None else [divisor] + [1] * (len(image) - 1)
    windows = zip(kernel, stride, padding, [count_include_pad] * len(image), divisors, strict=True)
    return tuple(AxisMap("average", *sizes) for sizes in zip(image, result, windows, strict=True))


def adaptive_maps(image: Sequence[int], result: Sequence[int], **_: object) -> Maps:
    return tuple(AxisMap("adaptive", *sizes) for sizes in zip(image, result, strict=True))


def interpolate_maps(
    image: Sequence[int],
    result: Sequence[int],
    *,
    scale_factor: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool,
    antialias: bool = False,
    **_: object,
) -> Maps:
    if mode == "area":
        return adaptive_maps(image, result)
    maps = []
    for axis, (inputs, outputs) in enumerate(zip(image, result, strict=True)):
        step = inputs / outputs if scale_factor is None or recompute_scale_factor else 1 / float(scale_factor[axis])
        if mode.startswith("nearest"):
            maps.append(AxisMap("nearest", inputs, outputs, (step, 0.5 if mode == "nearest-exact" else 0.0)))
        elif antialias:
            maps.append(AxisMap("filtered", inputs, outputs, (step, mode == "bicubic")))
        else:
            kind = "cubic" if mode == "bicubic" else "linear"
            maps.append(AxisMap(kind, inputs, outputs, (step, bool(align_corners))))
    return tuple(maps)


def _window(inputs: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int) -> _Entries:
    rows = np.arange(outputs)[:, None]
    return rows, rows * stride - padding + np.arange(kernel) * dilation, np.ones(())


def _average(
    inputs: int, outputs: int, kernel: int, stride: int, padding: int, count_padding: bool, divisor: int | None
) -> _Entries:
    rows, columns, _ = _window(inputs, outputs, kernel, stride, padding, 1)
    counted = columns < inputs + padding if count_padding else (columns >= 0) & (columns < inputs)
    return rows, columns, np.asarray(1 / (divisor or counted.sum(axis=1, keepdims=True)))


def _adaptive(inputs: int, outputs: int) -> _Entries:
    rows = np.arange(outputs)[:, None]
    first = rows * inputs // outputs
    counts = -(-(rows + 1) * inputs // outputs) - first
    offsets = np.arange(counts.max())
    return rows, first + offsets, (offsets < counts) / counts


def _nearest(inputs: int, outputs: int, step: float, shift: float) -> _Entries:
    rows = np.arange(outputs)
    # PyTorch rounds in float32, and ported models must pick the same pixels.
    sources = np.floor(((rows + shift) * float(np.float32(step))).astype(np.float32)).astype(np.int64)
    return rows, np.minimum(sources, inputs - 1), np.ones(())


def _sources(inputs: int, outputs: int, step: float, align_corners: bool) -> Array:
    """Return where on the input each output's centre falls, as a column."""
    rows = np.arange(outputs, dtype=np.float64)[:, None]
    return rows * ((inputs - 1) / max(outputs - 1, 1)) if align_corners else (rows + 0.5) * step - 0.5


def _linear(inputs: int, outputs: int, step: float, align_corners: bool) -> _Entries:
    sources = np.clip(_sources(inputs, outputs, 1 if inputs == outputs else step, align_corners), 0, inputs - 1)
    columns = np.floor(sources).astype(np.int64) + np.arange(2)
    return np.arange(outputs)[:, None], columns, 1 - np.abs(columns - sources)


def _cubic(inputs: int, outputs: int, step: float, align_corners: bool) -> _Entries:
    sources = _sources(inputs, outputs, step, align_corners)
    columns = np.floor(sources).astype(np.int64) + np.arange(-1, 3)
    weights = _cubic_weights(np.abs(columns - sources), CUBIC_SLOPE)
    return np.arange(outputs)[:, None], np.clip(columns, 0, inputs - 1), weights


def _cubic_weights(distance: Array, slope: float) -> Array:
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (distance - 1) * (np.minimum(distance, 2) - 2) ** 2
    weights: Array = np.where(distance <= 1, near, far)
    return weights


def _filtered(inputs: int, outputs: int, step: float, cubic: bool) -> _Entries:
    """The kernel is stretched over every pixel that an output stands for, and the part inside the image sums to 1."""
    stretch = max(step, 1)
    reach = int(np.ceil(stretch * (2 if cubic else 1)))
    sources = _sources(inputs, outputs, step, align_corners=False)
    columns = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(columns - sources) / stretch
    weights = _cubic_weights(distance, _FILTER_SLOPE) if cubic else np.maximum(1 - distance, 0)
    weights = weights * ((columns >= 0) & (columns < inputs))
    return np.arange(outputs)[:, None], columns, weights / weights.sum(axis=1, keepdims=True)


_KINDS: dict[str, Callable[..., _Entries]] = {
    "window": _window,
    "average": _average,
    "adaptive": _adaptive,
    "nearest": _nearest,
    "linear": _linear,
    "cubic": _cubic,
    "filtered": _filtered,
}
