"""`torch.nn.utils`."""

from collections.abc import Iterable
from typing import TypeVar

from shapegrad.nn import utils as ours
from shapegrad.nn.utils.weight_norms import with_magnitude
from shapegrad.torch._calls import publish, retyped
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch.nn._module import Module
from shapegrad.torch.nn.utils import parametrizations, parametrize, rnn

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

_M = TypeVar("_M", bound=Module)

parameters_to_vector = retyped(ours.parameters_to_vector)
remove_spectral_norm = ours.remove_spectral_norm
remove_weight_norm = ours.remove_weight_norm
skip_init = ours.skip_init
vector_to_parameters = ours.vector_to_parameters


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    return adopt(ours.clip_grad_norm_(parameters, max_norm, float(norm_type), error_if_nonfinite))


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    ours.clip_grad_value_(parameters, clip_value)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    ours.weight_norm(module, name, dim)
    # Code that reads the weight and never calls the module needs its history.
    setattr(module, name, with_magnitude(getattr(module, f"{name}_g"), getattr(module, f"{name}_v"), dim))
    return module


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    return ours.spectral_norm(module, name, n_power_iterations, eps, dim)._apply(adopt)


_SUBMODULES = "clip_grad convert_parameters spectral_norm weight_norm"
publish(__name__)
