"""First values for parameters. Each function fills a tensor in place, unrecorded, and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from statistics import NormalDist
from typing import Literal, ParamSpec, TypeVar

import numpy as np

from shapegrad.core.dtypes import NAMES, as_dtype, kind_of
from shapegrad.core.mode import is_interpreted
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.assignment import assign_
from shapegrad.ops.creation import eye, full
from shapegrad.ops.elementwise import where
from shapegrad.ops.random import Generator, draw_in_parts, rand_like, randn, randn_like
from shapegrad.ops.searching import argsort
from shapegrad.shapes.errors import ShapeError

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_T = TypeVar("_T", bound=Tensor)
_P = ParamSpec("_P")
_Module = TypeVar("_Module")
_FanMode = Literal["fan_in", "fan_out"]
_BLOCK = 2**16
"""How many samples are drawn at a time, so that filling a tensor takes little memory besides its own."""
_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", *[f"conv{kind}{n}d" for kind in ("", "_transpose") for n in "123"]), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


_SKIPPING = ContextVar("shapegrad.skipping_init", default=False)


def skip_init(module_cls: Callable[_P, _Module], /, *args: _P.args, **kwargs: _P.kwargs) -> _Module:
    """Return `module_cls(*args, **kwargs)` without drawing its weights, which are NaN until you load or fill them.

    It holds for each parameter that a layer or `nn.init` would fill at random. Constants and buffers are as usual.
    """
    token = _SKIPPING.set(True)
    try:
        return module_cls(*args, **kwargs)
    finally:
        _SKIPPING.reset(token)


def _is_skipped(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) and kind_of(tensor.dtype) in "fc" and _SKIPPING.get()


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor on the weights that makes up for an activation. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"no gain is known for {nonlinearity!r}; choose leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def constant_(tensor: _T, val: float) -> _T:
    """Fill with `val`."""
    return _fill(tensor, full((), val, dtype=tensor.dtype))


def zeros_(tensor: _T) -> _T:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: _T) -> _T:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: _T) -> _T:
    """Fill a matrix with ones on its diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ needs a matrix, not shape {tensor.shape}")
    return _fill(tensor, eye(tensor.shape[0], tensor.shape[1], dtype=tensor.dtype))


def dirac_(tensor: _T, groups: int = 1) -> _T:
    """Fill a convolution's weight so that each group passes on as many of its channels as it can, unchanged."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ShapeError(f"dirac_ needs a convolution's weight that splits into {groups} groups, not {tensor.shape}")
    outputs, inputs, *kernel = tensor.shape
    values = np.zeros(tensor.shape, tensor.dtype)
    centre: tuple[slice | int, ...] = (slice(None), slice(None), *[taps // 2 for taps in kernel])
    values[centre] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _fill(tensor, wrap(values))


def uniform_(tensor: _T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> _T:
    """Fill with uniform samples between `a` and `b`."""
    if not a <= b:
        raise ValueError(f"uniform_ needs a <= b, not {a} and {b}")
    corner = a * (1 + 1j) if tensor.dtype.kind == "c" else a
    return _fill_at_random(tensor, "uniform", b - a, corner, generator)


def normal_(tensor: _T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> _T:
    """Fill with normal samples."""
    if not std >= 0:
        raise ValueError(f"normal_ needs a std of at least 0, not {std}")
    return _fill_at_random(tensor, "normal", std, mean, generator)


def trunc_normal_(
    tensor: _T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Generator | None = None
) -> _T:
    """Fill with normal samples that lie between `a` and `b`, which are values and not multiples of `std`."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, not a={a}, b={b}, std={std}")
    if _is_skipped(tensor):
        return constant_(tensor, math.nan)
    normals, uniforms = draw_in_parts("normal", "float64", generator), draw_in_parts("uniform", "float64", generator)
    normal = NormalDist(mean, std)
    low, high = normal.cdf(a), normal.cdf(b)
    for block in _blocks(tensor.detach()):
        values = np.array(normals(block.shape).numpy() * std + mean)
        # Few samples fall outside the usual bounds, so only those take the slow way through the inverse distribution.
        outside = (values < a) | (values > b)
        shares = low + (high - low) * uniforms((int(outside.sum()),)).numpy()
        values[outside] = [normal.inv_cdf(share) for share in shares.clip(1e-300, 1 - 1e-16).tolist()]
        assign_(block, wrap(np.asarray(values.clip(a, b), tensor.dtype)))
    return tensor


def xavier_uniform_(tensor: _T, gain: float = 1.0, generator: Generator | None = None) -> _T:
    """Fill with uniform samples of variance `gain**2 * 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: _T, gain: float = 1.0, generator: Generator | None = None) -> _T:
    """Fill with normal samples of variance `gain**2 * 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: _T,
    a: float = 0.0,
    mode: _FanMode = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> _T:
    """Fill with uniform samples of variance `gain**2 / fan`. `a` is the slope of the leaky ReLU that follows."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: _T,
    a: float = 0.0,
    mode: _FanMode = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> _T:
    """Fill with normal samples of variance `gain**2 / fan`. `a` is the slope of the leaky ReLU that follows."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: _T, gain: float = 1.0, generator: Generator | None = None) -> _T:
    """Fill with `gain` times a random matrix of orthonormal rows or columns. Axes after the first count as one."""
    columns, _ = fans(tensor)
    if _is_skipped(tensor):
        return constant_(tensor, math.nan)
    rows = tensor.shape[0]
    samples = randn(max(rows, columns), min(rows, columns), generator=generator, dtype="float64").numpy()
    q, r = np.linalg.qr(samples)
    q *= gain * np.sign(np.diag(r))  # Without the signs, the factorisation's convention would bias the sample.
    return _fill(tensor, wrap((q.T if rows < columns else q).reshape(tensor.shape).astype(tensor.dtype)))


def sparse_(tensor: _T, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> _T:
    """Fill a matrix with normal samples, but a share `sparsity` of each column with zeros."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_ needs a matrix, not shape {tensor.shape}")
    places = argsort(rand_like(tensor, generator=generator), axis=0)
    samples = randn_like(tensor, generator=generator) * std
    return _fill(tensor, where(places < math.ceil(sparsity * tensor.shape[0]), 0, samples))


def _fill(tensor: _T, values: Tensor) -> _T:
    assign_(tensor.detach(), values)
    return tensor


def _fill_at_random(
    tensor: _T, kind: Literal["uniform", "normal"], scale: float, shift: complex, generator: Generator | None
) -> _T:
    if _is_skipped(tensor):
        return constant_(tensor, math.nan)
    if tensor.dtype == np.float16:  # Rounded first, which is part of what a seed gives.
        scale, shift = (float(np.float16(float(number.real))) for number in (scale, shift))
    dtype = as_dtype("float32") if NAMES[tensor.dtype] == "bfloat16" else tensor.dtype  # Its own draws have 256 values.
    # An interpreter, such as a capture, must see the draw as an op.
    if tensor.numel() <= _BLOCK or kind_of(tensor.dtype) not in "fc" or is_interpreted():
        draw = rand_like if kind == "uniform" else randn_like
        return _fill(tensor, draw(tensor, dtype=dtype, generator=generator) * scale + shift)
    samples = draw_in_parts(kind, dtype, generator)
    for block in _blocks(tensor.detach()):
        assign_(block, samples(block.shape) * scale + shift)
    return tensor


def _blocks(tensor: Tensor) -> Iterator[Tensor]:
    """Yield views of at most `_BLOCK` elements that cover the tensor, in C order."""
    if tensor.numel() <= _BLOCK:
        yield tensor
    elif rows := _BLOCK // (tensor.numel() // len(tensor)):
        yield from (tensor[start : start + rows] for start in range(0, len(tensor), rows))
    else:
        for index in range(len(tensor)):
            yield from _blocks(tensor[index])


def fans(tensor: Tensor) -> tuple[int, int]:
    """Return how many inputs each output reads, and how many outputs each input feeds."""
    if tensor.ndim < 2:
        raise ShapeError(f"this initialisation needs a weight with at least 2 axes, not shape {tensor.shape}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(fans(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    fan_in, fan_out = fans(tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan_in if mode == "fan_in" else fan_out, 1))
