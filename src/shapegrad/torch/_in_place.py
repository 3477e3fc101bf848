"""Methods that change a tensor: its elements, or its shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from shapegrad import ops
from shapegrad.core import mirrors
from shapegrad.core import tensor as ours
from shapegrad.core.clock import last_rebinding, tick
from shapegrad.core.dtypes import kind_of
from shapegrad.core.graph import LEAF
from shapegrad.core.memory import array_of, is_mirrored, may_overlap, move
from shapegrad.core.mode import current_mode, enable_grad, is_grad_enabled
from shapegrad.ops import in_place_methods
from shapegrad.ops.arguments import as_shape
from shapegrad.ops.assignment import assign_
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.torch._calls import unsupported
from shapegrad.torch._indexing import setitem
from shapegrad.torch._tensor import Operand, Tensor

_P = ParamSpec("_P")


def in_place(op: Callable[Concatenate[Tensor, _P], Tensor]) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Return the method that writes what `op` gives to its first argument."""

    def method(input: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        operands: list[Any] = [_kept(each, input) for each in args]
        return store(
            input, op(_kept(input, input), *operands, **{name: _kept(each, input) for name, each in kwargs.items()})
        )

    return method


def _kept(operand: Any, target: Tensor) -> Any:
    """Return `operand` where the coming write to `target` leaves it alone, if a gradient may need its values."""
    if not is_grad_enabled() or not isinstance(operand, ours.Tensor) or not is_on_memory_of(operand, target):
        return operand
    return ops.clone(operand)


def is_on_memory_of(operand: ours.Tensor, target: ours.Tensor) -> bool:
    return operand is target or may_overlap(operand, target) or is_mirrored(operand)


def store(input: Tensor, result: ours.Tensor) -> Tensor:
    if result.shape != input.shape:
        raise ShapeError(f"an in-place result of shape {tuple(result.shape)} does not fit {tuple(input.shape)}")
    if kind_of(result.dtype) in "fc" and kind_of(input.dtype) not in "fc":
        raise DTypeError(f"an in-place result of {result.dtype} cannot be stored in {input.dtype}")
    return assign_(input, result)


def receive(out: Tensor, result: ours.Tensor) -> Tensor:
    """Serve `out=`."""
    if is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError("a function with `out=` cannot be differentiated, but an argument requires a gradient")
    return store(out if out.shape == result.shape else resize_(out, result.shape), result)


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    setitem(input, (), src)
    return input


def fill_(input: Tensor, value: Operand) -> Tensor:
    if isinstance(value, ours.Tensor) and value.ndim:
        raise ShapeError(f"fill_: the value must have no axes, not shape {tuple(value.shape)}")
    return copy_(input, value)


def add_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return in_place_methods.add_(input, other, alpha=alpha)


def sub_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return in_place_methods.sub_(input, other, alpha=alpha)


def addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add_(input, _kept(tensor1, input) * _kept(tensor2, input), alpha=value)


def addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add_(input, _kept(tensor1, input) / _kept(tensor2, input), alpha=value)


def fill_diagonal_(input: Tensor, fill_value: Operand) -> Tensor:
    return in_place_methods.fill_diagonal_(input, fill_value)


def detach_(input: Tensor) -> Tensor:
    if input._window is not None:
        raise RuntimeError("a view cannot be detached in place; use detach()")
    if input.is_leaf:
        return input.requires_grad_(False)
    _announce_rebinding(input, input)
    input._node = None
    return input


def reshaping(op: Callable[Concatenate[Tensor, _P], Tensor]) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Return the method by which a tensor becomes the view that `op` gives of it, as in `x.unsqueeze_(0)`."""

    def method(input: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        return become(input, lambda before: op(before, *args, **kwargs))

    return method


def become(input: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    if input._node is LEAF and is_grad_enabled():
        raise RuntimeError("a leaf that requires a gradient cannot change in place; do it under `torch.no_grad()`")
    before = input.detach()
    before._node, before._window = None if input._node is LEAF else input._node, input._window
    with enable_grad():
        after = change(before)
    if input._window is None:
        after = _on_new_memory(before, after, change) if input.requires_grad and not input.is_leaf else after.detach()
    _announce_rebinding(input, after)
    move(input, array_of(after))
    input._grad, input._window = None, after._window
    input._node = LEAF if input._node is LEAF else after._node
    return input


def _on_new_memory(before: Tensor, view: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Earlier views know their base by its memory. So they refuse a gradient through its new shape, but see writes."""
    with enable_grad():
        moved = view.clone()
    old = before.detach()
    mirrors.Link(
        array_of(old), array_of(moved), lambda new: assign_(change(old), new), lambda new: assign_(new, change(old))
    )
    return moved


def _announce_rebinding(input: Tensor, value: Tensor) -> None:
    for interpreter in current_mode().interpreters:
        interpreter.will_rebind(input, value)
    last_rebinding[0] = tick()


def resize_(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    shape = as_shape(sizes)
    if input.requires_grad:
        raise RuntimeError("a tensor that requires a gradient cannot be resized")
    if not input.is_contiguous() or (input._window is not None and math.prod(shape) > input.numel()):
        raise unsupported("`resize_` of a view beyond its own elements")
    extra = math.prod(shape) - input.numel()
    flat = ops.flatten(input.detach())
    input.data = ops.reshape(ops.pad(flat, (0, extra)) if extra > 0 else flat[: math.prod(shape)], shape)
    return input


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    return resize_(input, the_template.shape)
