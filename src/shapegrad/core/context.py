"""What a gradient rule is given."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shapegrad.backends.reference import Array
from shapegrad.core.clock import last_rebinding, last_write, written_since
from shapegrad.core.graph import Node
from shapegrad.core.hollow import Hollow, changed
from shapegrad.core.tensor import Tensor, wrap

T = TypeVar("T")


class GradContext:
    """The one argument of every gradient rule, ours or a user's.

    The rule returns the gradient for `forward_inputs[backward_output_index]`, with that input's shape and dtype. It is
    called once for each input that needs a gradient, and for no other.
    """

    __module__ = "shapegrad"
    __slots__ = (
        "_node",
        "_omitted",
        "_shared",
        "arguments",
        "backward_input",
        "backward_output_index",
        "forward_inputs",
        "needs_gradient",
    )

    forward_inputs: tuple[Tensor, ...]
    """The op's inputs. Using the values of one that has since been changed in place raises a RuntimeError."""
    backward_input: Tensor
    """The gradient of the op's output."""
    backward_output_index: int
    """Which input to differentiate."""
    arguments: Mapping[str, Any]
    """The op's non-tensor keywords."""
    needs_gradient: tuple[bool, ...]
    """For each input, whether the rule will be called for it."""

    def __init__(self, node: Node, backward_input: Tensor, needs_gradient: tuple[bool, ...]) -> None:
        self._node = node
        self._shared: Any = None
        self._omitted: list[int] = []
        """The inputs that get no gradient after all, which differs from zeros for an optimiser."""
        self.arguments = node.operation.arguments
        self.backward_input = backward_input
        self.backward_output_index = 0
        self.needs_gradient = needs_gradient
        self.forward_inputs = saved_inputs(node)

    @property
    def forward_output(self) -> Tensor:
        """The op's output."""
        node = self._node
        if node.output is None:
            return node.operation.output
        if written_since(node.output, node.time):
            return changed(node.operation.name, "output", node.operation.output)
        output = wrap(node.output)
        output._node = node
        return output

    @property
    def residuals(self) -> tuple[Tensor, ...]:
        """What a built-in op computed beside its output, such as a norm's mean. Empty for a custom op."""
        node = self._node
        return tuple(
            changed(node.operation.name, "second result", value) if written_since(value._array, node.time) else value
            for value in node.residuals
        )

    def _with(self, gradient: Tensor, output: Tensor, *inputs: Tensor) -> "GradContext":
        """Return the same request for other values, which have no history."""
        node = Node(self._node.operation, (), inputs, None if isinstance(output, Hollow) else output._array)
        twin = GradContext(node, gradient, self.needs_gradient)
        twin.backward_output_index, twin._omitted = self.backward_output_index, self._omitted
        return twin

    def once(self, compute: Callable[["GradContext"], T]) -> T:
        """Return `compute(self)`, computed at the first input only: for work that all inputs' gradients share."""
        if self._shared is None:
            self._shared = (compute(self),)
        return self._shared[0]  # type: ignore[no-any-return]


def saved_inputs(node: Node) -> tuple[Tensor, ...]:
    """Return the op's inputs, with a hollow tensor for each that no longer has the values that the op read."""
    operation, inputs = node.operation, node.inputs
    if inputs is None:
        return operation.inputs
    if last_write() < node.time and last_rebinding[0] < node.time:
        return inputs
    return tuple(
        value
        if type(value) is Hollow or not (_moved(value, array) or written_since(value._array, node.time))
        else changed(operation.name, f"input {index}", operation.inputs[index])
        for index, (value, array) in enumerate(itertools.zip_longest(inputs, node.arrays or ()))
    )


def _moved(value: Tensor, array: Array | None) -> bool:
    now = value._array
    return array is not None and now is not array and now.__array_interface__ != array.__array_interface__
