"""Dropout, as a pure function of a random key. Nothing is stored: backward works the same mask out again."""

import math
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.core.unused import warn_if_unused
from shapegrad.ops import creation
from shapegrad.ops.elementwise import where
from shapegrad.ops.random import next_key
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules import dropout as rules

_SATURATION = -1.7580993408473766
"""What SELU tends to on the left."""
SALT = np.array([0x243F6A88, 0x9E3779B9], np.uint32)


def scramble(bits: Array) -> Array:
    """MurmurHash3's finalizer: each input bit flips each output bit about half the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    scrambled: Array = bits ^ (bits >> 16)
    return scrambled


def dropout_factors(key: Array, shape: tuple[int, ...], p: float, dtype: np.dtype[Any]) -> Array:
    """Return 0 for each dropped element, and `1 / (1 - p)` for each other. csrc/sequence/ draws the same bits."""
    salt = SALT
    for word in np.stack([key, key >> 32], axis=-1).astype(np.uint32).flat:
        salt = scramble(salt + word)
    positions = np.arange(math.prod(shape)).astype(np.uint32)
    draws = scramble(scramble(positions ^ salt[0]) + salt[1]) >> 8
    factor = 1 / (1 - p) if p < 1 else 0
    return np.where(draws >= int(p * 2**24), factor, 0).astype(dtype).reshape(shape)


def _forward(x: Array, key: Array, *, p: float) -> tuple[Array, Array]:
    return x * dropout_factors(key, x.shape, p, np.result_type(x.real, np.float32)), key


def _gradient(ctx: GradContext) -> Tensor:
    return DROPOUT(ctx.backward_input, ctx.residuals[0], **ctx.arguments)


DROPOUT = Primitive("dropout", rules.dropout, _forward, _gradient, saves=Saves.SHAPES)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Return `input` with each element zeroed with probability `p`, and the rest divided by `1 - p`.

    Unless `training`, return `input` itself. `inplace` is accepted for ported code, and changes nothing.
    """
    warn_if_unused(inplace and training)
    rules.require_probability(p, "the dropout probability")
    if not training or p == 0:
        return input
    return DROPOUT(input, next_key(), p=p)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Return `(n, channels, length)` or `(channels, length)` signals with whole channels zeroed; else as `dropout`."""
    warn_if_unused(inplace and training)
    require_rank(input.ndim, (2, 3), "the input of dropout1d")
    return drop_channels(input, input.ndim - 1, p, training)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Return `(n, channels, ...)` images with whole channels zeroed with probability `p`; otherwise as `dropout`."""
    warn_if_unused(inplace and training)
    require_rank(input.ndim, (3, 4), "the input of dropout2d")
    return drop_channels(input, 2, p, training)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Return `(n, channels, depth, height, width)` volumes, or one, with whole channels zeroed; else as `dropout`."""
    require_rank(input.ndim, (4, 5), "the input of dropout3d")
    return drop_channels(input, input.ndim - 3, p, training)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False) -> Tensor:
    """Return the dropout that goes with SELU: it keeps a standard normal input's mean and variance."""
    return _drop_to_saturation(input, input.ndim, p, training)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False) -> Tensor:
    """Return `alpha_dropout` of whole channels of `(n, channels, ...)`."""
    return _drop_to_saturation(input, 2, p, training)


def drop_channels(input: Tensor, axes: int, p: float, training: bool) -> Tensor:
    rules.require_probability(p, "the dropout probability")
    return input * _factors(input, axes, p) if training and p != 0 else input


def _drop_to_saturation(input: Tensor, axes: int, p: float, training: bool) -> Tensor:
    rules.require_probability(p, "the dropout probability")
    if not training or p == 0:
        return input
    scale = 0.0 if p == 1 else ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5
    return scale * (where(_factors(input, axes, p) == 0, _SATURATION, input) - p * _SATURATION)


def _factors(input: Tensor, axes: int, p: float) -> Tensor:
    """Draw once for each position on the first `axes` axes."""
    return dropout(creation.ones((*input.shape[:axes], *(1,) * (input.ndim - axes)), dtype=input.dtype), p)
