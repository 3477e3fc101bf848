"""Weight norm and spectral norm, in the form that computes a module's weight anew before each call.

`parametrizations.py` has the form that does so at each reading. They differ in the keys of their states.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.distance import normalize
from shapegrad.nn.hooks import RemovableHandle
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.nn.vision.convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from shapegrad.ops import clone, flatten, matmul, moveaxis, randn
from shapegrad.ops.assignment import assign_
from shapegrad.ops.statistics import vector_norm

_M = TypeVar("_M", bound=Module)


def magnitude(weight: Tensor, axis: int | None) -> Tensor:
    """Return the norm of each slice along `axis`. As in PyTorch, -1 means what `None` does: one norm of the whole."""
    if axis is None or axis == -1:
        return vector_norm(weight)
    if not -weight.ndim <= axis < weight.ndim:
        raise IndexError(f"weight_norm: axis {axis} is out of range for a weight of shape {weight.shape}")
    others = tuple([each for each in range(weight.ndim) if each != axis % weight.ndim])
    return vector_norm(weight, 2, others, keepdims=True)


def with_magnitude(g: Tensor, v: Tensor, axis: int | None) -> Tensor:
    return v * (g / magnitude(v, axis))


def output_axis(module: Module, axis: int | None) -> int:
    if axis is not None:
        return axis
    return 1 if isinstance(module, (ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)) else 0


def as_matrix(weight: Tensor, axis: int) -> Tensor:
    return flatten(moveaxis(weight, axis, 0)[..., None], 1)


def random_directions(matrix: Tensor, n_power_iterations: int, eps: float) -> list[Tensor]:
    """Return the unit vectors that the power iteration starts from."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be at least 1, not {n_power_iterations}")
    return [normalize(randn(size, dtype=matrix.dtype), axis=0, eps=eps) for size in matrix.shape]


def iterate_(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Turn `left` and then `right` towards the matrix's first singular vectors, `count` times."""
    with no_grad():
        for _ in range(count):
            assign_(left, normalize(matmul(matrix, right), axis=0, eps=eps))
            assign_(right, normalize(matmul(left, matrix), axis=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Of copies, since a discriminator runs twice before its backward, and the second run changes the vectors.
    return matmul(clone(left), matmul(matrix, clone(right)))


def parameter_like(old: Parameter, values: Tensor) -> Parameter:
    """Return a parameter of the same class as `old`, and frozen if that is."""
    return type(old)(values.detach(), old.requires_grad)


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    axis: int | None

    def weight(self, module: Module) -> Tensor:
        return with_magnitude(getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v"), self.axis)

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.weight(module))


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    axis: int
    n_power_iterations: int
    eps: float

    def weight(self, module: Module, iterations: int = 0) -> Tensor:
        state: list[Tensor] = [getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v")]
        weight, u, v = state
        matrix = as_matrix(weight, self.axis)
        iterate_(matrix.T, v, u, iterations, self.eps)
        return weight / singular_value(matrix, u, v)

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.weight(module, self.n_power_iterations if module.training else 0))


def weight_norm(module: _M, name: str = "weight", axis: int | None = 0) -> _M:
    """Train a parameter as a magnitude `<name>_g` for each slice along `axis`, and a direction `<name>_v`.

    Returns the module, whose attribute `name` is from now on computed before each call.
    """
    weight = _parameter(module, name)
    hook = _WeightNorm(name, axis)
    module.register_parameter(f"{name}_g", parameter_like(weight, magnitude(weight, axis)))
    module.register_parameter(f"{name}_v", parameter_like(weight, weight))
    _compute_at_each_call(module, hook, clone(weight).detach())
    return module


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, axis: int | None = None
) -> _M:
    """Divide a parameter by its largest singular value before each call, and return the module.

    The parameter becomes `<name>_orig`. Each call in training mode refines the estimate, in the buffers `<name>_u` and
    `<name>_v`. The matrix's rows are along `axis`: by default that of the outputs.
    """
    weight = _parameter(module, name)
    hook = _SpectralNorm(name, output_axis(module, axis), n_power_iterations, eps)
    u, v = random_directions(as_matrix(weight, hook.axis), n_power_iterations, eps)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    # Until the first call it shares the parameter's memory, so that an initialiser that is applied now still counts.
    _compute_at_each_call(module, hook, weight.detach())
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Make today's weight a plain parameter again, and return the module."""
    _stop_computing(module, name, _WeightNorm, ("v", "g"))
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Make today's normalised weight a plain parameter again, and return the module."""
    _stop_computing(module, name, _SpectralNorm, ("orig", "u", "v"))
    return module


def _parameter(module: Module, name: str) -> Parameter:
    weight = getattr(module, name)
    if not isinstance(weight, Parameter):
        raise TypeError(f"{name} of this {type(module).__name__} is no parameter: it is None, or normalised already")
    return weight


def _compute_at_each_call(module: Module, hook: _WeightNorm | _SpectralNorm, first: Tensor) -> None:
    delattr(module, hook.name)
    setattr(module, hook.name, first)
    module.register_forward_pre_hook(hook)


def _stop_computing(
    module: Module, name: str, kind: type[_WeightNorm | _SpectralNorm], suffixes: tuple[str, ...]
) -> None:
    for hook in module._hook_chain:
        if isinstance(norm := hook.function, _WeightNorm | _SpectralNorm) and type(norm) is kind and norm.name == name:
            setattr(module, name, parameter_like(getattr(module, f"{name}_{suffixes[0]}"), norm.weight(module)))
            for suffix in suffixes:
                delattr(module, f"{name}_{suffix}")
            RemovableHandle(module, hook).remove()
            return
    raise ValueError(f"{name} of this {type(module).__name__} has no such norm to remove")
