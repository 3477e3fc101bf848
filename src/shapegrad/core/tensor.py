"""The Tensor type: an array, and its place in the recorded graph."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Self

from shapegrad.backends.reference import Array
from shapegrad.core import _dispatch
from shapegrad.core.clock import last_rebinding, tick
from shapegrad.core.dtypes import DType, kind_of
from shapegrad.core.graph import LEAF, Node
from shapegrad.core.mode import current_mode
from shapegrad.core.protocols import ArrayProtocols
from shapegrad.core.views import Window, edge_of
from shapegrad.shapes.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from shapegrad._methods import TensorMethods
else:
    TensorMethods = object


class Tensor(ArrayProtocols, TensorMethods):
    """An n-dimensional array that can record how it was computed. Make one with `sg.tensor`.

    Tensors hash by identity, though `==` is elementwise.
    """

    __module__ = "shapegrad"
    __slots__ = ("__weakref__", "_array", "_grad", "_node", "_window")

    _array: Array
    """Its layout, and which memory it is on. The values there may be stale: `_data` has the newest."""
    _node: Node | None
    _grad: Tensor | None
    _window: Window | None

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Tensor is the type; make one with sg.tensor(data), sg.from_numpy(array) or sg.zeros(shape)")

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        @property
        def _data(self) -> Array: ...

        @property
        def shape(self) -> tuple[int, ...]:
            """The size of each axis."""

        @property
        def dtype(self) -> DType:
            """The type of the elements, a NumPy dtype."""

        @property
        def ndim(self) -> int:
            """The number of axes."""

        @property
        def size(self) -> int:
            """The number of elements."""
    else:
        # Read on every op and every guard: all but the last run without a Python frame.
        _data = property(_dispatch.values_of)
        shape = property(_dispatch.shape_of, doc="The size of each axis.")
        dtype = property(operator.attrgetter("_array.dtype"), doc="The type of the elements, a NumPy dtype.")
        ndim = property(operator.attrgetter("_array.ndim"), doc="The number of axes.")
        size = property(lambda self: math.prod(self.shape), doc="The number of elements.")

    @property
    def requires_grad(self) -> bool:
        """Whether backward reaches this tensor."""
        return edge_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop collecting a gradient in this leaf, and return it."""
        if bool(requires_grad) == self.requires_grad:
            return self
        if not self.is_leaf:
            raise RuntimeError("only a leaf can stop requiring a gradient; use detach() on a computed tensor")
        if kind_of(self.dtype) not in "fc":
            raise DTypeError(f"only a float or complex tensor can require a gradient, not {self.dtype}")
        for interpreter in current_mode().interpreters:
            interpreter.will_set_requires_grad(self)
        self._node, self._window = LEAF if requires_grad else None, None
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. Only leaves get a `grad`."""
        return not isinstance(edge_of(self), Node)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, of this tensor's shape and dtype, or `None`."""
        for interpreter in current_mode().interpreters:
            interpreter.will_get_grad(self)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"grad must be a Tensor or None, not {type(grad).__name__}")
            if grad.shape != self.shape:
                raise ShapeError(f"grad: shapes differ: the tensor is {self.shape}, the gradient {grad.shape}")
            if grad.dtype != self.dtype:
                raise DTypeError(f"grad: dtypes differ: the tensor is {self.dtype}, the gradient {grad.dtype}")
            if self._is_dialect and not grad._is_dialect:
                given, grad = grad, _dispatch.wrap_like(grad._array, self)
                grad._node, grad._window = given._node, given._window
        for interpreter in current_mode().interpreters:
            interpreter.will_set_grad(self, grad)
        self._grad = grad

    def detach(self) -> Tensor:
        """Return a tensor that shares this one's memory, and has no history."""
        return _dispatch.wrap_like(self._array, self)

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Assigning puts this tensor on the other's memory, and leaves its own as it was."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data must be a Tensor, not {type(value).__name__}")
        alike = value.shape == self.shape and value.dtype == self.dtype
        if not self.is_leaf and not alike:
            raise RuntimeError("only a leaf's data can take another shape or dtype")
        if self._node is LEAF and kind_of(value.dtype) not in "fc":
            raise DTypeError(f"a tensor that requires a gradient cannot take {value.dtype} data")
        if alike and self._array.flags.writeable and not value._array.flags.writeable:
            value = value.detach().clone()  # Such as a broadcast one, on which a parameter could not be trained.
        for interpreter in current_mode().interpreters:
            interpreter.will_rebind(self, value)
        if value._array is not self._array:
            self._array, self._grad, self._window = value._array, self._grad if alike else None, None
            last_rebinding[0] = tick()

    is_sparse = False
    """Whether it holds only some of its rows, as the gradient of `nn.Embedding(sparse=True)` does."""

    _is_dialect = False
    """Whether it is of the PyTorch dialect's type. Its gradient is then too, and without axes it promotes as there."""

    _spares_saved_output = False
    """Whether a write leaves a copy to the op that made it. PyTorch's `relu6` and `elu` save their input instead."""

    def _will_convert(self, dtype: DType) -> None:
        """An op is about to compute with a copy of this tensor in `dtype`. A parameter may object."""

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle the values, `requires_grad`, `grad` and a subclass's attributes, but no history."""
        state = getattr(self, "__dict__", None) or None
        return _rebuild, (type(self), self._read("copy or pickle"), self.requires_grad, self._grad), state


_new = object.__new__


def wrap(array: Array, kind: type[Tensor] = Tensor) -> Tensor:
    """Return an untracked tensor on `array`, which must have one of our dtypes."""
    tensor = _new(kind)
    tensor._array = array
    tensor._node = tensor._grad = tensor._window = None
    return tensor


def created(tensor: Tensor) -> Tensor:
    """Announce a tensor that was made from Python data, and return it."""
    for interpreter in current_mode().interpreters:
        interpreter.created(tensor)
    return tensor


def _rebuild(kind: type[Tensor], array: Array, requires_grad: bool, grad: Tensor | None) -> Tensor:
    array = array.view(array.dtype.name)  # Pickle makes a dtype that equals ours, but is another object.
    tensor = created(wrap(array if array.flags.writeable else array.copy(), kind)).requires_grad_(requires_grad)
    tensor._grad = grad
    return tensor
