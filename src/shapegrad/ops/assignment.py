"""Writing: `x[key] = value` and `x += y`.

The write itself happens in place. If gradients are tracked, the tensor that owns the memory also gets a new node, whose
inputs are its earlier self and the value.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import kind_of
from shapegrad.core.flops import no_flops
from shapegrad.core.graph import LEAF, Node, Operation, announce
from shapegrad.core.hollow import unsaved
from shapegrad.core.memory import alias, array_of, is_mirrored, is_writable, is_written_since, may_overlap, move
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import Primitive, spec_of
from shapegrad.core.tensor import Tensor, created, wrap
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import astype, copy
from shapegrad.ops.creation import arange
from shapegrad.ops.elementwise import where
from shapegrad.ops.indexing import Key, numpy_key, select, split_key
from shapegrad.ops.manipulation import broadcast_to, reshape, stack
from shapegrad.ops.reduction import sum_to_shape
from shapegrad.shapes.errors import RuleError, with_operands
from shapegrad.shapes.rules import indexing as rules
from shapegrad.shapes.solver import Solver

_ALONE = wrap(np.empty(1))
"""A tensor whose memory nothing shares."""


def setitem(x: Tensor, key: object, value: Any, /) -> None:
    """Do `x[key] = value`, as NumPy would. Where an index repeats, the last value stays."""
    _write(x, *split_key(key), value)


def assign_(target: Tensor, value: Any, /) -> Tensor:
    """Overwrite `target` with `value`, broadcast and cast to fit, and return `target`."""
    _write(target, (), (), value)
    return target


def add_to(target: Tensor, value: Tensor, /) -> None:
    """Do `target += value` in one pass, unrecorded. The two do not overlap."""
    _ADD_TO.all(target, value)


def in_place(op: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    """Return the augmented form of a binary op: `+=` for `add`."""
    reads_inputs = op.__name__ not in ("add", "subtract")

    def update(x: Tensor, other: Any, /) -> Tensor:
        before = x
        if reads_inputs and _is_tracked(x, other):
            # The gradient needs the values that the write is about to replace.
            before = copy(x)
            if isinstance(other, Tensor) and (may_overlap(other, x) or is_mirrored(other)):
                other = copy(other)
        result = op(before, other)
        if result.shape != x.shape or result.dtype != x.dtype:
            specs = spec_of(x), spec_of(result)
            try:
                rules.in_place(Solver(), *specs)
            except RuleError as error:
                raise with_operands(error, f"in-place {op.__name__}", specs) from None
        return assign_(x, result)

    return update


def overwrite(x: Tensor, op: Callable[..., Tensor], /, *arguments: Any) -> Tensor:
    """Write `op(x, *arguments)`, a new tensor of the same shape and dtype, to `x`, and return `x`."""
    if not _has_private_memory(x):
        return assign_(x, op(copy(x) if _is_tracked(x, None) else x, *arguments))
    # Nobody can tell a write from a move to the result's memory, which saves both copies.
    before = alias(x, type(x))
    before._node = x._node
    result = op(before, *arguments)
    if result.dtype != x.dtype:
        return assign_(x, result)
    move(x, array_of(result))
    x._node = result._node
    return x


def _has_private_memory(x: Tensor) -> bool:
    """Tell whether no view, array, saved value or other tensor is on the memory of `x`."""
    mode = current_mode()
    if x._window is not None or x._node is LEAF or (x._node is not None and not mode.recording):
        return False
    if not all(interpreter.may_move(x) for interpreter in mode.interpreters):
        return False
    if not (array_of(x).flags.owndata and is_writable(x)) or is_mirrored(x):
        return False
    # The call itself holds references too, and more of them while it is traced.
    return sys.getrefcount(array_of(x)) == sys.getrefcount(array_of(_ALONE))


def _write(x: Tensor, key: Key, tensors: Sequence[Tensor], value: Any) -> None:
    if isinstance(value, (list, tuple, np.ndarray)):
        value = _gathered(value, x)
    if isinstance(value, Tensor) and may_overlap(value, x):
        value = copy(value)
    tracked = _is_tracked(x, value)
    if tracked:
        _require_recordable(x)
        _spare_saved_output(x if x._window is None else x._window.root)
        if not isinstance(value, Tensor) or value.dtype != x.dtype:
            _ASSIGN_AT.infer((x, value, *tensors), {"key": key})  # The cast would hide a dtype that does not fit.
            value = astype(value, x.dtype, copy=False) if isinstance(value, Tensor) else tensor(value, x.dtype)
    if tensors:
        _ASSIGN_AT.all(x, value, *tensors, key=key)
    else:
        _ASSIGN.all(select(x.detach(), key, ()) if key else x, value)
    if tracked:
        _record(x, key, tensors, value)


def _gathered(value: Any, x: Tensor) -> Tensor:
    """Return nested lists as one tensor to write to `x`. Tensors among them keep their history."""
    if isinstance(value, list | tuple) and any(isinstance(each, Tensor | list | tuple) for each in value):
        return stack([_gathered(each, x) for each in value])
    return value if isinstance(value, Tensor) else tensor(value, None if np.iscomplexobj(value) else x.dtype)


def _is_tracked(x: Tensor, value: object) -> bool:
    if not current_mode().recording or kind_of(x.dtype) not in "fc":
        return False
    return x.requires_grad or (isinstance(value, Tensor) and value.requires_grad)


def _require_recordable(x: Tensor) -> None:
    window = x._window
    if (x if window is None else window.root)._node is LEAF:
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient, or to a view of one; "
            "write under `with sg.no_grad():`, or to a copy"
        )
    if window is not None and not window.recorded:
        raise RuntimeError("cannot write a value that requires a gradient to a view that was taken under no_grad")
    if window is not None:
        window.require_attached()


def _spare_saved_output(x: Tensor) -> None:
    node = x._node
    if (
        x._spares_saved_output
        and node is not None
        and node.output is array_of(x)
        and not is_written_since(x, node.time)
    ):
        node.output = array_of(copy(x.detach()))


def _record(x: Tensor, key: Key, tensors: Sequence[Tensor], value: Tensor) -> None:
    window = x._window
    root = x if window is None else window.root
    hollows = tuple(unsaved("assign", each.shape, each.dtype) for each in (root, value))
    # Copies, so that a later write to an index tensor changes nothing here.
    arguments = {"key": key, "tensors": tuple(map(copy, tensors)), "window": window}
    operation = Operation("assign", _write_gradient, arguments, hollows, hollows[0])
    root._node = announce(Node(operation, (root._node, edge_of(value))), root)


def _write_gradient(ctx: GradContext) -> Tensor:
    key, tensors, window = (ctx.arguments[name] for name in ("key", "tensors", "window"))
    gradient = ctx.backward_input
    if ctx.backward_output_index == 0:
        if window is None and not key:
            return broadcast_to(created(wrap(np.zeros((), gradient.dtype), type(gradient))), gradient.shape)
        cleared = copy(gradient)
        if window is None:
            _write(cleared, key, tensors, 0)
        else:
            window.write(cleared, lambda view: _write(view, key, tensors, 0))
        return cleared
    if window is not None:
        gradient = window.apply(gradient)
    shape = ctx.forward_inputs[1].shape
    if key == (rules.TENSOR,) and _is_filled_by_mask(gradient.shape, tensors[0], shape):
        # No shape then depends on the mask's values, which `vmap` and a trace could not follow.
        return sum_to_shape(where(tensors[0][(..., *[None] * (gradient.ndim - tensors[0].ndim))], gradient, 0), shape)
    written = select(gradient, key, tensors)
    if any(each.dtype.kind != "b" for each in tensors):
        written = where(_survivors(gradient.shape, key, tensors, written.shape), written, 0)
    return reshape(sum_to_shape(written, shape[max(len(shape) - written.ndim, 0) :]), shape)


def _is_filled_by_mask(target: tuple[int, ...], index: Tensor, value: tuple[int, ...]) -> bool:
    """Tell whether `index` is a mask, and each place that it picks gets the same value."""
    return index.dtype.kind == "b" and index.shape == target[: index.ndim] and len(value) <= len(target) - index.ndim


def _positions(shape: tuple[int, ...]) -> Tensor:
    return reshape(arange(math.prod(shape)), shape)


def _survivors(shape: tuple[int, ...], key: Key, tensors: Sequence[Tensor], written: tuple[int, ...]) -> Tensor:
    """Return which of the written elements were not overwritten by a repeat of their index."""
    order = _positions(written)
    last = copy(_positions(shape))
    _write(last, key, tensors, order)
    return select(last, key, tensors) == order


def _assign(x: Array, value: Array) -> None:
    x[...] = value


def _assign_at(x: Array, value: Array, *arrays: Array, key: Key) -> None:
    # NumPy's order of writing follows the operands' layouts; fixing those fixes which repeat is last.
    indices = [np.array(array, order="C") for array in arrays]
    x[numpy_key(key, indices)] = np.asarray(value, order="C")


_ASSIGN = Primitive("assign", rules.assign, _assign, writes=(0,), exact=True, flops=no_flops)
_ADD_TO = Primitive("add_to", rules.assign, lambda x, value: np.add(x, value, out=x), writes=(0,))
_ASSIGN_AT = Primitive("assign_at", rules.assign, _assign_at, writes=(0,), exact=True, may_raise=True, flops=no_flops)
