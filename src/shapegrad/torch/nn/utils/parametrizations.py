"""`torch.nn.utils.parametrizations`."""

from typing import TypeVar

from shapegrad.nn.utils import parametrizations as ours
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import adopt
from shapegrad.torch.nn._module import Module

__all__ = ["spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    return ours.weight_norm(module, name, dim)


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    return ours.spectral_norm(module, name, n_power_iterations, eps, dim)._apply(adopt)


publish(__name__)
