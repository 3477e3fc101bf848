"""Layers that pad the last axis, or the last two. `padding` is one width, or `(left, right[, top, bottom])`."""

from collections.abc import Sequence

from jaxtyping import Shaped

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.padding import pad
from shapegrad.nn.module import Module

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ZeroPad1d",
    "ZeroPad2d",
]


class _Pad(Module):
    def __init__(self, padding: int | Sequence[int], sides: int, mode: str, value: float | None = None) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * sides
        if len(self.padding) != sides:
            raise ValueError(f"{type(self).__name__} takes one width or {sides}, not {padding}")
        self.mode = mode
        self.value = value

    def forward(self, x: Shaped[Tensor, "..."]) -> Shaped[Tensor, "..."]:
        return pad(x, self.padding, self.mode, self.value)

    def extra_repr(self) -> str:
        return f"{self.padding}" if self.value is None else f"{self.padding}, value={self.value}"


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 2, "constant")


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 4, "constant")


class ConstantPad1d(_Pad):
    """Pads the last axis with `value`."""

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding, 2, "constant", value)


class ConstantPad2d(_Pad):
    """Pads the last two axes with `value`."""

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding, 4, "constant", value)


class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image that leaves out the edge."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 2, "reflect")


class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image that leaves out the edge."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 4, "reflect")


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 2, "replicate")


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 4, "replicate")


class CircularPad1d(_Pad):
    """Pads the last axis with the other end."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 2, "circular")


class CircularPad2d(_Pad):
    """Pads the last two axes with the other end."""

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 4, "circular")
