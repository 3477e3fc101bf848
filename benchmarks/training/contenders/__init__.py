"""Each library's way to train the workloads. A module here is imported only in the process that times it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

CONTENDERS = {
    "compiled": "in_shapegrad",
    "eager": "in_shapegrad",
    "torch default": "in_torch",
    "torch tuned": "in_torch",
    "torch.compile": "in_torch",
    "jax.jit": "in_jax",
}
"""The module of each contender. It defines `trainer(contender, workload, threads)`."""
MODULES = {**CONTENDERS, "xla:cpu": "in_shapegrad"}
"""With those that are not in the main table."""


class Trainer(NamedTuple):
    step: Callable[[Any, Any], Any]
    """Takes one batch, updates the weights and returns the loss."""
    batches: list[tuple[Any, Any]]
    wait: Callable[[Any], object] = lambda loss: None
    """Returns once the step that gave `loss` has finished."""
