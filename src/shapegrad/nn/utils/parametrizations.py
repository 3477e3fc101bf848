"""Weight norm and spectral norm as parametrizations: the weight is computed each time that it is read."""

from typing import TypeVar

from shapegrad.core import spelling as _spelling
from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.distance import normalize
from shapegrad.nn.module import Module
from shapegrad.nn.utils import weight_norms
from shapegrad.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)
_FIRST_ITERATIONS = 15
"""So that the estimate is of use before any training."""


class _WeightNorm(Module):
    def __init__(self, axis: int | None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return weight_norms.with_magnitude(g, v, self.axis)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return weight_norms.magnitude(weight, self.axis), weight


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, eps: float, axis: int) -> None:
        super().__init__()
        self.n_power_iterations = n_power_iterations
        self.eps = eps
        self.axis = axis
        matrix = weight_norms.as_matrix(weight, axis)
        u, v = weight_norms.random_directions(matrix, n_power_iterations, eps)
        if weight.ndim > 1:
            weight_norms.iterate_(matrix, u, v, _FIRST_ITERATIONS, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, axis=0, eps=self.eps)
        matrix = weight_norms.as_matrix(weight, self.axis)
        weight_norms.iterate_(matrix, self._u, self._v, self.n_power_iterations if self.training else 0, self.eps)
        return weight / weight_norms.singular_value(matrix, self._u, self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def weight_norm(module: _M, name: str = "weight", axis: int | None = 0) -> _M:
    """Train a parameter as a magnitude for each slice along `axis`, and a direction. Return the module.

    They are `original0` and `original1` of `module.parametrizations[name]`, and also load from `<name>_g`, `<name>_v`.
    """
    register_parametrization(module, name, _WeightNorm(axis))
    former = {f"{name}_{suffix}": f"parametrizations.{name}.original{index}" for index, suffix in enumerate("gv")}
    module._former_names = {**module._former_names, **former}
    return module


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, axis: int | None = None
) -> _M:
    """Divide a parameter by its largest singular value, and return the module.

    Each reading in training mode refines the estimate. The matrix's rows are along `axis`: by default the outputs'.
    """
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"this {type(module).__name__} has no parameter or buffer named {name!r}")
    norm = _SpectralNorm(weight, n_power_iterations, eps, weight_norms.output_axis(module, axis))
    return register_parametrization(module, name, norm)


_spelling.add_hints(__name__)
