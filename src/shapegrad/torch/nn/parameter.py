"""`torch.nn.parameter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn import parameter as ours
from shapegrad.ops.creation import empty
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import Device, exact, require_cpu

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class Parameter(Tensor, ours.Parameter):  # type: ignore[misc]
    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return ours.Parameter.__new__(cls, empty(0) if data is None else data).requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """All is done in `__new__`, which is where PyTorch's subclasses take their own arguments."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without a gradient."""
        rebuild, (*arguments, _), state = super().__reduce__()
        return rebuild, (*arguments, None), state

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor, ours.Buffer):  # type: ignore[misc]
    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        return ours.Buffer.__new__(cls, empty(0) if data is None else data)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent


class _Uninitialized:
    _becomes: type

    def materialize(self: Any, shape: Sequence[int], device: Device = None, dtype: DTypeLike | None = None) -> None:
        require_cpu(device)
        self.data = empty(shape, dtype=self.dtype if dtype is None else dtype)
        self.__class__ = self._becomes

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):  # type: ignore[misc]
    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: Device = None, dtype: DTypeLike | None = None) -> Self:
        require_cpu(device)
        return ours.Parameter.__new__(cls, empty(0, dtype=exact(dtype))).requires_grad_(requires_grad)


class UninitializedBuffer(_Uninitialized, Buffer):  # type: ignore[misc]
    _becomes = Buffer

    def __new__(cls, device: Device = None, dtype: DTypeLike | None = None, persistent: bool = True) -> Self:
        require_cpu(device)
        return ours.Buffer.__new__(cls, empty(0, dtype=exact(dtype)))

    def __init__(self, device: Device = None, dtype: DTypeLike | None = None, persistent: bool = True) -> None:
        self.persistent = persistent


def is_lazy(param: object) -> bool:
    return isinstance(param, _Uninitialized)


publish(__name__)
