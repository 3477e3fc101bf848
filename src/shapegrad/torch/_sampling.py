"""Random tensors, from PyTorch's distributions but not from its stream of numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapegrad import ops
from shapegrad.core.dtypes import kind_of
from shapegrad.ops import in_place_methods, random
from shapegrad.ops.assignment import assign_
from shapegrad.torch._creation import made
from shapegrad.torch._tensor import Operand, Tensor, adopt
from shapegrad.torch._types import Device, exact
from shapegrad.torch._types import dtype as DType


def rand(
    *size: int | Sequence[int],
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.rand(*size, generator=generator, dtype=exact(dtype)), device, requires_grad)


def randn(
    *size: int | Sequence[int],
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.randn(*size, generator=generator, dtype=exact(dtype)), device, requires_grad)


def rand_like(
    input: Tensor,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.rand_like(input, generator=generator, dtype=exact(dtype)), device, requires_grad)


def randn_like(
    input: Tensor,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.randn_like(input, generator=generator, dtype=exact(dtype)), device, requires_grad)


def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.randint(low, high, size, generator=generator, dtype=exact(dtype)), device, requires_grad)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.randint_like(input, low, high, generator=generator, dtype=exact(dtype)), device, requires_grad)


def randperm(
    n: int,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    order = ops.randperm(n, generator=generator)
    return made(order if dtype is None else ops.astype(order, exact(dtype)), device, requires_grad)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: random.Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Unlike ours, it is not reparameterised: `mean` and `std` get gradients of zero."""
    sample = ops.normal(mean, std, size, generator=generator, dtype=exact(dtype))
    return made(ops.where(True, sample.detach(), sample) if sample.requires_grad else sample, device, requires_grad)


def bernoulli(input: Tensor, p: float | None = None, *, generator: random.Generator | None = None) -> Tensor:
    if p is None:
        return ops.bernoulli(input, generator=generator)
    return adopt(in_place_methods.bernoulli_(ops.zeros_like(input), p, generator=generator))


def poisson(input: Tensor, generator: random.Generator | None = None) -> Tensor:
    return ops.poisson(input, generator=generator)


def binomial(count: Tensor, prob: Tensor, generator: random.Generator | None = None) -> Tensor:
    return ops.binomial(count, prob, generator=generator)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: random.Generator | None = None
) -> Tensor:
    return ops.multinomial(input, num_samples, replacement, generator=generator)


def uniform_(input: Tensor, a: float = 0, to: float = 1, *, generator: random.Generator | None = None) -> Tensor:
    if a > to:
        raise RuntimeError(f"uniform_: the range from {a} to {to} is empty")
    return in_place_methods.uniform_(input, a, to, generator=generator)


def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: random.Generator | None = None) -> Tensor:
    return in_place_methods.normal_(input, mean, std, generator=generator)


def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: random.Generator | None = None) -> Tensor:
    return in_place_methods.bernoulli_(input, p, generator=generator)


def exponential_(input: Tensor, lambd: float = 1, *, generator: random.Generator | None = None) -> Tensor:
    return in_place_methods.exponential_(input, lambd, generator=generator)


def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: random.Generator | None = None) -> Tensor:
    return assign_(input, ops.exp(ops.randn_like(input, generator=generator) * std + mean))


def cauchy_(input: Tensor, median: float = 0, sigma: float = 1, *, generator: random.Generator | None = None) -> Tensor:
    dtype = "float32" if input.dtype == "bfloat16" else input.dtype  # Its own draws have 256 values.
    uniform = ops.rand_like(input, generator=generator, dtype=dtype)
    return assign_(input, ops.tan((uniform - 0.5) * math.pi) * sigma + median)


def random_(
    input: Tensor, a: Any = None, to: int | None = None, *, generator: random.Generator | None = None
) -> Tensor:
    if a is None and to is None:
        kind = kind_of(input.dtype)
        a = 2 if kind == "b" else 2 / ops.finfo(input).eps + 1 if kind == "f" else ops.iinfo(input).max + 1
    return assign_(input, ops.randint_like(input, 0 if a is None else int(a), to, generator=generator))


__all__ = [
    "bernoulli", "binomial", "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randint_like",
    "randn", "randn_like", "randperm",
]  # fmt: skip
