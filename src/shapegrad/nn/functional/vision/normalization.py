"""Norms with one weight and bias for each channel. The input is (batch, channels, ...)."""

import math

from shapegrad.core.tensor import Tensor
from shapegrad.ops import channel_norm
from shapegrad.ops.creation import ones, zeros
from shapegrad.ops.patterns import pad
from shapegrad.shapes.errors import ShapeError


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return the input with each channel normalised, in the same shape.

    Training uses the batch's own mean and variance, and moves the running ones towards them, in place, by `momentum`.
    Otherwise the running ones are used.
    """
    weight, bias = _affine("batch_norm", input, weight, bias)
    if running_mean is None or running_var is None:
        if not training or running_mean is not None or running_var is not None:
            raise ValueError("batch_norm: give running_mean and running_var; only training can do without both")
        return channel_norm.batch_norm(input, weight, bias, eps=eps)
    if not training:
        return channel_norm.batch_norm_inference(input, weight, bias, running_mean, running_var, eps=eps)
    y, mean, var = channel_norm.batch_norm.all(input, weight, bias, eps=eps)
    count = input.shape[0] * math.prod(input.shape[2:])
    channel_norm.update_statistics.all(running_mean, running_var, mean, var, momentum, count=count)
    return y


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Return the input with each sample's groups of channels normalised, in the same shape."""
    weight, bias = _affine("group_norm", input, weight, bias)
    return channel_norm.group_norm(input, weight, bias, groups=num_groups, eps=eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return the input with each channel of each sample normalised, in the same shape.

    Running statistics, if given, follow the batch's average. They are used instead when `use_input_stats` is false.
    """
    if input.ndim < 3:
        raise ShapeError(
            f"instance_norm: the input must have batch, channels and at least one more axis: {input.shape}"
        )
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    weight, bias = _affine("instance_norm", input, weight, bias)
    y, means, variances = channel_norm.group_norm.all(input, weight, bias, groups=input.shape[1], eps=eps)
    if running_mean is not None and running_var is not None and input.shape[0] > 0:
        mean, var, count = means.mean(0), variances.mean(0), math.prod(input.shape[2:])
        channel_norm.update_statistics.all(running_mean, running_var, mean, var, momentum, count=count)
    return y


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Return the input divided by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` nearby channels."""
    if input.ndim < 3 or size < 1:
        raise ShapeError(f"local_response_norm: needs at least 3 axes and 1 channel, not {input.shape} and {size}")
    squares = pad(input * input, [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (input.ndim - 2))
    total = squares[:, : input.shape[1]]
    for shift in range(1, size):
        total = total + squares[:, shift : shift + input.shape[1]]
    return input / (k + alpha / size * total) ** beta


def _affine(op: str, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return weight and bias, with the values that change nothing for those left out."""
    if x.ndim < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), not {x.shape}")
    return (
        ones(x.shape[1], dtype=x.dtype) if weight is None else weight,
        zeros(x.shape[1], dtype=x.dtype) if bias is None else bias,
    )
