"""How a tensor's values reach Python, NumPy and other array libraries."""

from __future__ import annotations

import enum
import warnings
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.callers import user_line
from shapegrad.core.dtypes import kind_of
from shapegrad.core.mode import current_mode
from shapegrad.core.samples import is_sample, unreadable, whole
from shapegrad.core.storage import lend
from shapegrad.shapes.dtypes import KINDS, default_of
from shapegrad.shapes.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

DIFFERENTIATING = ContextVar("shapegrad.differentiating", default=False)
"""Whether a transform such as `sg.grad` is calling its function."""


class DeviceType(enum.IntEnum):
    """DLPack's code for the one device that we have."""

    CPU = 1


class ArrayProtocols:
    """Every way out goes through `_read`, so that capture can refuse it by name."""

    __slots__ = ()
    __array_priority__ = 1000  # `masked_array + tensor` and `series + tensor` are left to the tensor

    if TYPE_CHECKING:
        _array: Array

        @property
        def _data(self) -> Array: ...

        @property
        def requires_grad(self) -> bool: ...

    def _read(self, call: str) -> Array:
        if is_sample(self._array) and call not in ("repr()", "str()"):
            raise unreadable(call)
        for interpreter in current_mode().interpreters:
            interpreter.will_read(self, call)  # type: ignore[arg-type]
        return whole(self._data)

    def _read_scalar(self, call: str) -> Any:
        if self._array.size != 1:
            hint = "reduce it first, as with any() or all()" if call == "bool()" else ""
            raise ShapeError(f"{call} needs a tensor of one element, not of shape {self._array.shape}", hint=hint)
        return self._read(call).item()

    def _share(self, call: str, *, may_write: bool = True) -> Array:
        array, requires_grad = self._read(call), self.requires_grad
        if requires_grad and DIFFERENTIATING.get() and current_mode().recording:
            warnings.warn(
                f"no derivative passes through NumPy or sg.tensor([...]), as at {user_line()}, so it takes that "
                "for a constant; use shapegrad's ops, such as sg.stack, or detach() the tensor if that is meant",
                stacklevel=1,
            )
        return lend(array, may_write and not requires_grad)

    def item(self) -> float:
        """Return the one element as a Python scalar. The plugin tells mypy where that is an `int` or a `bool`."""
        return self._read_scalar("item()")  # type: ignore[no-any-return]

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python scalars."""
        return self._read("tolist()").tolist()

    def numpy(self) -> Array:
        """Return an array that shares this tensor's memory. It is read-only while gradients are tracked."""
        return self._share("numpy()")

    def __bool__(self) -> bool:
        return bool(self._read_scalar("bool()"))

    def __int__(self) -> int:
        return int(self._read_scalar("int()"))

    def __float__(self) -> float:
        return float(self._read_scalar("float()"))

    def __complex__(self) -> complex:
        return complex(self._read_scalar("complex()"))

    def __index__(self) -> int:
        if self._array.dtype.kind not in "iu" or self._array.ndim:
            raise DTypeError(f"only a 0-d integer tensor is an index, not {self._array.dtype} of {self._array.shape}")
        return int(self._read_scalar("__index__()"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._share("np.asarray()", may_write=not copy), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.requires_grad and not copy:
            raise BufferError("a tensor that requires a gradient cannot be shared through DLPack; detach() it first")
        array = lend(self._read("__dlpack__()"), not copy)
        # Before version 1 there is no mark for read-only memory, and PyTorch aborts the process on a negative stride.
        unmarked = not array.flags.writeable and (max_version is None or max_version[0] < 1)
        if copy is None and (unmarked or any(stride < 0 for stride in array.strides)):
            copy = True
        if stream is not None:
            raise ValueError(f"a CPU tensor has no stream, so `stream` must be None, not {stream!r}")
        return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DeviceType.CPU, 0

    def __repr__(self) -> str:
        array = self._read("repr()")
        notes = []
        if array.size > np.get_printoptions()["threshold"] or (array.size == 0 and array.ndim > 1):
            notes.append(f"shape={array.shape}")
        if array.dtype.name not in map(default_of, KINDS) or array.size == 0:
            notes.append(f"dtype={array.dtype}")
        if array is not self._array:
            notes.append(f"vmap_axes={array.ndim - self._array.ndim}")
        if self.requires_grad:
            notes.append("requires_grad=True")
        values = np.array2string(**_printable(array), separator=", ", prefix="tensor(")
        return f"tensor({', '.join([values, *notes])})"

    def __str__(self) -> str:
        return np.array_str(**_printable(self._read("str()")))

    def __format__(self, spec: str) -> str:
        return format(self._read_scalar("format()"), spec) if spec else str(self)


def _printable(array: Array) -> dict[str, Any]:
    """NumPy would not align bfloat16, nor heed its print options. As float32 it has digits that say nothing."""
    if array.dtype.kind == kind_of(array.dtype):
        return {"a": array}
    return {"a": array.astype(np.float32), "precision": min(np.get_printoptions()["precision"], 4)}
