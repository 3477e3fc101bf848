"""Functions that turn a function into its derivative."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from shapegrad.autograd.engine import pull_back, watch
from shapegrad.core.creation import tensor
from shapegrad.core.graph import Node
from shapegrad.core.mode import enable_grad
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.errors import DTypeError, ShapeError

P = ParamSpec("P")
T = TypeVar("T")


@overload
def grad(f: Callable[P, Tensor], argnums: int = 0) -> Callable[P, Tensor]: ...
@overload
def grad(f: Callable[P, Tensor], argnums: tuple[int, ...]) -> Callable[P, tuple[Tensor, ...]]: ...
def grad(f: Callable[P, Tensor], argnums: int | tuple[int, ...] = 0) -> Callable[P, Any]:
    """Return a function that takes the arguments of `f` and gives the gradient of its scalar result.

    The gradient is that for the positional argument `argnums`, with its shape and dtype; a tuple of positions gives a
    tuple of gradients. An argument that is a list, tuple or dict of tensors gives the same structure. Nothing is
    updated, and calls nest to any order.
    """

    def gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _evaluate(f, argnums, args, kwargs)[1]

    return _named_after(f, gradient)


@overload
def value_and_grad(f: Callable[P, Tensor], argnums: int = 0) -> Callable[P, tuple[Tensor, Tensor]]: ...
@overload
def value_and_grad(
    f: Callable[P, Tensor], argnums: tuple[int, ...]
) -> Callable[P, tuple[Tensor, tuple[Tensor, ...]]]: ...
def value_and_grad(f: Callable[P, Tensor], argnums: int | tuple[int, ...] = 0) -> Callable[P, tuple[Tensor, Any]]:
    """Return a function that gives `(f(...), sg.grad(f, argnums)(...))` from one call of `f`."""

    def both(*args: P.args, **kwargs: P.kwargs) -> tuple[Tensor, Any]:
        return _evaluate(f, argnums, args, kwargs)

    return _named_after(f, both)


def _named_after(f: Callable[..., Tensor], derived: Callable[P, T]) -> Callable[P, T]:
    # The annotations stay behind: they describe the result of `f`.
    functools.update_wrapper(derived, f, assigned=("__module__", "__name__", "__qualname__"), updated=())
    del derived.__wrapped__  # type: ignore[attr-defined]
    return derived


def _evaluate(
    f: Callable[..., Tensor], argnums: int | tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Tensor, Any]:
    positions = [_position(each, len(args)) for each in ((argnums,) if isinstance(argnums, int) else argnums)]
    targets: list[Node] = []

    def watched(value: Any) -> Tensor:
        x = value if isinstance(value, Tensor) else tensor(value)
        if x.dtype.kind not in "fc":
            raise DTypeError(f"grad: only a float or complex argument has a gradient, not {x.dtype}")
        x, target = watch(x)
        targets.append(target)
        return x

    trees = {position: _map_leaves(watched, args[position]) for position in dict.fromkeys(positions)}
    with enable_grad():
        y = f(*(trees.get(position, value) for position, value in enumerate(args)), **kwargs)
    if not isinstance(y, Tensor):
        raise TypeError(f"grad: the function must return a tensor, not {type(y).__name__}")
    if y.numel() != 1:
        raise ShapeError(f"grad: the function must return a scalar, not shape {y.shape}")
    if y.dtype.kind != "f":
        raise DTypeError(f"grad: the function must return a real float, not {y.dtype}")

    gradients, nested = pull_back(y, None, targets)
    flat = iter(gradients)
    found = {position: _map_leaves(lambda _: next(flat), tree) for position, tree in trees.items()}
    result = found[positions[0]] if isinstance(argnums, int) else tuple(found[position] for position in positions)
    return (y if nested else y.detach()), result


def _position(argnum: int, count: int) -> int:
    if not -count <= argnum < count:
        raise TypeError(f"grad: argnums names argument {argnum}, but the call has {count} by position")
    return argnum % count


def _map_leaves(function: Callable[[Any], Tensor], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _map_leaves(function, value) for name, value in tree.items()}
    if isinstance(tree, list | tuple):
        mapped = [_map_leaves(function, value) for value in tree]
        return type(tree)(*mapped) if hasattr(tree, "_fields") else type(tree)(mapped)
    return function(tree)
