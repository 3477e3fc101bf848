from shapegrad.backends.reference import Array
from shapegrad.capture.bindings import Binding
from shapegrad.core.graph import Node
from shapegrad.core.tensor import Tensor

def bind(tensor: type[Tensor], absent: object, whole: object, /) -> None:
    """Name the Python objects that the other functions use."""

def plain_layouts(values: tuple[object, ...], /) -> bytes | None:
    """Return a key for the layouts of `values`, if all are distinct tensors that are not tracked."""

def all_hold(bindings: tuple[Binding, ...], /) -> bool:
    """Tell whether each binding still has the very objects that it had."""

def arrays_of(tensors: list[Tensor], /) -> list[Array]:
    """Return each tensor's array."""

def append_wrapped(tensors: list[Tensor], arrays: list[Array], recipes: tuple[tuple[int, Node | None], ...], /) -> None:
    """For each `(position, node)`, append a new tensor on `arrays[position]`."""

def set_grads(tensors: list[Tensor], pairs: tuple[tuple[Tensor | int, int | None], ...], /) -> None:
    """For each `(tensor, grad)`, set the one's `.grad` to the other. A number is a position in `tensors`."""
