"""Weights as int8 values with a scale for each row: `weight = values * scales`. The scales give the float dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core import _dispatch
from shapegrad.core.context import GradContext
from shapegrad.core.deferred import Deferred, computed
from shapegrad.core.dtypes import DType, kind_of
from shapegrad.core.flops import Shapes
from shapegrad.core.memory import array_of, make_read_only
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops.matmul import fused_matmul
from shapegrad.ops.reduction import sum_to_shape
from shapegrad.shapes.rules import elementwise
from shapegrad.shapes.rules import matmul as rules

_LARGEST = 127
_ELEMENTS_AT_ONCE = 1 << 18


def quantize_rows(weight: Array) -> tuple[Array, Array]:
    """Return the int8 values and the `(rows, 1)` scales that come nearest to a finite matrix."""
    values, scales = np.empty(weight.shape, np.int8), np.empty((len(weight), 1), weight.dtype)
    step = max(_ELEMENTS_AT_ONCE // max(weight.shape[1], 1), 1)
    for rows in (slice(start, start + step) for start in range(0, len(weight), step)):
        part = weight[rows].astype(np.float64 if weight.dtype == np.float64 else np.float32, copy=False)
        exact = np.abs(part).max(1, keepdims=True, initial=0) / _LARGEST
        # A narrow scale that was rounded down would put the largest value out of range.
        scale = exact.astype(weight.dtype)
        scales[rows] = np.where(scale < exact, np.nextafter(scale, np.full_like(scale, np.inf)), scale)
        values[rows] = np.rint(part / np.where(exact > 0, scales[rows].astype(part.dtype), 1))
    return values, scales


def _refuse_gradient(ctx: GradContext) -> NoReturn:
    raise RuntimeError(
        "backward reached a quantized weight, which is for inference and cannot be trained; train the float model, "
        "and call nn.quantize afterwards. For the gradients of other tensors, freeze the quantized layers first "
        "with requires_grad_(False)"
    )


def _linear(x: Array, values: Array, scales: Array, bias: Array | None = None) -> Any:
    product = (x @ values.T.astype(x.dtype)) * scales[:, 0]
    return product if bias is None else product + bias


def _unfused_linear(x: Tensor, values: Tensor, scales: Tensor, bias: Tensor | None = None) -> Tensor:
    return fused_matmul(x, dequantize(values, scales), transpose_b=True, bias=bias)


def _linear_gradient(ctx: GradContext) -> Tensor:
    _, values, scales, *bias = ctx.forward_inputs
    if ctx.backward_output_index == 0:
        return ctx.backward_input @ dequantize(values, scales)
    return sum_to_shape(ctx.backward_input, bias[0].shape) if ctx.backward_output_index == 3 else _refuse_gradient(ctx)


def _flops(inputs: Shapes, outputs: Shapes) -> int:
    return 2 * math.prod(outputs[0]) * inputs[0][-1]


# The ordinary product, but for its gradient.
_DEQUANTIZE = Primitive("multiply", elementwise.promoted, np.multiply, _refuse_gradient, saves=Saves.SHAPES)
_QUANTIZED_LINEAR = Primitive(
    "quantized_linear",
    rules.quantized_linear,
    _linear,
    _linear_gradient,
    saves=Saves.INPUTS,
    unfused=_unfused_linear,
    flops=_flops,
)


def dequantize(values: Tensor, scales: Tensor) -> Tensor:
    """Return the float rows that int8 `values` and their `scales` stand for."""
    return _DEQUANTIZE(values, scales)


def quantized_linear(x: Tensor, values: Tensor, scales: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ (values * scales).T + bias`: `(*batch, inputs)` and `(outputs, inputs)` give `(*batch, outputs)`."""
    return _QUANTIZED_LINEAR(x, values, scales) if bias is None else _QUANTIZED_LINEAR(x, values, scales, bias)


class QuantizedWeight(Deferred):
    """The float matrix, or its transpose. Products and lookups read the int8 values; any other op gets a float copy."""

    __slots__ = ()

    _parts: tuple[Tensor, Tensor, bool]
    """The values, the scales, and whether it is transposed."""

    def _compute(self) -> Tensor:
        values, scales, is_transposed = self._parts
        weight = dequantize(values, scales)
        make_read_only(weight)  # A write would be lost.
        return weight.T if is_transposed else weight

    @staticmethod
    def _shortcut(primitive: Primitive, position: int, *, is_written: bool) -> Callable[..., Tensor] | None:
        shortcut = _refuse_write if is_written else _SHORTCUTS.get((primitive.name, position))
        return shortcut and functools.partial(shortcut, primitive)

    @property
    def shape(self) -> tuple[int, ...]:
        values, _, is_transposed = self._parts
        return values.shape[::-1] if is_transposed else values.shape

    @property
    def dtype(self) -> DType:
        return self._parts[1].dtype

    @property
    def ndim(self) -> int:
        return 2

    @property
    def requires_grad(self) -> bool:
        return self._parts[1].requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self._parts[1].requires_grad_(requires_grad)
        return self

    def detach(self) -> Tensor:
        values, scales, is_transposed = self._parts
        return self._of(values, scales.detach(), is_transposed)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        _refuse_write()


def quantized_weight(values: Tensor, scales: Tensor) -> QuantizedWeight:
    """Return the weight that `values` and `scales` stand for, with the methods of the scales' namespace."""
    if not scales._is_dialect:
        return QuantizedWeight._of(values, scales, False)
    tensor: Any = type(_dispatch.wrap_like(array_of(scales), scales))
    return _in_dialect(tensor)._of(values, scales, False)


@functools.cache
def _in_dialect(tensor: type[Tensor]) -> type[QuantizedWeight]:
    return type("QuantizedWeight", (QuantizedWeight, tensor), {})


def _refuse_write(*inputs: object, **arguments: object) -> NoReturn:
    raise RuntimeError("a quantized weight cannot be changed; change the float model, and call nn.quantize afterwards")


def _multiply(primitive: Primitive, x: Any, weight: QuantizedWeight, *bias: Any, **arguments: Any) -> Tensor:
    values, scales, is_transposed = weight._parts
    is_linear = arguments["transpose_b"] != is_transposed and not arguments["transpose_a"]
    outputs, inputs = values.shape
    # What has a mistake in it goes the long way too, so that the error speaks of the product that was written.
    fits = (
        _is_float(x) and x.shape[-1:] == (inputs,) and (not bias or (_is_float(*bias) and bias[0].shape == (outputs,)))
    )
    if fits and is_linear and arguments["activation"] is None:
        return _QUANTIZED_LINEAR(x, values, scales, *bias)
    return primitive(x, computed(weight), *bias, **arguments)


def _is_float(x: object) -> bool:
    return isinstance(x, Tensor) and kind_of(x.dtype) == "f"


def _look_up(primitive: Primitive, ids: Any, table: QuantizedWeight, **arguments: Any) -> Tensor:
    values, scales, is_transposed = table._parts
    if is_transposed:
        return primitive(ids, computed(table), **arguments)
    return dequantize(primitive(ids, values, **arguments), primitive(ids, scales, **arguments))


def _permute(primitive: Primitive, weight: QuantizedWeight, *, axes: tuple[int, ...]) -> Tensor:
    if axes not in ((1, 0), (-1, -2)):
        return primitive(computed(weight), axes=axes)
    values, scales, is_transposed = weight._parts
    return weight._of(values, scales, not is_transposed)


_SHORTCUTS: dict[tuple[str, int], Callable[..., Tensor]] = {
    ("matmul", 1): _multiply,
    ("embedding", 1): _look_up,
    ("permute_dims", 0): _permute,
}
