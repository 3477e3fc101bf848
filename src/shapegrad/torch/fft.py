"""`torch.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad import ops
from shapegrad.ops import fourier as ours
from shapegrad.torch._calls import publish
from shapegrad.torch._creation import made
from shapegrad.torch._tensor import Dims, Tensor
from shapegrad.torch._types import Device, exact
from shapegrad.torch._types import dtype as DType

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_OPPOSITE: dict[str, Any] = {"backward": "forward", "forward": "backward"}


def _along_one(op: Callable[..., Any]) -> Callable[..., Tensor]:
    def transform(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return op(input, n, dim, norm or "backward")

    return transform


def _along_several(op: Callable[..., Any], default: Dims = None) -> Callable[..., Tensor]:
    def transform(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = default, norm: str | None = None
    ) -> Tensor:
        return op(input, s, dim, norm or "backward")

    return transform


def _hfftn(x: Tensor, s: Sequence[int] | None, dim: Dims, norm: Any) -> Tensor:
    return ours.irfftn(ops.conj(x), s, dim, _OPPOSITE.get(norm, norm))


def _ihfftn(x: Tensor, s: Sequence[int] | None, dim: Dims, norm: Any) -> Tensor:
    return ops.conj(ours.rfftn(x, s, dim, _OPPOSITE.get(norm, norm)))


fft = _along_one(ours.fft)
ifft = _along_one(ours.ifft)
rfft = _along_one(ours.rfft)
irfft = _along_one(ours.irfft)
hfft = _along_one(ours.hfft)
ihfft = _along_one(ours.ihfft)
fft2 = _along_several(ours.fftn, (-2, -1))
fftn = _along_several(ours.fftn)
ifft2 = _along_several(ours.ifftn, (-2, -1))
ifftn = _along_several(ours.ifftn)
rfft2 = _along_several(ours.rfftn, (-2, -1))
rfftn = _along_several(ours.rfftn)
irfft2 = _along_several(ours.irfftn, (-2, -1))
irfftn = _along_several(ours.irfftn)
hfft2 = _along_several(_hfftn, (-2, -1))
hfftn = _along_several(_hfftn)
ihfft2 = _along_several(_ihfftn, (-2, -1))
ihfftn = _along_several(_ihfftn)


def fftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ours.fftfreq(n, d, dtype=exact(dtype)), device, requires_grad)


def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ours.rfftfreq(n, d, dtype=exact(dtype)), device, requires_grad)


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return ours.fftshift(input, dim)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return ours.ifftshift(input, dim)


publish(__name__)
