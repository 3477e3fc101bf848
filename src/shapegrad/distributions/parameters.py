"""Turning arguments into parameters, and one form of a parameter into another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload

import numpy as np

from shapegrad import ops
from shapegrad.core.dtypes import kind_of
from shapegrad.core.mode import enable_grad
from shapegrad.core.tensor import Tensor

Value: TypeAlias = Tensor | float
_T = TypeVar("_T")


class lazy_property(Generic[_T]):
    """An attribute that is computed when it is first read, and with a history even under `no_grad`."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> _T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | _T:
        if instance is None:
            return self
        name = self._compute.__name__
        if name not in vars(instance):  # It is there if a subclass asks by way of `super()`.
            with enable_grad():
                setattr(instance, name, self._compute(instance))
        value: _T = vars(instance)[name]
        return value


def broadcast_all(*values: Value) -> tuple[Tensor, ...]:
    """Return tensors of one shape. A number takes the dtype of the first float tensor, or else the default."""
    dtypes = [each.dtype for each in values if isinstance(each, Tensor) and kind_of(each.dtype) == "f"]
    tensors = [
        each if isinstance(each, Tensor) else _from_number(each, dtypes[0] if dtypes else float) for each in values
    ]
    shape = ops.broadcast_shapes(*[each.shape for each in tensors])
    return tuple([stretched(each, shape) for each in tensors])


def stretched(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcast only if need be. A distribution that holds a parameter itself outlives a backward pass."""
    return x if x.shape == shape else ops.broadcast_to(x, shape)


def _from_number(number: float, dtype: Any) -> Tensor:
    if isinstance(number, (str, list, tuple, np.ndarray)) or number is None:
        raise ValueError(f"a parameter must be a tensor or a number, not a {type(number).__name__}")
    return ops.full((), number, dtype=dtype)


def floating(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(f"this parameter must be a tensor, not a {type(x).__name__}")
    return x if kind_of(x.dtype) == "f" else ops.astype(x, float)


def filled(like: Tensor, value: float) -> Tensor:
    """Return what `full_like` does, but as an op on `like`, so that it has the dialect's type if that has."""
    return ops.where(True, value, like.detach())


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities one rounding step away from 0 and 1."""
    eps = ops.finfo(probs.dtype).eps
    return ops.clip(probs, eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Return finite log-odds, or unless `is_binary`, log-probabilities."""
    return ops.logit(clamp_probs(probs)) if is_binary else ops.log(clamp_probs(probs))


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Return the probabilities that log-odds stand for, or unless `is_binary`, those over the last axis."""
    return ops.sigmoid(logits) if is_binary else ops.softmax(logits, -1)


def given_form(probs: _T | None, logits: _T | None) -> _T:
    if probs is None and logits is not None:
        return logits
    if logits is None and probs is not None:
        return probs
    raise ValueError("give either `probs` or `logits`, and not both")


def sum_rightmost(x: Tensor, count: int) -> Tensor:
    """Return the sum over the last `count` axes."""
    return ops.sum(x, tuple(range(-count, 0))) if count else x
