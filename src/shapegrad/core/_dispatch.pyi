from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from shapegrad.core.graph import Edge, Node
from shapegrad.core.mode import Mode
from shapegrad.core.tensor import Tensor

class Dispatcher:
    _plans: dict[object, Any]
    def __call__(self, *inputs: object, **arguments: Any) -> Tensor: ...
    def all(self, *inputs: object, **arguments: Any) -> tuple[Tensor, ...]: ...

def bind(
    tensor: type[Tensor], node: type[Node], leaf: Node, edge_of: Callable[[Tensor], Edge], mode: ContextVar[Mode], /
) -> None: ...
