"""Ways to see or change the gradient of a computed tensor while backward passes it."""

import dataclasses
import weakref
from collections.abc import Callable

from shapegrad.autograd.accumulation import accumulate
from shapegrad.core.graph import Node
from shapegrad.core.samples import is_sample
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import copy
from shapegrad.shapes.errors import DTypeError, ShapeError


class Hook:
    """A function that backward calls with one tensor's gradient, until `remove` is called."""

    def __init__(self, function: Callable[[Tensor], Tensor | None]) -> None:
        self._function: Callable[[Tensor], Tensor | None] | None = function

    def remove(self) -> None:
        self._function = None

    def __call__(self, gradient: Tensor) -> Tensor:
        # Copies both ways: other gradients may share this memory, and the function may keep or change what it sees.
        result = None if self._function is None else self._function(copy(gradient))
        if result is None:
            return gradient
        if not isinstance(result, Tensor):
            raise TypeError(f"a gradient hook must return a tensor or None, not {type(result).__name__}")
        if result.shape != gradient.shape:
            raise ShapeError(f"a gradient hook turned shape {gradient.shape} into {result.shape}")
        if result.dtype != gradient.dtype:
            raise DTypeError(f"a gradient hook turned {gradient.dtype} into {result.dtype}")
        return copy(result)


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None], /) -> Hook:
    """Have backward call `hook` with a copy of the gradient of the computed tensor `x`, and return a removable handle.

    A tensor that `hook` returns takes the place of that gradient.
    """
    node = _edge(x)
    if not isinstance(node, Node):
        raise RuntimeError("a leaf takes no hook; change its `grad` after backward, or use sg.iter_gradients")
    handle = Hook(hook)
    _attach(node, handle)
    return handle


class _Keeper:
    def __init__(self, x: Tensor) -> None:
        self._tensor = weakref.ref(x)  # The tensor holds its node, and the node this hook.

    def __call__(self, gradient: Tensor) -> Tensor:
        if (x := self._tensor()) is not None:
            accumulate([(x, copy(gradient))])
        return gradient


def retain_grad(x: Tensor, /) -> None:
    """Have every backward that passes the computed tensor `x` add its gradient to `x.grad`."""
    node = _edge(x)
    if isinstance(node, Node) and not any(isinstance(hook, _Keeper) for hook in node.operation.hooks):
        _attach(node, _Keeper(x))


def _edge(x: Tensor) -> Node | Tensor:
    edge = edge_of(x)
    if edge is None:
        raise RuntimeError("the tensor does not require a gradient, so backward never reaches it")
    if is_sample(x._data):
        raise RuntimeError("vmap: a batched tensor takes no hook; ask sg.gradients(y, inputs=[x]) for its gradient")
    return edge


def _attach(node: Node, hook: Callable[[Tensor], Tensor]) -> None:
    node.operation = dataclasses.replace(node.operation, hooks=(*node.operation.hooks, hook))
