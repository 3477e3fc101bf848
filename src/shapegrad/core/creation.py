"""Tensors from Python data, NumPy arrays and other libraries' arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import NAMES, DTypeLike, as_dtype, kind_of
from shapegrad.core.mode import no_grad
from shapegrad.core.protocols import DeviceType
from shapegrad.core.row_major import note_layout
from shapegrad.core.storage import borrow
from shapegrad.core.tensor import Tensor, created, wrap
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.spec import MAX_RANK

DEVICE = "cpu"
_PYTHON_TYPES: dict[str, DTypeLike] = {"float64": float, "complex128": complex}


def require_cpu(device: str | None) -> None:
    if device is not None and str(device) != DEVICE:
        raise ValueError(f"the only device is {DEVICE!r}, not {device!r}")


def tensor(
    data: object, dtype: DTypeLike | None = None, requires_grad: bool = False, *, device: str | None = None
) -> Tensor:
    """Return a new leaf with a copy of `data`: a scalar, nested sequences, an array or a tensor.

    Python floats give the default dtype and ints int64; arrays keep their dtype.
    """
    require_cpu(device)
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        with no_grad():
            return data.astype(wanted or data.dtype).requires_grad_(requires_grad)
    try:
        array = np.asarray(data)
    except TypeError:  # ml_dtypes reads a number from a 0-d array, but not from another kind of one.
        array = np.asarray(data := _with_arrays(data))
    except ValueError as error:
        raise ShapeError("tensor: the rows of the data differ in length", str(error)) from None
    if kind_of(array.dtype) not in "biufc":
        raise DTypeError(f"tensor: the data must be numbers that fit 64 bits, but NumPy reads it as {array.dtype}")
    if wanted is None:
        wanted = as_dtype(array.dtype.newbyteorder("="))
        if not _holds_array(data):
            wanted = as_dtype(_PYTHON_TYPES.get(NAMES[wanted], wanted))
    if array.dtype.kind == "c" and wanted.kind not in "cb":
        raise DTypeError(f"tensor: complex data does not fit {wanted}", hint="take its real part first")
    # Converting from `data` again lets NumPy refuse a Python int that does not fit.
    with np.errstate(over="ignore"):
        array = np.array(data if wanted.kind in "iu" else array, wanted, order="C")
    return created(_adopt(array, "tensor")).requires_grad_(requires_grad)


def from_numpy(array: Array | Tensor) -> Tensor:
    """Return a tensor that shares the memory of `array`. Backward cannot notice writes made through `array`."""
    if isinstance(array, Tensor):  # as an array argument is inside a compiled function
        return array
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(array).__name__}; sg.tensor converts other data")
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("from_numpy would drop the mask of a masked array; pass array.filled(value)")
    if not array.dtype.isnative:
        raise DTypeError("from_numpy cannot share an array of foreign byte order", hint="sg.tensor converts it")
    view = borrow(np.asarray(array).view(as_dtype(array.dtype)))
    if view.size and any(stride == 0 and size > 1 for size, stride in zip(view.shape, view.strides, strict=True)):
        view.flags.writeable = False  # One write would change many elements.
    note_layout(view, by_kernel=False)
    return _adopt(view, "from_numpy")


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's CPU array, or with `copy=True`, copies it."""
    require_cpu(device)
    if isinstance(x, Tensor):
        return tensor(x) if copy else x.detach()
    array = x if isinstance(x, np.ndarray) else _imported(x, device, copy)
    return from_numpy(array.copy() if copy else array)


def _imported(x: Any, device: str | None, copy: bool | None) -> Array:
    try:
        if device is not None and x.__dlpack_device__()[0] != DeviceType.CPU:
            return np.from_dlpack(x, device="cpu", copy=copy)
        try:
            return np.from_dlpack(x, copy=None if copy else copy)
        except TypeError:  # A library from before version 1 of the protocol, which never copies.
            return np.from_dlpack(x)
    except RuntimeError as error:  # How NumPy reports a dtype or a device that it lacks.
        raise BufferError(f"from_dlpack: cannot take this {getattr(x, 'dtype', '')} array: {error}") from None


def _adopt(array: Array, name: str) -> Tensor:
    if array.ndim > MAX_RANK:
        raise ShapeError(f"{name}: a tensor has at most {MAX_RANK} axes, not {array.ndim}")
    return wrap(array)


def _with_arrays(data: object) -> object:
    if isinstance(data, list | tuple):
        return [_with_arrays(each) for each in data]
    return np.asarray(data) if isinstance(data, Tensor) else data


def _holds_array(data: object) -> bool:
    """Tell whether the data's dtype came from an array or a NumPy scalar, and not from Python's floats."""
    while isinstance(data, Sequence) and not isinstance(data, memoryview) and len(data):
        data = data[0]
    return hasattr(data, "__array__") or isinstance(data, memoryview)


def as_operand(op: str, value: object) -> Any:
    """Return a tensor or a plain Python scalar. NumPy's scalars count as Python's, and its arrays are copied."""
    if isinstance(value, np.ndarray):
        return tensor(value)
    if isinstance(value, np.generic) and kind_of(value.dtype) in "biufc":
        return value.item()
    for scalar in (int, float, complex):
        if isinstance(value, scalar):
            return scalar(value)  # type: ignore[arg-type]
    hint = "; wrap it in sg.tensor" if isinstance(value, list | tuple) or hasattr(value, "__array__") else ""
    raise TypeError(f"{op}: expected a tensor or a number, not {type(value).__name__}{hint}")
