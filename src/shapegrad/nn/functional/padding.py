"""Padding with PyTorch's arguments. `sg.pad` takes NumPy's."""

from collections.abc import Sequence

from shapegrad.core.tensor import Tensor
from shapegrad.ops import patterns
from shapegrad.shapes.errors import ShapeError

_MODES: dict[str, patterns.PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Return `input` with elements added around its last axes. A negative width cuts elements off.

    `pad` starts at the last axis: `(left, right)`, or `(left, right, top, bottom)`, and so on.
    """
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if value and mode != "constant":
        raise ValueError(f"pad: the mode {mode!r} takes no value")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad: needs two widths for each of at most {input.ndim} axes, not {len(pad)} widths")
    widths = [(0, 0)] * (input.ndim - len(pad) // 2) + [(pad[i - 2], pad[i - 1]) for i in range(len(pad), 0, -2)]
    crops = any(width < 0 for width in pad)
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "circular":  # Only what stays wraps round.
        return patterns.pad(_cropped(input, widths), added, "wrap")
    padded = patterns.pad(input, added, _MODES[mode], constant_values=0 if value is None else value)
    return _cropped(padded, widths).clone() if crops else padded


def _cropped(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
            if stop < start:
                raise ShapeError(f"pad: the widths {(before, after)} cut off more than axis {axis} has")
            x = x[(slice(None),) * axis + (slice(start, stop),)]
    return x
