"""Ways to see or change the gradient of a tensor while backward passes it."""

import dataclasses
import weakref
from collections.abc import Callable

from shapegrad.autograd.accumulation import accumulate
from shapegrad.autograd.custom import TRANSPOSING
from shapegrad.autograd.engine import Gradients, gradient_filters
from shapegrad.core.graph import Node
from shapegrad.core.memory import array_of
from shapegrad.core.mode import enable_grad, no_grad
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
        result = None if self._function is None or TRANSPOSING.get() else self._function(gradient.clone())
        if result is None:
            return gradient
        if not isinstance(result, Tensor):
            raise TypeError(f"a gradient hook must return a tensor or None, not {type(result).__name__}")
        if result.shape != gradient.shape:
            raise ShapeError(f"a gradient hook turned shape {gradient.shape} into {result.shape}")
        if result.dtype != gradient.dtype:
            raise DTypeError(f"a gradient hook turned {gradient.dtype} into {result.dtype}")
        return result.clone()


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None], /) -> Hook:
    """Have backward call `hook` with a copy of the gradient of `x`, and return a removable handle.

    A tensor that `hook` returns takes the place of that gradient.
    """
    node, handle = _edge(x), Hook(hook)
    if isinstance(node, Node):
        _attach(node, handle)
    else:
        _LeafHooks.add(x, handle)
    return handle


class _LeafHooks:
    """The hooks of all leaves, as a filter. Each change makes a new one, by which a compiled function notices it."""

    def __init__(self, hooks: dict[int, tuple[weakref.ref[Tensor], tuple[Hook, ...]]]) -> None:
        self._hooks = hooks

    @staticmethod
    def add(leaf: Tensor, hook: Hook) -> None:
        others = [each for each in gradient_filters if not isinstance(each, _LeafHooks)]
        earlier = [entry for each in gradient_filters if isinstance(each, _LeafHooks) for entry in each._hooks.items()]
        hooks = {key: entry for key, entry in earlier if entry[0]() is not None}
        kept = [each for each in hooks.get(id(leaf), (None, ()))[1] if each._function is not None]
        hooks[id(leaf)] = weakref.ref(leaf), (*kept, hook)
        gradient_filters[:] = [_LeafHooks(hooks), *others]  # It comes first: ranks average what hooks give.

    def __call__(self, gradients: Gradients, leaves: object, *, accumulating: bool, create_graph: bool) -> Gradients:
        for leaf, gradient in gradients:
            held, hooks = self._hooks.get(id(leaf), (None, ()))
            for hook in hooks if held is not None and held() is leaf else ():
                with enable_grad() if create_graph else no_grad():
                    gradient = hook(gradient)
            yield leaf, gradient


class _Keeper:
    def __init__(self, x: Tensor) -> None:
        self._tensor = weakref.ref(x)  # The tensor holds its node, and the node this hook.

    def __call__(self, gradient: Tensor) -> Tensor:
        if (x := self._tensor()) is not None and not TRANSPOSING.get():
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
    if is_sample(array_of(x)):
        raise RuntimeError("vmap: a batched tensor takes no hook; ask sg.gradients(y, inputs=[x]) for its gradient")
    return edge


def _attach(node: Node, hook: Callable[[Tensor], Tensor]) -> None:
    node.operation = dataclasses.replace(node.operation, hooks=(*node.operation.hooks, hook))
