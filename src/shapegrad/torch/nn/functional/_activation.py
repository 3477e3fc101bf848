"""Activations and dropout. `inplace=True` writes to the input, as in PyTorch."""

import warnings

from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn import functional as ours
from shapegrad.ops import activation
from shapegrad.ops.assignment import overwrite
from shapegrad.ops.dropout import drop_channels
from shapegrad.shapes.axes import require_rank
from shapegrad.torch._calls import retyped
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import exact

__all__ = [
    "alpha_dropout",
    "celu",
    "celu_",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "elu_",
    "feature_alpha_dropout",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]

gelu = retyped(ours.gelu)
hardshrink = retyped(ours.hardshrink)
logsigmoid = retyped(ours.logsigmoid)
prelu = retyped(ours.prelu)
sigmoid = retyped(ours.sigmoid)
softplus = retyped(ours.softplus)
softshrink = retyped(ours.softshrink)
softsign = retyped(ours.softsign)
tanh = retyped(ours.tanh)
tanhshrink = retyped(ours.tanhshrink)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, activation.relu) if inplace else activation.relu(input)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.selu) if inplace else ours.selu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return (
        overwrite(input, activation.leaky_relu, negative_slope)
        if inplace
        else activation.leaky_relu(input, negative_slope)
    )


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.elu, alpha) if inplace else ours.elu(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.celu, alpha) if inplace else ours.celu(input, alpha)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.hardtanh, min_val, max_val) if inplace else ours.hardtanh(input, min_val, max_val)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.threshold, threshold, value) if inplace else ours.threshold(input, threshold, value)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    return (
        overwrite(input, ours.rrelu, lower, upper, training) if inplace else ours.rrelu(input, lower, upper, training)
    )


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.relu6) if inplace else ours.relu6(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.silu) if inplace else ours.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.mish) if inplace else ours.mish(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.hardsigmoid) if inplace else ours.hardsigmoid(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, ours.hardswish) if inplace else ours.hardswish(input)


def relu_(input: Tensor) -> Tensor:
    return relu(input, inplace=True)


def selu_(input: Tensor) -> Tensor:
    return selu(input, inplace=True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, inplace=True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, inplace=True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return celu(input, alpha, inplace=True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, inplace=True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    return overwrite(input, ours.threshold, threshold, value)


def rrelu_(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    return rrelu(input, lower, upper, training, inplace=True)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    return ours.glu(input, dim)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    return ours.softmax(input, _implicit_dim(input) if dim is None else dim, dtype=exact(dtype))


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    return ours.log_softmax(input, _implicit_dim(input) if dim is None else dim, dtype=exact(dtype))


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    return ours.softmax(-input, _implicit_dim(input) if dim is None else dim, dtype=exact(dtype))


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    return ours.gumbel_softmax(logits, tau, hard, axis=dim)


def _implicit_dim(input: Tensor) -> int:
    warnings.warn("softmax without `dim` is deprecated: the axis then depends on the number of axes", stacklevel=3)
    return 0 if input.ndim in (0, 1, 3) else 1


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if inplace and training and p != 0:
        return overwrite(input, ours.dropout, p)
    return ours.dropout(input, p, training)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    require_rank(input.ndim, (2, 3), "the input of dropout1d")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, 2, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, 2 if input.ndim == 5 else 1, p, training, inplace)


def _drop_channels(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    if inplace and training and p != 0:
        return overwrite(input, drop_channels, axes, p, True)
    return drop_channels(input, axes, p, training)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    if inplace and training and p != 0:
        return overwrite(input, ours.alpha_dropout, p, True)
    return ours.alpha_dropout(input, p, training)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    if inplace and training and p != 0:
        return overwrite(input, ours.feature_alpha_dropout, p, True)
    return ours.feature_alpha_dropout(input, p, training)
