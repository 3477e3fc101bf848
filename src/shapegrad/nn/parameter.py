"""Tensors that a module owns."""

from __future__ import annotations

import warnings
from typing import Self, cast

from shapegrad.core.dtypes import DType
from shapegrad.core.memory import alias
from shapegrad.core.tensor import Tensor

_WIDENED = (
    "a float32 parameter met a float64 tensor, so the model computes in float64, which takes about twice as long. "
    "NumPy's arrays are float64 by default: convert the data with x.float(), or else the model with model.double()"
)


class Parameter(Tensor):
    """A tensor that `Module.parameters` finds and an optimiser trains. It shares memory with `data`."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        return cast(Self, _share(data, cls))

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)

    def _will_convert(self, dtype: DType) -> None:
        if dtype == "float64" and self.dtype == "float32":
            warnings.warn(_WIDENED, stacklevel=1)  # From one place, Python shows it once, and not for every layer.


class Buffer(Tensor):
    """A tensor that a module keeps but does not train. Assigning one is the same as `Module.register_buffer`."""

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Self:
        return cast(Self, _share(data, cls))

    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        self.persistent = persistent


def _share(data: object, kind: type[Tensor]) -> Tensor:
    if not isinstance(data, Tensor):
        raise TypeError(f"a {kind.__name__} is made from a tensor, not a {type(data).__name__}; wrap it in sg.tensor")
    return alias(data, kind)
