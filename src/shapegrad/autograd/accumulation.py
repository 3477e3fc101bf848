"""Adding to `.grad`, and clearing it."""

import os
import threading
from collections.abc import Iterable

from shapegrad.core.memory import is_writable
from shapegrad.core.mode import current_mode
from shapegrad.core.tensor import Tensor
from shapegrad.ops.assignment import add_to, assign_
from shapegrad.ops.creation import zeros_like
from shapegrad.ops.elementwise import add
from shapegrad.ops.sparse import SparseGradient

ACCUMULATING = threading.RLock()
"""Held from the reading of a `.grad` to the storing of its sum, since kernels let other threads run."""

os.register_at_fork(
    before=ACCUMULATING.acquire,
    after_in_parent=ACCUMULATING.release,
    after_in_child=ACCUMULATING._at_fork_reinit,  # type: ignore[attr-defined]
)


def accumulate(gradients: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Add each gradient, which nothing else uses, to its tensor's `.grad`: in place, unless the sum is recorded."""
    with ACCUMULATING:
        for x, gradient in gradients:
            earlier = x.grad
            if earlier is None or earlier.shape != gradient.shape or earlier.dtype != gradient.dtype:
                x.grad = gradient  # The setter refuses a gradient from before `x` took another shape.
            elif current_mode().recording or not can_overwrite(earlier):
                x.grad = add_gradients(earlier, gradient)
            else:
                add_to(earlier, gradient)


def add_gradients(first: Tensor, second: Tensor) -> Tensor:
    """Return the sum, which is sparse if both are."""
    if isinstance(first, SparseGradient) and isinstance(second, SparseGradient):
        return first.joined(second)
    return add(first, second)


def clear_grad(x: Tensor, set_to_none: bool) -> None:
    """Drop `x.grad`, or fill it with zeros in place."""
    if set_to_none or (earlier := x.grad) is None:
        x.grad = None
    elif earlier.is_sparse:
        earlier.zero_()
    elif can_overwrite(earlier):
        assign_(earlier, 0)
    else:
        x.grad = zeros_like(x)


def can_overwrite(grad: Tensor) -> bool:
    """A gradient with a history may yet be differentiated, and a broadcast one has no memory for each element."""
    return not grad.is_sparse and is_writable(grad) and not grad.requires_grad
