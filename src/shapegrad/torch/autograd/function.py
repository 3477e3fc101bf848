"""`torch.autograd.Function`, as one of our custom ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad import ops
from shapegrad.autograd.custom import custom_op
from shapegrad.core import tensor as ours
from shapegrad.core.clock import tick
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import is_written_since
from shapegrad.core.mode import is_grad_enabled
from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._tensor import Tensor, adopt


class FunctionCtx:
    """Takes any attribute, to carry it from `forward` to `backward`."""

    needs_input_grad: tuple[bool, ...] = ()
    _saved: Sequence[Any] = ()
    _dirty: Sequence[Tensor] = ()
    _constant: Sequence[Tensor] = ()
    _time = 0

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if any(each is not None and is_written_since(each, self._time) for each in self._saved):
            raise RuntimeError("a tensor that was saved for backward has since been changed in place")
        return tuple(self._saved)

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """An unused result always gets zeros, which a backward that allows for None handles too."""


class Function:
    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function that is differentiated must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        return _Call(cls, args, kwargs).run()


def _among(x: object, tensors: Sequence[object]) -> bool:
    return any(x is each for each in tensors)


class _Call:
    """One application. A custom op has one result, so several are joined into a vector, and cut apart again."""

    def __init__(self, function: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._places = [place for place, each in enumerate(args) if isinstance(each, ours.Tensor)]
        self._ctx = FunctionCtx()
        self._ctx.needs_input_grad = tuple([isinstance(each, ours.Tensor) and each.requires_grad for each in args])
        self._result: Any = None
        self._outputs: list[ours.Tensor] = []
        """Those of the results that have a gradient."""
        self._runs = 0

    def run(self) -> Any:
        def forward(*tensors: ours.Tensor) -> ours.Tensor:
            return self._forward(tensors)

        forward.__name__ = self._function.__name__
        joined = adopt(custom_op(forward, self._gradient)(*[self._args[place] for place in self._places]))
        if self._runs > 1 and joined.requires_grad:
            raise unsupported(f"`{forward.__name__}` under vmap, since its forward reads values outside tensor ops")
        tracked = dict(zip(map(id, self._outputs), self._parts(joined), strict=True))
        for each in self._ctx._dirty:
            if id(each) in tracked:
                tracked[id(each)] = each.copy_(tracked[id(each)])
        self._ctx._time = tick()
        results = self._result if isinstance(self._result, tuple) else (self._result,)
        given = [tracked.get(id(each), each.detach()) if isinstance(each, ours.Tensor) else each for each in results]
        return tuple(given) if isinstance(self._result, tuple) else given[0]

    def _forward(self, tensors: Sequence[ours.Tensor]) -> ours.Tensor:
        self._runs += 1
        args, ctx = list(self._args), self._ctx
        for place, each in zip(self._places, tensors, strict=True):
            args[place] = adopt(each) if each is not args[place] else each
        if (setup := getattr(self._function, "setup_context", None)) is None:
            self._result = self._function.forward(ctx, *args, **self._kwargs)
        else:
            self._result = self._function.forward(*args, **self._kwargs)
            setup(ctx, tuple(args), self._result)
        self._outputs = [
            each
            for each in (self._result if isinstance(self._result, tuple) else (self._result,))
            if isinstance(each, ours.Tensor) and kind_of(each.dtype) in "fc" and not _among(each, ctx._constant)
        ]
        if len(self._outputs) == 1:
            return self._outputs[0]
        return ops.concat(self._outputs, None) if self._outputs else ops.zeros(0)

    def _parts(self, joined: ours.Tensor) -> list[ours.Tensor]:
        if len(self._outputs) < 2:
            return [joined] * len(self._outputs)
        pieces = ops.split(joined, [each.numel() for each in self._outputs])
        return [
            ops.astype(piece, like.dtype).view(like.shape) for piece, like in zip(pieces, self._outputs, strict=True)
        ]

    def _gradient(self, call: GradContext) -> ours.Tensor:
        place = self._places[call.backward_output_index]
        gradient, like = call.once(self._backward)[place], call.forward_inputs[call.backward_output_index]
        if gradient is None:
            call._omitted.append(call.backward_output_index)
            return ops.zeros(like.shape, dtype=like.dtype)
        if not isinstance(gradient, ours.Tensor):
            raise TypeError(f"{self._function.__name__}.backward gave a {type(gradient).__name__} for input {place}")
        return ops.astype(
            gradient if gradient.shape == like.shape else gradient.sum_to_size(like.shape), like.dtype, copy=False
        )

    def _backward(self, call: GradContext) -> tuple[Any, ...]:
        ctx, saved = self._ctx, self._ctx._saved
        # A copy, since a backward may write to its argument.
        known = dict(zip(map(id, self._outputs), self._parts(adopt(ops.clone(call.backward_input))), strict=True))
        gradients = [
            known.get(id(each))
            if id(each) in known or not isinstance(each, ours.Tensor)
            else adopt(ops.zeros_like(each))
            for each in (self._result if isinstance(self._result, tuple) else (self._result,))
        ]
        if is_grad_enabled():  # A saved result needs its history, for a gradient of this gradient.
            tracked = dict(zip(map(id, self._outputs), self._parts(adopt(call.forward_output)), strict=True))
            ctx._saved = [
                tracked.get(id(each), each) if not _among(each, self._args) else each for each in ctx.saved_tensors
            ]
        try:
            found = self._function.backward(ctx, *gradients)
        finally:
            ctx._saved = saved
        found = tuple(found) if isinstance(found, (tuple, list)) else (found,)
        if len(found) < len(self._args) or any(each is not None for each in found[len(self._args) :]):
            raise RuntimeError(
                f"{self._function.__name__}.backward gave {len(found)} gradients for {len(self._args)} inputs"
            )
        return found


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(backward)
    def unrecorded(ctx: Any, *gradients: Any) -> Any:
        if is_grad_enabled():
            raise RuntimeError(f"{backward.__qualname__} is marked once_differentiable, so create_graph cannot pass it")
        return backward(ctx, *gradients)

    return unrecorded


InplaceFunction = Function

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]
publish(__name__)
