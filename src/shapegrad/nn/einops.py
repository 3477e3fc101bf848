"""einops' layers. They need the einops package, which is imported when one is built."""

import math
from typing import Any

from jaxtyping import Float, Shaped

import shapegrad._einops  # noqa: F401
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops import einsum, empty
from shapegrad.shapes.mixing import mixing


class Rearrange(Module):
    """`einops.rearrange` as a layer."""

    def __init__(self, pattern: str, **axes_lengths: int) -> None:
        super().__init__()
        _validate(pattern, "rearrange", axes_lengths)
        self.pattern = pattern
        self.axes_lengths = axes_lengths

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        import einops

        return einops.rearrange(x, self.pattern, **self.axes_lengths)

    def extra_repr(self) -> str:
        return _spelled((self.pattern,), self.axes_lengths)


class Reduce(Module):
    """`einops.reduce` as a layer."""

    def __init__(self, pattern: str, reduction: str, **axes_lengths: int) -> None:
        super().__init__()
        _validate(pattern, reduction, axes_lengths)
        self.pattern = pattern
        self.reduction = reduction
        self.axes_lengths = axes_lengths

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        import einops

        return einops.reduce(x, self.pattern, self.reduction, **self.axes_lengths)

    def extra_repr(self) -> str:
        return _spelled((self.pattern, self.reduction), self.axes_lengths)


class EinMix(Module):
    """A linear layer over any axes: `EinMix("b t c -> b u c", weight_shape="t u", bias_shape="u", t=16, u=4)`.

    Its parameters are those of einops' layer for PyTorch, and are drawn so that it keeps the variance.
    """

    weight: Parameter
    bias: Parameter
    """None without a `bias_shape`."""

    def __init__(self, pattern: str, weight_shape: str, bias_shape: str | None = None, **axes_lengths: int) -> None:
        super().__init__()
        self.pattern = pattern
        self.weight_shape = weight_shape
        self.bias_shape = bias_shape
        self.axes_lengths = axes_lengths
        steps: Any = mixing(pattern, weight_shape, bias_shape, tuple(axes_lengths))
        self._split, split_axes, self._equation, self._join, weight_axes, summed_axes, bias_axes = steps
        self._split_lengths = {name: axes_lengths[name] for name in split_axes}
        self._fan_in = math.prod([axes_lengths[name] for name in summed_axes])
        _validate(self._split, "rearrange", self._split_lengths)
        self.weight = Parameter(empty([axes_lengths[name] for name in weight_axes]))
        bias = [1 if name is None else axes_lengths[name] for name in bias_axes]
        self.bias = None if bias_shape is None else Parameter(empty(bias))  # type: ignore[assignment]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight with a variance of `1 / fan_in`, and the bias from within `1 / sqrt(fan_in)` of 0."""
        bound = 1 / math.sqrt(max(self._fan_in, 1))
        init.uniform_(self.weight, -bound * math.sqrt(3), bound * math.sqrt(3))
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        import einops

        mixed = einsum(self._equation, einops.rearrange(x, self._split, **self._split_lengths), self.weight)
        return einops.rearrange(mixed if self.bias is None else mixed + self.bias, self._join)

    def extra_repr(self) -> str:
        return _spelled((self.pattern, self.weight_shape, self.bias_shape), self.axes_lengths)


def _validate(pattern: str, reduction: str, axes_lengths: dict[str, int]) -> None:
    """Have einops refuse a bad pattern now, and not at the first call."""
    from einops.layers import ReduceMixin

    ReduceMixin(pattern, reduction, **axes_lengths)


def _spelled(arguments: tuple[str | None, ...], axes_lengths: dict[str, int]) -> str:
    return ", ".join([*map(repr, arguments), *(f"{name}={size}" for name, size in axes_lengths.items())])
