"""Gradient clipping, and parameters as one vector."""

import math
from collections.abc import Iterable

from shapegrad.autograd.accumulation import can_overwrite
from shapegrad.core.tensor import Tensor
from shapegrad.ops.assignment import assign_
from shapegrad.ops.elementwise import clip
from shapegrad.ops.gradient_clipping import scale_down_, total_norm
from shapegrad.ops.manipulation import concat
from shapegrad.ops.sparse import SparseGradient
from shapegrad.shapes.errors import ShapeError

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients so that their norm, taken as one vector, is at most `max_norm`. Return the norm before, 0-d.

    `error_if_nonfinite` reads the norm in Python, which a compiled function cannot do.
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, not {max_norm}")
    gradients = list(_gradients(parameters).values())
    norm = total_norm(gradients, norm_type)
    if error_if_nonfinite and not math.isfinite(float(norm)):
        raise RuntimeError(f"the norm of the gradients is {float(norm)}, so they cannot be clipped")
    scale_down_(gradients, max_norm / (norm + 1e-6))
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of each gradient to the range from `-clip_value` to `clip_value`."""
    if not clip_value >= 0:
        raise ValueError(f"clip_value must be at least 0, not {clip_value}")
    for parameter, gradient in _gradients(parameters).items():
        clipped = clip(gradient, -clip_value, clip_value)
        if can_overwrite(gradient):
            assign_(gradient, clipped)
        else:
            parameter.grad = clipped


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return all elements of all parameters, of shape `(total,)`."""
    return concat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy what `parameters_to_vector` returned back into the parameters."""
    targets = list(parameters)
    sizes = [target.numel() for target in targets]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"the parameters need a vector of shape ({sum(sizes)},), not {vec.shape}")
    for target, part in zip(targets, vec.detach().split(sizes), strict=True):
        assign_(target.detach(), part.reshape(target.shape))


def _gradients(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Return the memory that holds each element of each gradient once. A sparse one is coalesced for that."""
    found = {}
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if isinstance(gradient := parameter.grad, SparseGradient):
            found[parameter] = gradient.rows.coalesce().entries
        elif gradient is not None:
            found[parameter] = gradient
    return found
