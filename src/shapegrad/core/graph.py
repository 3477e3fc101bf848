"""The graph that ops record for backward."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from shapegrad.backends.reference import Array
from shapegrad.core.clock import tick
from shapegrad.core.mode import current_mode

if TYPE_CHECKING:
    from shapegrad.core.context import GradContext
    from shapegrad.core.tensor import Tensor

Edge: TypeAlias = "Node | Tensor | None"
"""Where an input's gradient goes: to the node that made it, to a leaf, or nowhere."""


@dataclass(slots=True)
class Operation:
    """What all calls of an op share, given their shapes, dtypes and arguments. It is never changed."""

    name: str
    gradient: Callable[[GradContext], Tensor]
    arguments: Mapping[str, Any]
    inputs: tuple[Tensor, ...]
    """Hollow tensors, with the inputs' shapes and dtypes."""
    output: Tensor
    """A hollow tensor, with the output's shape and dtype."""
    unfused: Callable[..., Tensor] | None = None
    hooks: tuple[Callable[[Tensor], Tensor], ...] = ()
    """Each may replace the output's gradient before the rule sees it. Only a node's own copy has any."""


class Lifted(NamedTuple):
    """Where the gradient of a batched tensor goes outside the call of `vmap` that `level` stands for."""

    level: object
    edge: Edge


class Node:
    """One recorded call. It holds the output's array and not its tensor, which would make a reference cycle."""

    __slots__ = (
        "arrays",
        "inputs",
        "lifted",
        "operation",
        "origin",
        "output",
        "parents",
        "recompute",
        "residuals",
        "time",
    )

    def __init__(
        self,
        operation: Operation,
        parents: tuple[Edge, ...],
        inputs: tuple[Tensor, ...] | None = None,
        output: Array | None = None,
        residuals: tuple[Tensor, ...] = (),
        arrays: tuple[Array | None, ...] | None = None,
    ) -> None:
        self.operation = operation
        self.parents: tuple[Edge, ...] | None = parents
        """One edge per input, fixed now because a write may change an input's history. `None` once freed."""
        self.inputs = inputs
        self.arrays = arrays
        """What the inputs held, since a tensor may be given other `data` before backward."""
        self.output = output
        self.residuals = residuals
        self.time = tick()
        self.origin: str | None = None
        """The user's line, kept under `detect_anomaly`."""
        self.recompute: Callable[[], Node] | None = None
        """Under `checkpoint`, gives a twin of this node that holds the saved values."""
        self.lifted: Lifted | None = None

    def drop_values(self) -> None:
        self.inputs = self.arrays = self.output = self.recompute = None
        self.residuals = ()


def announce(node: Node, output: Tensor) -> Node:
    """Tell the interpreters of the new node of `output`, and return it."""
    for interpreter in current_mode().interpreters:
        interpreter.recorded(node, output)
    return node


LEAF: Node = Node.__new__(Node)
"""Stands as the node of every leaf that requires a gradient."""
