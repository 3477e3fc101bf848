"""Layers that only rearrange."""

from collections.abc import Sequence

from jaxtyping import Shaped

from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.ops.manipulation import flatten, unflatten


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer's class."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, x: Shaped[Tensor, "*shape"]) -> Shaped[Tensor, "*shape"]:
        return x


class Flatten(Module):
    """Merges the axes from `start` to `end`: by default, all but the batch axis."""

    def __init__(self, start: int = 1, end: int = -1) -> None:
        super().__init__()
        self.start = start
        self.end = end

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        return flatten(x, self.start, self.end)

    def extra_repr(self) -> str:
        return f"start={self.start}, end={self.end}"


class Unflatten(Module):
    """Splits one axis into several, of which one size may be -1."""

    def __init__(self, axis: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.axis = axis
        self.unflattened_size = tuple(unflattened_size)

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        return unflatten(x, self.axis, self.unflattened_size)

    def extra_repr(self) -> str:
        return f"axis={self.axis}, unflattened_size={self.unflattened_size}"
