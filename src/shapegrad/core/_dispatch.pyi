from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from shapegrad.backends.reference import Array
from shapegrad.core.graph import Edge, Node
from shapegrad.core.mode import Mode
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import Window
from shapegrad.shapes.rules.indexing import Slice

class Dispatcher:
    view: bool
    slices: bool
    _plans: dict[object, Any]
    def __call__(self, *inputs: object, **arguments: Any) -> Tensor: ...
    def all(self, *inputs: object, **arguments: Any) -> tuple[Tensor, ...]: ...
    def _run(self, *inputs: object, **arguments: Any) -> tuple[Tensor, ...]: ...

def bind(
    tensor: type[Tensor],
    node: type[Node],
    leaf: Node,
    edge_of: Callable[[Tensor], Edge],
    mode: ContextVar[Mode],
    window: type[Window],
    slice: type[Slice],
    /,
) -> None: ...
def bind_dialect(tensor: type[Tensor], shape: type[tuple[int, ...]], /) -> None: ...
def wrap_like(array: Array, like: object, /) -> Tensor: ...
def shape_of(tensor: Tensor, /) -> tuple[int, ...]: ...
def tracking(tensor: Tensor, unused: None = None, /) -> int: ...
def wrap(array: Array, /) -> Tensor: ...
