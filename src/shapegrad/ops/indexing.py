"""Reading `x[key]`. Integers, 0-d integer tensors and slices give a view; other index tensors and masks give a copy."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.mirrors import Mirrored
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import copy
from shapegrad.shapes.errors import DTypeError
from shapegrad.shapes.rules import indexing as rules
from shapegrad.shapes.rules.indexing import TENSOR, Slice

Key = tuple[Any, ...]


def getitem(x: Tensor, key: object, /) -> Tensor:
    """Return `x[key]`, as NumPy would, but that a 0-d integer tensor counts as an integer."""
    items, tensors = split_key(key)
    if not tensors:
        return _SLICE(x, key=items)
    if any(each.ndim or each.dtype.kind not in "iu" for each in tensors):
        return _INDEX(x, *tensors, key=items)
    if current_mode().observers:  # A trace must not take this call's positions for those of every call.
        return _PICK(x, *map(copy, tensors), key=items)
    return _SLICE(x, key=rules.fill_key(items, [each._data.item() for each in tensors]))


def select(x: Tensor, key: Key, tensors: Sequence[Tensor]) -> Tensor:
    return _INDEX(x, *tensors, key=key) if tensors else _SLICE(x, key=key)


def place(values: Tensor, key: Key, tensors: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Return zeros of `shape` with `values` added at `key`: the transpose of `select`."""
    return (_INDEX_GRADIENT if tensors else _SLICE_GRADIENT)(values, *tensors, key=key, shape=shape)


def split_key(key: object) -> tuple[Key, list[Tensor]]:
    """Return a hashable key, and the index tensors that it has places for."""
    items: list[Any] = []
    tensors: list[Tensor] = []
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is int or item is None or item is Ellipsis:
            items.append(item)
        elif isinstance(item, slice):
            items.append(Slice(_bound(item.start), _bound(item.stop), _bound(item.step)))
        elif isinstance(item, Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
            items.append(TENSOR)
            tensors.append(_index_tensor(item))
        elif hasattr(item, "__index__"):
            items.append(operator.index(item))
        else:
            raise DTypeError(f"an index is an integer, a slice, None, `...` or a tensor, not {type(item).__name__}")
    return tuple(items), tensors


def numpy_key(key: Key, arrays: Sequence[Array | Tensor] = ()) -> Key:
    items = tuple(slice(*item) if isinstance(item, Slice) else item for item in rules.fill_key(key, arrays))
    # With `...` at the end, picking one element gives a view too.
    return items if Ellipsis in key else (*items, Ellipsis)


def _bound(value: Any) -> int | None:
    if value is None or type(value) is int:
        return value
    if not hasattr(value, "__index__"):
        raise DTypeError(f"a slice's bounds are integers, not {type(value).__name__}")
    return operator.index(value)


def _index_tensor(item: object) -> Tensor:
    if isinstance(item, Tensor):
        return item
    indices = tensor(item)
    return tensor(item, "int64") if indices.size == 0 and not isinstance(item, np.ndarray) else indices


_basic_key = functools.lru_cache(maxsize=1024)(numpy_key)


def _slice(x: Array, *, key: Key) -> Array:
    view: Array = x[_basic_key(key)]
    return view


def _select(x: Array, *arrays: Array, key: Key) -> Array:
    selected: Array = x[numpy_key(key, arrays)]
    return selected


def _store_picked(x: Tensor, values: Tensor, *positions: Tensor, key: Key) -> None:
    x[numpy_key(key, positions)] = values


def _select_gradient(ctx: GradContext) -> Tensor:
    x, *tensors = ctx.forward_inputs
    return place(ctx.backward_input, ctx.arguments["key"], tensors, x.shape)


def _place(values: Array, *arrays: Array, key: Key, shape: tuple[int, ...]) -> Array:
    if all(array.dtype == np.bool_ for array in arrays) and len(arrays) <= 1:
        placed = np.zeros(shape, values.dtype)
        placed[numpy_key(key, arrays)] = values
        return placed
    # An index may repeat any number of times, so the sum is kept in double precision.
    placed = np.zeros(shape, np.promote_types(values.dtype, np.float64))
    np.add.at(placed, numpy_key(key, arrays), values.astype(placed.dtype))
    return placed


def _place_gradient(ctx: GradContext) -> Tensor:
    return select(ctx.backward_input, ctx.arguments["key"], ctx.forward_inputs[1:])


_SLICE = Primitive("slice", rules.index, _slice, _select_gradient, saves=Saves.SHAPES, view=True)
_INDEX = Primitive("index", rules.index, _select, _select_gradient, saves=Saves.INPUTS)
_PICK = Primitive(
    "index",
    rules.index,
    lambda *arrays, key: _select(*arrays, key=key).copy(),
    _select_gradient,
    saves=Saves.INPUTS,
    mirrored=Mirrored(_store_picked),
)
_SLICE_GRADIENT = Primitive("slice_gradient", rules.index_gradient, _place, _place_gradient, saves=Saves.SHAPES)
_INDEX_GRADIENT = Primitive("index_gradient", rules.index_gradient, _place, _place_gradient, saves=Saves.INPUTS)
