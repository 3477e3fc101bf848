"""`torch.nn.quantized`: only what a float model uses so that it can be quantised later."""

from collections.abc import Sequence

from shapegrad import ops
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Operand, Tensor
from shapegrad.torch.nn.modules.module import Layer

__all__ = ["FloatFunctional"]


class FloatFunctional(Layer):
    def add(self, x: Tensor, y: Operand) -> Tensor:
        return x + y

    def mul(self, x: Tensor, y: Operand) -> Tensor:
        return x * y

    add_scalar, mul_scalar = add, mul

    def add_relu(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.relu(x + y)

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return x @ y

    def cat(self, x: Sequence[Tensor], dim: int = 0) -> Tensor:
        return ops.concat(x, dim)


publish(__name__)
