"""Hooks that see the gradients of one call of a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.autograd.hooks import register_hook
from shapegrad.core.tensor import Tensor
from shapegrad.nn.hooks import Hook
from shapegrad.ops.conversion import astype
from shapegrad.ops.manipulation import concat, split
from shapegrad.torch._tensor import adopt

_Gradients = tuple[Tensor | None, ...]


class BackwardTap:
    """`enter` and `leave` are forward hooks, which route a call's arguments and results through gradient hooks."""

    def __init__(self, module: object, hooks: Sequence[Hook]) -> None:
        self._module = module
        self._before = [hook.function for hook in hooks if hook.event == "backward_pre"]
        self._after = [hook.function for hook in hooks if hook.event == "backward"]
        self._untracked_inputs: _Gradients | None = None
        self._of_outputs: _Gradients = ()

    def enter(self, module: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not any(map(_is_tracked, args)):
            self._untracked_inputs = (None,) * len(args)
        return _tapped(args, self._see_inputs)

    def leave(self, module: object, args: object, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _tapped((output,), self._see_outputs)[0]
        return getattr(output, "_make", tuple)(_tapped(output, self._see_outputs))

    def _see_outputs(self, gradients: _Gradients) -> _Gradients:
        for hook in self._before:
            gradients = _replaced(gradients, hook(self._module, gradients))
        self._of_outputs = gradients
        if self._untracked_inputs is not None:  # Backward will not come by the inputs.
            self._see_inputs(self._untracked_inputs)
        return gradients

    def _see_inputs(self, gradients: _Gradients) -> _Gradients:
        for hook in self._after:
            gradients = _replaced(gradients, hook(self._module, gradients, self._of_outputs))
        return gradients


def _is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _replaced(gradients: _Gradients, returned: Sequence[Tensor | None] | None) -> _Gradients:
    if returned is None:
        return gradients
    if isinstance(returned, Tensor) or len(returned) != len(gradients):
        raise RuntimeError(f"a backward hook must return None, or a tuple of {len(gradients)} gradients")
    return tuple(returned)


def _tapped(values: tuple[Any, ...], see: Callable[[_Gradients], _Gradients]) -> tuple[Any, ...]:
    """Return copies of `values` whose gradients `see` gets all at once, since they pass through one joined tensor."""
    layouts = {at: (value.shape, value.dtype) for at, value in enumerate(values) if _is_tracked(value)}
    if not layouts:
        return values
    sizes, count = [values[at].numel() for at in layouts], len(values)

    def apart(joined: Tensor) -> dict[int, Tensor]:
        parts = zip(layouts.items(), split(joined, sizes), strict=True)
        return {at: adopt(astype(part.reshape(shape), dtype)) for (at, (shape, dtype)), part in parts}

    def hook(joined: Tensor) -> Tensor:
        gradients = apart(joined)
        seen = see(tuple([gradients.get(at) for at in range(count)]))
        kept = [gradients[at] * 0 if (each := seen[at]) is None else each for at in layouts]
        return concat([gradient.reshape(-1) for gradient in kept])

    joined = concat([values[at].reshape(-1) for at in layouts])
    register_hook(joined, hook)
    copies = apart(joined)
    return tuple([copies.get(at, value) for at, value in enumerate(values)])
