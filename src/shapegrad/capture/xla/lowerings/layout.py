"""Ops that make a tensor from numbers, or rearrange its elements."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from shapegrad.capture.xla.lowerings.table import Array, Call, is_traced, lowering, plainly

RESHAPES = ("reshape", "flatten", "expand_dims", "squeeze", "expect_shape")
"""They keep the elements in order, so their arguments say no more than the result's shape does."""


@lowering(*RESHAPES)
def _reshape(call: Call, x: Array, **_: object) -> Array:
    return x.reshape(call.shape)


@lowering("broadcast_to", "full")
def _broadcast(call: Call, x: Array, **_: object) -> Array:
    return jnp.broadcast_to(x, call.shape)


@lowering("arange", varying=("start", "stop", "step"))
def _arange(call: Call, *, start: Any, stop: Any, step: Any, dtype: str) -> Array:
    if dtype == "uint64" and not any(is_traced(each) or isinstance(each, float) for each in (start, step)):
        start, step = np.uint64(start), np.uint64(step % 2**64)
        return start + step * jnp.arange(call.shape[0], dtype=dtype)
    return start + step * jnp.arange(call.shape[0], dtype="int64")


@lowering("linspace")
def _linspace(call: Call, start: Array, stop: Array, *, num: int, endpoint: bool, dtype: str) -> Array:
    steps = jnp.arange(num)
    points = start + steps * ((stop - start) / max(num - endpoint, 1))
    return jnp.where(steps == num - 1, stop, points) if endpoint and num > 1 else points


@lowering("pad")
def _pad(call: Call, x: Array, value: Array, *, widths: Sequence[tuple[int, int]], mode: str) -> Array:
    if not widths:
        return x
    return jnp.pad(x, widths, constant_values=value) if mode == "constant" else jnp.pad(x, widths, mode)


@lowering("roll", varying=("shift",))
def _roll(call: Call, x: Array, *, shift: Sequence[Any], axis: Sequence[int]) -> Array:
    for index, each in enumerate(axis):
        x = jnp.roll(x, shift[index % len(shift)], each)
    return x


@lowering("diagonal_matrix")
def _diagonal_matrix(call: Call, x: Array, *, offset: int, rows: int, columns: int) -> Array:
    steps = np.arange(x.shape[-1])
    return jnp.zeros(call.shape, x.dtype).at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(x)


@lowering("unfold")
def _unfold(call: Call, x: Array, *, axis: int, size: int, step: int) -> Array:
    axis %= x.ndim
    positions = np.arange(call.shape[axis])[:, None] * step + np.arange(size)
    return jnp.moveaxis(jnp.take(x, positions, axis, mode="clip"), axis + 1, -1)


plainly(
    {
        "copy": lambda x: x,
        "permute_dims": lambda x, axes: x.transpose(axes),
        "concat": lambda *arrays, axis: jnp.concatenate(arrays, axis),
        "stack": lambda *arrays, axis: jnp.stack(arrays, axis),
        "diagonal": lambda x, offset: x.diagonal(offset, -2, -1),
        "eye": lambda rows, columns, k, dtype: jnp.eye(rows, columns, k, dtype),
    },
)
