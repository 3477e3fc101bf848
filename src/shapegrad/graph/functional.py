"""Views and writes for a target whose values never change, as those of ONNX and XLA do not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from shapegrad.graph.ir import Op, Value

T = TypeVar("T")


class Functional(ABC, Generic[T]):
    """A write gives a new value to the tensor that owns the memory, and its views are made anew from that."""

    def __init__(self) -> None:
        self._known: dict[Value, dict[Value, T]] = {}
        """By root: its current value, and those of the views that were read since."""

    @abstractmethod
    def viewed(self, op: Op) -> T:
        """Return the result of a view op, from what its input holds now."""

    @abstractmethod
    def fetched(self, value: Value, /) -> T:
        """Return a root that nothing has defined, such as a constant."""

    def read(self, value: Value) -> T:
        root = value.root
        if root not in self._known:
            self.define(root, self.fetched(root))
        known = self._known[root]
        for step in () if value in known else value.views():
            if step.outputs[0] not in known:
                known[step.outputs[0]] = self.viewed(step)
        return known[value]

    def define(self, root: Value, new: T) -> None:
        self._known[root] = {root: new}

    def forget(self, roots: Iterable[Value]) -> None:
        """Have these be fetched again."""
        for root in roots:
            self._known.pop(root, None)
