"""The short-time Fourier transform, and the windows that it takes."""

import math
from typing import Literal

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import linspace, ones
from shapegrad.ops.fourier import Norm, fft, rfft
from shapegrad.ops.patterns import PadMode, pad, pad_axis, unfold
from shapegrad.shapes.errors import ShapeError


def hann_window(
    length: int, /, periodic: bool = True, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """Return one period of a raised cosine, from 0 to 1 and back. A periodic one leaves out the final 0."""
    return _raised_cosine(0.5, length, periodic, dtype, device)


def hamming_window(
    length: int, /, periodic: bool = True, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """Return what `hann_window` does, but from 0.08 to 1 and back."""
    return _raised_cosine(0.54, length, periodic, dtype, device)


def _raised_cosine(middle: float, length: int, periodic: bool, dtype: DTypeLike | None, device: str | None) -> Tensor:
    phase = linspace(0, 2 * math.pi, length, endpoint=not periodic, dtype="float64", device=device)
    window = ones(1) if length == 1 else middle - (1 - middle) * phase.cos()
    return window.astype(float if dtype is None else dtype)


def stft(
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Tensor:
    """Return the complex spectra of frames of `n_fft` samples: `(..., time)` gives `(..., frequencies, frames)`.

    A frame starts every `hop_length` samples, by default a quarter of its length. With `center`, that is where its
    middle lies. A real signal has `n_fft // 2 + 1` frequencies, unless `onesided` is false.
    """
    if not return_complex:
        raise ValueError("stft: the result is always complex; sg.view_as_real splits it")
    length = n_fft if win_length is None else win_length
    window = x.new_ones(length) if window is None else window
    if window.shape != (length,) or length > n_fft:
        raise ShapeError(f"stft: the window must be a vector of {length} samples, at most n_fft, not {window.shape}")
    if center:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], pad_mode)
    margin = n_fft - length
    frames = unfold(x, -1, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames * pad_axis(window, 0, (margin // 2, margin - margin // 2))
    norm: Norm = "ortho" if normalized else "backward"
    half = frames.dtype.kind != "c" if onesided is None else onesided
    return (rfft(frames, norm=norm) if half else fft(frames, norm=norm)).mT
