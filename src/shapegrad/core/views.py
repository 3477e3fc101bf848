"""What a view remembers, so that gradients stay right when its memory is written through any other tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shapegrad.core.graph import LEAF, Edge, Node
from shapegrad.core.mode import enable_grad

if TYPE_CHECKING:
    from shapegrad.core.primitive import Primitive
    from shapegrad.core.tensor import Tensor


class Window(NamedTuple):
    """How a view was made from `root`, the tensor that is no view."""

    root: Tensor
    root_node: Node | None
    """The root's node when the view's own node was made."""
    recorded: bool
    """False if any step was taken under `no_grad`."""
    primitive: Primitive
    arguments: Mapping[str, Any]
    previous: Window | None

    def apply(self, tensor: Tensor) -> Tensor:
        """Return the same view of another tensor of the root's shape."""
        steps = [self]
        while steps[-1].previous is not None:
            steps.append(steps[-1].previous)
        for step in reversed(steps):
            tensor = step.primitive(tensor, **step.arguments)
        return tensor


def window_onto(source: Tensor, primitive: Primitive, arguments: Mapping[str, Any], recording: bool) -> Window:
    previous = source._window
    if previous is None:
        return Window(source, source._node, recording, primitive, arguments, None)
    root = previous.root
    return Window(root, root._node, recording and previous.recorded, primitive, arguments, previous)


def edge_of(tensor: Tensor) -> Edge:
    """Return where the gradient of `tensor` goes. A view whose root was written since gets a new history first."""
    window = tensor._window
    if window is not None and window.recorded and window.root._node is not window.root_node:
        with enable_grad():
            tensor._node = window.apply(window.root)._node
        tensor._window = window._replace(root_node=window.root._node)
    node = tensor._node
    return tensor if node is LEAF else node
