"""Discrete Fourier transforms, on NumPy's.

`n` (or `s`, for several axes) is the length of the signal: the input is cut or padded with zeros to suit it. `norm`
says which direction divides by that length, and "ortho" has both divide by its root.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import astype, conj
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import where
from shapegrad.ops.manipulation import along, reshape
from shapegrad.ops.patterns import pad_axis, roll
from shapegrad.shapes.axes import Axes, normalize_axes, normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import fourier as rules

Norm: TypeAlias = Literal["backward", "ortho", "forward"]


def _opposite(norm: Norm) -> Norm:
    """Return the `norm` that scales the other direction as `norm` scales this one."""
    return "forward" if norm == "backward" else "backward" if norm == "forward" else norm


def _transposed(transform: Primitive, ctx: GradContext) -> Tensor:
    arguments = ctx.arguments
    return transform(ctx.backward_input, n=arguments["n"], axis=arguments["axis"], norm=_opposite(arguments["norm"]))


def _like_input(gradient: Tensor, ctx: GradContext) -> Tensor:
    """Undo the cutting or padding of the input."""
    (x,), axis = ctx.forward_inputs, ctx.arguments["axis"]
    missing = x.shape[axis] - gradient.shape[axis]
    gradient = pad_axis(gradient, axis, (0, missing)) if missing > 0 else along(gradient, axis, slice(x.shape[axis]))
    return astype(gradient, x.dtype, copy=False)


def _irfft_gradient(ctx: GradContext) -> Tensor:
    """Each frequency also stood for its negative, except for zero and the highest one of an even length."""
    spectrum, axis = _transposed(_RFFT, ctx), ctx.arguments["axis"]
    frequencies = reshape(arange(spectrum.shape[axis]), (-1, *[1] * (spectrum.ndim - 1 - axis % spectrum.ndim)))
    return _like_input(where(2 * frequencies % ctx.arguments["n"] == 0, spectrum, 2 * spectrum), ctx)


def _fft_gradient(ctx: GradContext) -> Tensor:
    return _like_input(_transposed(_IFFT, ctx), ctx)


def _ifft_gradient(ctx: GradContext) -> Tensor:
    return _like_input(_transposed(_FFT, ctx), ctx)


_FFT = Primitive("fft", rules.fft, np.fft.fft, _fft_gradient, saves=Saves.SHAPES)
_IFFT = Primitive("ifft", rules.fft, np.fft.ifft, _ifft_gradient, saves=Saves.SHAPES)
_RFFT = Primitive("rfft", rules.rfft, np.fft.rfft, _fft_gradient, saves=Saves.SHAPES)
_IRFFT = Primitive("irfft", rules.irfft, np.fft.irfft, _irfft_gradient, saves=Saves.SHAPES)


def _length(x: Tensor, axis: int) -> int:
    return x.shape[normalize_axis(axis, x.ndim)]


def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the complex spectrum along `axis`, of `n` frequencies."""
    return _FFT(x, n=_length(x, axis) if n is None else n, axis=axis, norm=norm)


def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the complex signal of length `n` whose spectrum along `axis` is `x`."""
    return _IFFT(x, n=_length(x, axis) if n is None else n, axis=axis, norm=norm)


def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the `n // 2 + 1` frequencies of a real signal that are not negative."""
    return _RFFT(x, n=_length(x, axis) if n is None else n, axis=axis, norm=norm)


def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the real signal whose `rfft` is `x`. Its length `n` is by default `2 * (x.shape[axis] - 1)`."""
    return _IRFFT(x, n=2 * (_length(x, axis) - 1) if n is None else n, axis=axis, norm=norm)


def hfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the real spectrum, of `n` frequencies, of the Hermitian signal whose first half is `x`."""
    return irfft(conj(x), n, axis, _opposite(norm))


def ihfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the first `n // 2 + 1` samples of the Hermitian signal whose real spectrum is `x`."""
    return conj(rfft(x, n, axis, _opposite(norm)))


def _passes(x: Tensor, s: Sequence[int] | None, axes: Axes) -> list[tuple[int | None, int]]:
    """Return `(n, axis)` for each transformed axis. Lengths without axes are those of the last ones."""
    chosen = normalize_axes(tuple(range(-len(s), 0)) if axes is None and s is not None else axes, x.ndim)
    if s is None:
        return [(None, axis) for axis in chosen]
    if len(s) != len(chosen):
        raise ShapeError(f"fft: there are {len(s)} lengths for {len(chosen)} axes")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, chosen, strict=True)]


def _each(transform: Callable[..., Tensor], x: Tensor, passes: list[tuple[int | None, int]], norm: Norm) -> Tensor:
    for n, axis in passes:
        x = transform(x, n, axis, norm)
    return x


def _last(passes: list[tuple[int | None, int]]) -> tuple[int | None, int]:
    if not passes:
        raise ShapeError("fft: a real transform needs at least 1 axis")
    return passes[-1]


def fftn(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """Return `fft` along each of `axes`, by default all."""
    return _each(fft, x, _passes(x, s, axes), norm)


def ifftn(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """Return `ifft` along each of `axes`, by default all."""
    return _each(ifft, x, _passes(x, s, axes), norm)


def rfftn(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """Return `rfft` along the last of `axes`, and `fft` along the others."""
    passes = _passes(x, s, axes)
    return _each(fft, rfft(x, *_last(passes), norm), passes[:-1], norm)


def irfftn(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """Return the real signal whose `rfftn` is `x`."""
    passes = _passes(x, s, axes)
    return irfft(_each(ifft, x, passes[:-1], norm), *_last(passes), norm)


def fft2(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """Return `fftn`, by default over the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """Return `ifftn`, by default over the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """Return `rfftn`, by default over the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: Tensor, /, s: Sequence[int] | None = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Tensor:
    """Return `irfftn`, by default over the last two axes."""
    return irfftn(x, s, axes, norm)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Return the `n` frequencies of `fft` for samples `d` apart: zero, the positive ones, then the negative ones."""
    return ifftshift(_frequencies(-(n // 2), n - n // 2, n * d, dtype, device))


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Return the `n // 2 + 1` frequencies of `rfft` for samples `d` apart."""
    return _frequencies(0, n // 2 + 1, n * d, dtype, device)


def _frequencies(start: int, stop: int, duration: float, dtype: DTypeLike | None, device: str | None) -> Tensor:
    return astype(arange(start, stop, dtype="float64", device=device) / duration, float if dtype is None else dtype)


def fftshift(x: Tensor, /, axes: Axes = None) -> Tensor:
    """Return `x` with the zero frequency moved to the middle of each of `axes`, by default all."""
    chosen = normalize_axes(axes, x.ndim)
    return roll(x, [x.shape[axis] // 2 for axis in chosen], chosen)


def ifftshift(x: Tensor, /, axes: Axes = None) -> Tensor:
    """Return the tensor whose `fftshift` is `x`."""
    chosen = normalize_axes(axes, x.ndim)
    return roll(x, [-(x.shape[axis] // 2) for axis in chosen], chosen)
