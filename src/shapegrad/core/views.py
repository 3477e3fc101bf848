"""What a view remembers, so that gradients stay right when its memory is written through any other tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shapegrad.core.graph import LEAF, Edge, Node
from shapegrad.core.mode import enable_grad
from shapegrad.core.storage import owner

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
    memory: int
    """The `id` of the root's memory, which the view keeps alive. The root may be given other data."""
    primitive: Primitive
    operands: tuple[Tensor, ...]
    """The primitive's other inputs, such as indices."""
    arguments: Mapping[str, Any]
    previous: Window | None

    def apply(self, tensor: Tensor) -> Tensor:
        """Return the same view of another tensor of the root's shape. In another layout it may be a copy."""
        for step in self._steps():
            tensor = step._repeat(tensor)
        return tensor

    def write(self, tensor: Tensor, change: Callable[[Tensor], None]) -> None:
        """Have `change` write to the same view of another tensor of the root's shape, whatever its layout."""
        steps, views = self._steps(), [tensor]
        for step in steps:
            views.append(step._repeat(views[-1]))
        change(views[-1])
        for step, source, view in reversed(list(zip(steps, views, views[1:], strict=False))):
            if view._window is None and step.primitive.mirrored:
                step.primitive.mirrored.store(source, view, *step.operands, **step.arguments)

    def _steps(self) -> list[Window]:
        steps = [self]
        while steps[-1].previous is not None:
            steps.append(steps[-1].previous)
        return steps[::-1]

    def take(self, source: Tensor) -> Tensor:
        """Return the view of `source` that the last step alone makes, which is a mirror if it must be."""
        view = self._repeat(source)
        if view._window is None and self.primitive.mirrored:
            self.primitive.mirror((source, *self.operands), self.arguments, view)
        return view

    def _repeat(self, source: Tensor) -> Tensor:
        return self.primitive(source, *self.operands, **self.arguments)

    def is_attached(self) -> bool:
        return id(owner(self.root._array)) == self.memory

    def require_attached(self) -> None:
        if not self.is_attached():
            raise RuntimeError(
                "a write cannot be differentiated for a view whose base has since been given other `data`; "
                "take the view again, or keep a copy instead"
            )


def window_onto(
    inputs: tuple[Tensor, ...], primitive: Primitive, arguments: Mapping[str, Any], recording: bool
) -> Window:
    source = inputs[0]
    previous = source._window
    if previous is None:
        return Window(source, source._node, recording, id(owner(source._array)), primitive, inputs[1:], arguments, None)
    root, _, recorded, memory = previous[:4]
    return Window(root, root._node, recording and recorded, memory, primitive, inputs[1:], arguments, previous)


def edge_of(tensor: Tensor) -> Edge:
    """Return where the gradient of `tensor` goes. A view whose root was written since gets a new history first."""
    window = tensor._window
    if window is not None and window.recorded and window.root._node is not window.root_node:
        if window.root._node not in (None, LEAF):
            window.require_attached()
        with enable_grad():
            tensor._node = window.apply(window.root)._node
        tensor._window = window._replace(root_node=window.root._node)
    node = tensor._node
    return tensor if node is LEAF else node
