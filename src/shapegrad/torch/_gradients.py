"""Switching gradients on and off, and the methods that compute them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, overload

from shapegrad.autograd import engine, hooks
from shapegrad.core import mode
from shapegrad.core import tensor as ours
from shapegrad.torch._tensor import Tensor, adopt

_F = TypeVar("_F", bound=Callable[..., Any])


def listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, ours.Tensor) else list(tensors)


def backward(
    tensors: Tensor | Sequence[Tensor],
    gradient: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    if inputs is None and isinstance(tensors, ours.Tensor) and not isinstance(gradient, (tuple, list)):
        return engine.backward(tensors, gradient, retain_graph=retain_graph, create_graph=create_graph)  # type: ignore[arg-type]
    outputs, seeds = listed(tensors), None if gradient is None else listed(gradient)
    if inputs is None:
        return engine.backward_from_all(outputs, seeds, retain_graph, create_graph)
    found = engine.gradients(
        outputs, seeds, inputs=inputs, allow_unused=True, retain_graph=retain_graph, create_graph=create_graph
    )
    return engine.add_to_grads(found.items(), create_graph)


def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> hooks.Hook:
    return hooks.register_hook(input, lambda gradient: hook(adopt(gradient)))


@overload
def no_grad() -> mode.Scope: ...
@overload
def no_grad(function: _F, /) -> _F: ...
def no_grad(function: Any = None, /) -> Any:
    return mode.no_grad() if function is None else mode.no_grad()(function)


@overload
def enable_grad() -> mode.Scope: ...
@overload
def enable_grad(function: _F, /) -> _F: ...
def enable_grad(function: Any = None, /) -> Any:
    return mode.enable_grad() if function is None else mode.enable_grad()(function)


@overload
def inference_mode(mode: bool = True) -> mode.Scope: ...
@overload
def inference_mode(mode: _F) -> _F: ...
def inference_mode(mode: Any = True) -> Any:
    return no_grad(mode) if callable(mode) else no_grad() if mode else enable_grad()


class set_grad_enabled:
    """Switches at once. As a context manager it switches back, and as a decorator it switches during each call only."""

    def __init__(self, mode: bool) -> None:
        self._scope, self._switch = enable_grad() if mode else no_grad(), _switch(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self._switch.__exit__(None, None, None)

    def __call__(self, function: _F) -> _F:
        self.__exit__()
        return self._scope(function)


_switch = mode.set_grad_enabled
is_grad_enabled = mode.is_grad_enabled

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]
