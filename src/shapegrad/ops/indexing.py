"""Reading `x[key]`. Integers, 0-d integer tensors and slices give a view; other index tensors and masks give a copy."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.flops import no_flops
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.mirrors import Mirrored
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.row_major import as_if_row_major, note_stand_in
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import copy
from shapegrad.shapes.errors import DTypeError
from shapegrad.shapes.rules import indexing as rules
from shapegrad.shapes.rules import patterns as pattern_rules
from shapegrad.shapes.rules.indexing import TENSOR, Slice

Key = tuple[Any, ...]

_ARRAY_LIKE = Tensor, np.ndarray, list, tuple, range, bool, np.bool_

_MOST_HELD = 2
"""How many times a tensor's size the gradients of its slices may take up before they are added."""


def getitem(x: Tensor, key: object, /) -> Tensor:
    """Return `x[key]`, as NumPy would, but that a 0-d integer tensor counts as an integer."""
    items, tensors = ((TENSOR,), [key]) if type(key) is Tensor else split_key(key)
    if not tensors:
        return _SLICE(x, key=items)
    for each in tensors:
        if each.ndim or each.dtype.kind not in "iu":
            return _INDEX(x, *tensors, key=items)
    if current_mode().interpreters:  # A trace must not take this call's positions for those of every call.
        return _spaced_like_view(_PICK(x, *map(copy, tensors), key=items), x, items)
    return _SLICE(x, key=tuple([host_values(tensors.pop(0)).item() if item is TENSOR else item for item in items]))


def _spaced_like_view(picked: Tensor, x: Tensor, key: Key) -> Tensor:
    """Give `picked` the gaps of the view that it stands for: `reshape` and `contiguous` then copy both or neither."""
    first = numpy_key(tuple([0 if item is TENSOR else item for item in key]))
    gaps = _gaps(as_if_row_major(array_of(x))[first])
    if not any(gaps):
        return picked
    spaced = _SPACED(picked[..., None], picked.new_zeros(()), widths=tuple((0, gap) for gap in gaps), mode="constant")
    note_stand_in(array_of(spaced), (*array_of(x)[first].strides, 0))
    return spaced[(*_without_gaps(gaps[:-1]), 0)]


def _gaps(view: Array) -> list[int]:
    """Return 1 for each axis that cannot merge with the one before it, and last for space between the elements."""
    gaps, outer = [0] * (view.ndim + 1), None
    for axis, (size, stride) in enumerate([*zip(view.shape, view.strides, strict=True), (1, view.itemsize)]):
        if view.size and (size > 1 or axis == view.ndim):
            gaps[axis], outer = int(outer is not None and outer != size * stride), stride
    return gaps


def _without_gaps(gaps: Iterable[int]) -> Key:
    return tuple(slice(-gap or None) for gap in gaps)


def _unspaced(spaced: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    return spaced[_without_gaps(gap for _, gap in widths)]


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
        elif isinstance(item, _ARRAY_LIKE):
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
    return tensor(item, "int64") if indices.numel() == 0 and not isinstance(item, np.ndarray) else indices


def _slice(x: Array, *, key: Key) -> Array:
    view: Array = x[numpy_key(key)]
    return view


def _select(x: Array, *arrays: Array, key: Key) -> Array:
    selected: Array = x[numpy_key(key, arrays)]
    return selected


def _store_picked(x: Tensor, values: Tensor, *positions: Tensor, key: Key) -> None:
    x[numpy_key(key, positions)] = values


def _select_gradient(ctx: GradContext) -> Tensor:
    x, *tensors = ctx.forward_inputs
    return place(ctx.backward_input, ctx.arguments["key"], tensors, x.shape)


class Placed:
    """The gradient of some slices of one tensor, which is zero elsewhere, and is not yet written out.

    Padding each of n slices' gradients to the whole, and adding those, would take n times the work of placing them.
    """

    __slots__ = ("_keys", "_parts", "_size", "dtype", "shape")

    def __init__(self, values: Tensor, key: Key, shape: tuple[int, ...]) -> None:
        self.shape, self.dtype = shape, values.dtype
        self._parts, self._keys, self._size = [values], [key], values.numel()

    @staticmethod
    def total(first: "Tensor | Placed", second: "Tensor | Placed") -> "Tensor | Placed":
        """Return the sum, in which `first` may be reused. It is written out once its parts outweigh the whole."""
        left, right = (
            each if isinstance(each, Placed) else Placed(each, (...,), each.shape) for each in (first, second)
        )
        left._parts += right._parts
        left._keys += right._keys
        left._size += right._size
        return left.written_out() if left._size >= _MOST_HELD * math.prod(left.shape) else left

    def written_out(self) -> Tensor:
        if len(self._parts) == 1:
            return place(self._parts[0], self._keys[0], (), self.shape)
        return _PLACE_SLICES(*self._parts, keys=tuple(self._keys), shape=self.shape)


def _slice_gradient(ctx: GradContext) -> Any:
    return Placed(ctx.backward_input, ctx.arguments["key"], ctx.forward_inputs[0].shape)


def _place_slices(*parts: Array, keys: Sequence[Key], shape: tuple[int, ...]) -> Array:
    total = np.zeros(shape, parts[0].dtype)
    for part, key in zip(parts, keys, strict=True):
        total[numpy_key(key)] += part
    return total


def _place_slices_gradient(ctx: GradContext) -> Tensor:
    return _SLICE(ctx.backward_input, key=ctx.arguments["keys"][ctx.backward_output_index])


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


_SLICE = Primitive("slice", rules.index, _slice, _slice_gradient, saves=Saves.SHAPES, view=True, slices=True)
_INDEX = Primitive(
    "index", rules.index, _select, _select_gradient, saves=Saves.INPUTS, exact=True, may_raise=True, flops=no_flops
)
_PICK = Primitive(
    "index",
    rules.index,
    lambda *arrays, key: _select(*arrays, key=key).copy(),
    _select_gradient,
    saves=Saves.INPUTS,
    mirrored=Mirrored(_store_picked),
    may_raise=True,
    flops=no_flops,
)
_SPACED = Primitive(
    "pad",
    pattern_rules.pad,
    lambda x, value, widths, mode: np.pad(x, widths),
    lambda ctx: _unspaced(ctx.backward_input, ctx.arguments["widths"]),
    saves=Saves.SHAPES,
    mirrored=Mirrored(lambda x, spaced, value, widths, mode: x.copy_(_unspaced(spaced, widths))),
    flops=no_flops,
)
_SLICE_GRADIENT = Primitive(
    "slice_gradient", rules.index_gradient, _place, _place_gradient, saves=Saves.SHAPES, flops=no_flops
)
_INDEX_GRADIENT = Primitive(
    "index_gradient", rules.index_gradient, _place, _place_gradient, saves=Saves.INPUTS, may_raise=True
)
_PLACE_SLICES = Primitive(
    "place_slices", rules.place_slices, _place_slices, _place_slices_gradient, saves=Saves.SHAPES, flops=no_flops
)
