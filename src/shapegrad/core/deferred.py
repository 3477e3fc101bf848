"""Tensors that hold no values, but compute them by ops wherever they are used."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from shapegrad.core.tensor import Tensor

if TYPE_CHECKING:
    from shapegrad.core.primitive import Primitive


class _NoArray(np.ndarray[Any, Any]):
    """What dispatch.c finds in the place of the array. No plan is made for its dtype, and its type is not sliced."""


_sizes = itertools.count()
_store = vars(Tensor)["_array"].__set__


class Deferred(Tensor):
    """An op gets the result of `_compute` instead, unless the class knows a shortcut for that op."""

    __slots__ = ("_parts",)

    _parts: tuple[Any, ...]
    """All that it is made from."""

    _no_array: ClassVar[_NoArray]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Dispatch keeps its answers by layout, so each class has another.
        cls._no_array = np.empty(next(_sizes), "V1").view(_NoArray)

    @classmethod
    def _of(cls, *parts: object) -> Self:
        self = object.__new__(cls)
        _store(self, cls._no_array)
        self._node = self._grad = self._window = None
        self._parts = parts
        return self

    def _compute(self) -> Tensor:
        """Return the values, as a read-only tensor."""
        raise NotImplementedError

    @staticmethod
    def _shortcut(primitive: Primitive, position: int, *, is_written: bool) -> Callable[..., Tensor] | None:
        """Return what to call in place of an op that has one of these at `position`. Dispatch keeps the answer."""
        raise NotImplementedError

    @property
    def _array(self) -> Any:  # type: ignore[override]
        return self._compute()._data

    _data = _array

    def __reduce__(self) -> tuple[Any, ...]:
        return self._compute().detach().__reduce__()


def computed(value: Any) -> Any:
    return value._compute() if isinstance(value, Deferred) else value
