"""Runs a custom op's forward or backward under `vmap`: for the whole batch, or if it reads values, for each sample."""

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.batching import history
from shapegrad.batching.interpreter import Batching
from shapegrad.batching.loops import sample_indices, stacked, warn_of_loop
from shapegrad.core.hollow import Hollow
from shapegrad.core.memory import array_of
from shapegrad.core.mode import current_mode, no_grad
from shapegrad.core.samples import levels_of, samples
from shapegrad.core.tensor import Tensor
from shapegrad.ops import reduction
from shapegrad.ops.elementwise import where
from shapegrad.ops.manipulation import expand_dims


def innermost_batching(tensors: Sequence[Tensor]) -> Batching | None:
    """Return the innermost `vmap` that batches any of `tensors`."""
    for each in reversed(current_mode().interpreters):
        if isinstance(each, Batching) and each.level in _levels(tensors):
            return each
    return None


def _levels(tensors: Sequence[Tensor]) -> set[object]:
    return {level for x in tensors if not isinstance(x, Hollow) for level in levels_of(array_of(x))}


def batched_like(result: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Return `result`, batched wherever an input is. Otherwise its node would take a batch for one sample."""
    for x in inputs if samples else ():
        if not _levels([x]) <= _levels([result]):
            result = where(reduction.any(expand_dims(x, 0)[:0]), result, result)
    return result


def for_each_sample(
    name: str, batching: Batching, call: Callable[[list[Tensor]], Any], tensors: Sequence[Tensor]
) -> Any:
    """Return `call(tensors)`, from one call for each sample of `batching`. It has no history."""
    with no_grad():
        batches = [None if isinstance(x, Hollow) else batching.mapped(x.detach()) for x in tensors]
        with batching.outside():
            parts = []
            for index in sample_indices(name, batching.size):
                sample = [x if each is None else each.sample(index) for x, each in zip(tensors, batches, strict=True)]
                parts.append(call(sample))
                if not isinstance(parts[-1], Tensor):
                    return parts[-1]
            batch = stacked(name, parts)
    warn_of_loop(name, "it reads its tensors' values")
    return history.as_sample(batch, batching.level)
