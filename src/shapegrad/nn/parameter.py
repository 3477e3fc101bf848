"""Tensors that a module owns."""

from __future__ import annotations

from typing import Self, cast

from shapegrad.core.tensor import Tensor, wrap


class Parameter(Tensor):
    """A tensor that `Module.parameters` finds and an optimiser trains. It shares memory with `data`."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        return cast(Self, _share(data, cls))

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)


class Buffer(Tensor):
    """A tensor that a module keeps but does not train. Assigning one is the same as `Module.register_buffer`."""

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Self:
        return cast(Self, _share(data, cls))

    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        self.persistent = persistent


def _share(data: object, kind: type[Tensor]) -> Tensor:
    if not isinstance(data, Tensor):
        raise TypeError(f"a {kind.__name__} is made from a tensor, not a {type(data).__name__}; wrap it in sg.tensor")
    return wrap(data._data, kind)
