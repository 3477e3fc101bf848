"""Finds the op, and the user's line, that first made a NaN."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapegrad.core.callers import user_line
from shapegrad.core.dtypes import kind_of
from shapegrad.core.graph import Node
from shapegrad.core.memory import host_values
from shapegrad.core.mode import Interpreter, Scope, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.samples import whole
from shapegrad.core.tensor import Tensor


class AnomalyError(RuntimeError):
    """A NaN appeared under `sg.detect_anomaly()`."""

    __module__ = "shapegrad"


def detect_anomaly() -> Scope:
    """Return a context manager, or decorator, under which the first op to make a NaN raises `sg.AnomalyError`.

    The error names the op and the line of user code that called it. For a NaN made in backward, that is the line of
    the forward op, so run both under it.
    """
    return interpreting(Detector())


class Detector(Interpreter):
    def __init__(self) -> None:
        self._rules_running = 0

    def recorded(self, node: Node, output: Tensor) -> None:
        node.origin = _place()

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        written = [inputs[index] for index in primitive.written(len(inputs), arguments)]
        had_nan = any(map(_has_nan, written))
        results = primitive.proceed(inputs, arguments)
        if results and results[0]._node is not None:
            self.recorded(results[0]._node, results[0])
        # A gradient rule may make a NaN and mask it out again, so only what it returns counts.
        if self._rules_running or had_nan or not any(map(_has_nan, (*results, *written))):
            return results
        for index, value in enumerate(inputs):
            if all(value is not target for target in written) and _has_nan(value):
                if not isinstance(value, Tensor) or (value.ndim == 0 and not value.requires_grad):
                    return results  # a NaN that the user wrote out, as in `sg.where(mask, x, sg.nan)`
                raise AnomalyError(f"{primitive.name} was given a NaN in input {index}, at {_place()}")
        raise AnomalyError(f"{primitive.name} made a NaN in the forward pass, at {_place()}")

    def will_differentiate(self, node: Node) -> None:
        self._rules_running += 1

    def differentiated(self, node: Node, gradients: Sequence[tuple[int, object]]) -> None:
        self._rules_running -= 1
        for index, gradient in gradients:
            if not self._rules_running and isinstance(gradient, Tensor) and _has_nan(gradient):
                place = node.origin or "a line that ran outside detect_anomaly"
                raise AnomalyError(
                    f"{node.operation.name} made a NaN in the backward pass, in the gradient for input {index}; "
                    f"the op was called at {place}"
                )

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def checked(*args: Any) -> Tensor:
            result = function(*args)
            if not self._rules_running and isinstance(result, Tensor) and _has_nan(result):
                raise AnomalyError(f"{name} made a NaN in the forward pass, at {_place()}")
            return result

        return checked


def _has_nan(x: Tensor | complex) -> bool:
    if not isinstance(x, Tensor):
        return x != x
    return kind_of(x.dtype) in "fc" and bool(np.isnan(whole(host_values(x))).any())


def _place() -> str:
    return user_line(with_source=True)
