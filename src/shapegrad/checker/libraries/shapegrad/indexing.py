"""Reading and writing a tensor's elements. The library's code for this is about memory, so it is not read."""

from __future__ import annotations

from collections.abc import Sequence

from shapegrad.checker.interp import arrays, calls, losses
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.interp.stubs import replaces
from shapegrad.checker.libraries.shapegrad import primitives, tensors
from shapegrad.checker.libraries.shapegrad.primitives import Primitive
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import Tensor, Value, is_guessed, is_sequence, is_size, present
from shapegrad.checker.values.objects import Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.rules import indexing as rules
from shapegrad.shapes.symbolic.sizes import Poly, UndecidedError, opaque

_INDEX = Primitive("index", rules.index)
_ASSIGN = Primitive("assign", rules.assign)


@replaces("shapegrad.ops.indexing.getitem")
def index(frame: Frame, x: Value, key: Value) -> Value:
    if not isinstance(x, Tensor) or x.shape is None:
        losses.lose_operand(frame)
        return Tensor(None, x.dtype if isinstance(x, Tensor) else dtypes.UNKNOWN)
    if frame.is_library:
        return _read(frame, _INDEX, (x, key), {})
    return frame.path.contracts.call_op(frame, _INDEX, (x, key), {}, _read)


def _read(frame: Frame, primitive: Primitive, arguments: Sequence[Value], keywords: object) -> Value:
    x, key = arguments
    return _at_key(frame, primitive, [x], key) or Tensor(None, x.dtype)


@replaces("shapegrad.ops.assignment.setitem")
def write(frame: Frame, x: Value, key: Value, value: Value) -> None:
    if type(x) is Tensor:
        arrays.forget_values(frame, x)
    _at_key(frame, _ASSIGN, [x, tensors.from_data(frame, value) if is_sequence(value) else value], key)


@replaces("shapegrad.ops.assignment.assign_")
def _assign(frame: Frame, target: Value, value: Value) -> Value:
    write(frame, target, (), value)
    return target


def _at_key(frame: Frame, primitive: Primitive, inputs: Sequence[Value], key: Value) -> Tensor | None:
    indices: list[Tensor] = []
    try:
        entries = sequences.spelled_out(frame.path.facts, key) if type(key) is tuple else (key,)
        # A loop along a diagonal may run to the length of either axis.
        entries = [opaque() if type(entry) is Poly and entries.count(entry) > 1 else entry for entry in entries]
        items = tuple([_item(frame, present(entry), indices) for entry in entries])
        results = primitives.apply(frame, primitive, [*inputs, *indices], {"key": items})
    except UndecidedError as error:
        losses.lose(frame, str(error))
        return None
    except RaisedError:
        if frame.is_library:
            raise
        return None
    return results[0] if results else None


def _item(frame: Frame, item: Value, indices: list[Tensor]) -> Value:
    if item is None or item is Ellipsis or (is_size(item) and not isinstance(item, bool) and not is_guessed(item)):
        return item
    if isinstance(item, slice):
        return rules.Slice(*map(_bound, (item.start, item.stop, item.step)))
    if is_sequence(item):
        item = tensors.from_data(frame, item) if item else Tensor((0,), "int64")
    if not isinstance(item, Tensor) or item.shape is None or item.dtype == dtypes.UNKNOWN:
        raise UndecidedError("an index is unknown")
    indices.append(item)
    return rules.TENSOR


def _bound(bound: Value) -> Value:
    return bound if bound is None or is_size(bound) else opaque(least=None)


@replaces("shapegrad.ops.assignment.overwrite")
def _overwrite(frame: Frame, x: Value, op: Value, /, *arguments: Value) -> Value:
    return calls.call(frame, op, [x, *arguments], {})


def require_storable(frame: Frame, x: Value, result: Value) -> None:
    primitives.apply(frame, Primitive("in-place update", rules.in_place), [x, result], {})


@replaces("shapegrad.ops.assignment.in_place")
def _in_place(frame: Frame, op: Value) -> Value:
    def update(frame: Frame, x: Value, other: Value) -> Value:
        require_storable(frame, x, calls.call(frame, op, [x, other], {}))
        return x

    return Native(arrays.recovering(update))
