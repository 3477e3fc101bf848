"""`torch.autograd.functional`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from shapegrad import ops
from shapegrad.autograd import transforms
from shapegrad.core.mode import enable_grad, no_grad
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import adopt_all


def _recording(create_graph: bool) -> AbstractContextManager[None]:
    return enable_grad() if create_graph else no_grad()


def _of_one(func: Callable[..., Any], inputs: Any) -> Callable[[Any], Any]:
    """Return `func` as a function of `inputs`, which is a tensor or a tuple of its arguments."""
    return (lambda each: func(*each)) if isinstance(inputs, tuple) else func


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    with _recording(create_graph):
        return adopt_all(transforms.jacobian(_of_one(func, inputs))(inputs))


def hessian(func: Callable[..., Any], inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    with _recording(create_graph):
        return adopt_all(transforms.jacobian(transforms.grad(_of_one(func, inputs)))(inputs))


def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    with _recording(create_graph):
        result, pull_back = transforms.vjp(_of_one(func, inputs), inputs)
        return adopt_all((result, pull_back(_or_one(v, result))[0]))


def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    with _recording(create_graph):
        return adopt_all(transforms.jvp(_of_one(func, inputs), (inputs,), (_or_one(v, inputs),)))


def _or_one(v: Any, like: Any) -> Any:
    if v is None and (isinstance(like, tuple) or like.numel() != 1):
        raise RuntimeError("`v` may be left out only for a tensor of one element")
    return ops.ones_like(like) if v is None else v


__all__ = ["hessian", "jacobian", "jvp", "vjp"]
publish(__name__)
