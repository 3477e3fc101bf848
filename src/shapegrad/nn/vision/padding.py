"""Layers that add a border, by `F.pad`."""

from jaxtyping import Shaped

from shapegrad.core.tensor import Tensor
from shapegrad.nn.functional.padding import pad
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.nn.module import Module
from shapegrad.shapes.errors import ShapeError


class _Pad(Module):
    _rank: int
    _mode = "constant"

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding: tuple[int, ...] = each_axis(padding, 2 * self._rank)
        self.value: float | None = None
        if len(self.padding) != 2 * self._rank:
            raise ShapeError(f"padding must be one integer or {2 * self._rank} of them, not {padding}")

    def forward(self, x: Shaped[Tensor, "*shape"]) -> Shaped[Tensor, "*new_shape"]:
        return pad(x, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return f"{self.padding}" if self.value is None else f"padding={self.padding}, value={self.value}"


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Surrounds the last axis with zeros. `padding` is one width or (left, right)."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Surrounds an image with zeros. `padding` is one width or (left, right, top, bottom)."""

    _rank = 2


class ConstantPad1d(_ConstantPad):
    """Surrounds the last axis with `value`. `padding` is one width or (left, right)."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Surrounds an image with `value`. `padding` is one width or (left, right, top, bottom)."""

    _rank = 2


class ReflectionPad1d(_Pad):
    """Surrounds the last axis with its mirror image. `padding` is one width or (left, right)."""

    _rank = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    """Surrounds an image with its mirror image. `padding` is one width or (left, right, top, bottom)."""

    _rank = 2
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    """Surrounds the last axis with copies of its edge. `padding` is one width or (left, right)."""

    _rank = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    """Surrounds an image with copies of its edge. `padding` is one width or (left, right, top, bottom)."""

    _rank = 2
    _mode = "replicate"
