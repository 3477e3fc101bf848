"""Stand-ins for values that backward does not have."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from shapegrad.core.dtypes import DType
from shapegrad.core.graph import Edge, Node, Operation
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.numbers import example


class Hollow(Tensor):
    """Has a shape and a dtype, but raises when its values are used. So a lost value is an error only if it matters."""

    __slots__ = ("_reason", "dtype", "ndim", "shape")

    shape: tuple[int, ...]
    dtype: DType
    ndim: int

    def __init__(self, shape: Sequence[Any], dtype: DType, reason: str) -> None:
        self._node = self._grad = self._window = None
        self.shape, self.dtype, self.ndim = tuple(shape), dtype, len(shape)
        self._reason = reason

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _array(self) -> Any:  # type: ignore[override]
        raise RuntimeError(self._reason)

    def __repr__(self) -> str:
        return f"tensor(<not available>, shape={self.shape}, dtype={self.dtype})"


def unsaved(name: str, shape: Sequence[Any], dtype: DType) -> Hollow:
    return Hollow(shape, dtype, f"{name}: the gradient reads a value that the op does not save")


def identity(shape: Sequence[Any], dtype: DType, *parents: Edge) -> Node:
    """Return a new node that hands its gradient on as it is."""
    hollow = unsaved("input", shape, dtype)
    return Node(Operation("input", operator.attrgetter("backward_input"), {}, (hollow,), hollow), parents)


def changed(name: str, what: str, like: Tensor) -> Hollow:
    reason = (
        f"{name}: backward needs its {what}, of shape {example(like.shape)}, but that was changed in place after the "
        "op ran; change a copy instead, or call backward first"
    )
    return Hollow(like.shape, like.dtype, reason)
