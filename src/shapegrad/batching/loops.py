"""The way to batch what no rule does: one call for each sample."""

import warnings
from collections.abc import Sequence
from typing import Any

from shapegrad.batching.operands import Mapped
from shapegrad.core.callers import user_line
from shapegrad.core.memory import make_read_only
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.manipulation import stack
from shapegrad.shapes.errors import ShapeError


class VmapWarning(UserWarning):
    """An op under `sg.vmap` runs once for each sample, and so is slow."""

    __module__ = "shapegrad"


def loop(primitive: Primitive, operands: list[Mapped], arguments: dict[str, Any]) -> list[Tensor]:
    indices = sample_indices(primitive.name, operands[0].size)
    runs = [primitive.all(*[x.sample(index) for x in operands], **arguments) for index in indices]
    results = [stacked(primitive.name, parts) for parts in zip(*runs, strict=True)]
    warn_of_loop(primitive.name, "it has no batching rule for these inputs")
    if primitive.view or primitive.mirrored:
        make_read_only(results[0])  # It is a copy, from which no write would reach the source.
    return results


def sample_indices(name: str, size: int) -> range:
    if size == 0:
        raise ShapeError(f"vmap: only a sample's values could give the shape of `{name}`, and the batch is empty")
    return range(size)


def stacked(name: str, parts: Sequence[Tensor]) -> Tensor:
    """Return one result of a loop over the samples."""
    for each in parts:
        if each.shape != parts[0].shape:
            shapes = f"{parts[0].shape} for one sample and {each.shape} for another"
            hint = "keep the shape fixed with sg.where or masked_fill"
            raise ShapeError(f"vmap: `{name}` at {user_line()} gives shape {shapes}", hint=hint)
    return stack(parts)


def warn_of_loop(name: str, cause: str) -> None:
    # From one place, Python shows each text once, and the text has the user's line.
    message = f"vmap: `{name}` at {user_line()} runs once for each sample, since {cause}"
    warnings.warn(message, VmapWarning, stacklevel=1)
