"""The dialect's Tensor. An op's results have this type if any of its inputs has."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, overload

import shapegrad._methods  # noqa: F401
from shapegrad.core import _dispatch
from shapegrad.core import tensor as ours
from shapegrad.core.memory import alias, array_of
from shapegrad.core.trees import map_leaves
from shapegrad.torch._calls import unsupported

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import SupportsIndex

    from shapegrad.torch._methods import TensorMethods

    Operand: TypeAlias = ours.Tensor | complex
    Dims: TypeAlias = int | Sequence[int] | None
else:
    Operand = Dims = Any

_T = TypeVar("_T")


class Size(tuple[int, ...]):
    """A shape."""

    __module__ = "shapegrad.torch"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = (), /) -> Self:
        return super().__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        return math.prod(self)

    def __add__(self, other: tuple[int, ...]) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: SupportsIndex, /) -> int: ...
        @overload
        def __getitem__(self, key: slice, /) -> Size: ...
        def __getitem__(self, key: Any, /) -> Any: ...


if TYPE_CHECKING:

    class _Base(TensorMethods, ours.Tensor): ...  # type: ignore[misc]

else:
    _Base = ours.Tensor


class Tensor(_Base):
    """One of our tensors, whose methods mean what PyTorch's do. `_methods.py` has them."""

    __module__ = "shapegrad.torch"
    _is_dialect = _spares_saved_output = True
    _construct: Callable[..., Tensor]
    """What `Tensor(...)` does, from `_creation.py`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if hasattr(cls, "__torch_function__"):
            raise unsupported(f"`__torch_function__`, which {cls.__name__} defines")
        return adopt(Tensor._construct(*args, **kwargs), cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        @property
        def shape(self) -> Size: ...
        @property
        def data(self) -> Tensor: ...
        @data.setter
        def data(self, value: ours.Tensor) -> None: ...
        @property
        def grad(self) -> Tensor | None: ...
        @grad.setter
        def grad(self, grad: ours.Tensor | None) -> None: ...
        def detach(self) -> Tensor: ...

    else:
        grad = ours.Tensor.grad.deleter(lambda self: setattr(self, "grad", None))

    def __str__(self) -> str:
        return repr(self)

    def __format__(self, spec: str) -> str:
        return format(self._read_scalar("format()"), spec) if spec or not self.ndim else repr(self)

    def __index__(self) -> int:
        is_one_integer = array_of(self).size == 1 and array_of(self).dtype.kind in "biu"
        return int(self._read_scalar("__index__()")) if is_one_integer else super().__index__()


def adopt(x: ours.Tensor, kind: type[Any] = Tensor) -> Tensor:
    """Return a tensor that nobody else holds yet as one of the dialect, with its memory and its history."""
    if isinstance(x, kind):
        return x
    twin = alias(x, kind)
    twin._node, twin._window = x._node, x._window
    return twin


def adopt_all(tree: _T) -> _T:
    """Return tuples, lists, dicts and dataclasses with each tensor in them adopted."""
    return map_leaves(lambda leaf: adopt(leaf) if isinstance(leaf, ours.Tensor) else leaf, tree)


_dispatch.bind_dialect(Tensor, Size)
