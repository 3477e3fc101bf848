"""Making tensors: from data, and from sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad import ops
from shapegrad.core import creation
from shapegrad.core import tensor as ours
from shapegrad.core.dtypes import SCALARS, as_dtype
from shapegrad.ops.arguments import as_shape
from shapegrad.ops.manipulation import view
from shapegrad.shapes.errors import ShapeError
from shapegrad.torch._tensor import Operand, Size, Tensor, adopt
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch._types import dtype as DType


def made(x: ours.Tensor, device: Device = None, requires_grad: bool = False) -> Tensor:
    """Apply the options that every factory takes."""
    require_cpu(device)
    return adopt(x).requires_grad_() if requires_grad else adopt(x)


def tensor(data: Any, dtype: DType | None = None, device: Device = None, requires_grad: bool = False) -> Tensor:
    return made(_from_data(data, exact(dtype)), device, requires_grad)


def _from_data(data: Any, dtype: Any) -> ours.Tensor:
    """In a sequence a tensor is a number, whatever its axes, and the dtypes promote as PyTorch's do, not as NumPy's."""
    if _is_row(data):
        kinds: set[Any] = set()
        data = _numbers(data, kinds)
        if dtype is None and kinds:
            dtype = functools.reduce(ops.result_type, map(as_dtype, kinds))
    return creation.tensor(data, dtype)


def _is_row(data: Any) -> bool:
    return type(data) is list or (isinstance(data, Sequence) and not isinstance(data, str | bytes | memoryview))


def _numbers(data: Any, kinds: set[Any]) -> Any:
    """Return `data` without tensors, and add the dtypes or Python types of its elements to `kinds`."""
    if not _is_row(data):
        is_tensor = isinstance(data, ours.Tensor)
        kinds.add(data.dtype if is_tensor else type(data) if type(data) in SCALARS else np.asarray(data).dtype)
        return data.item() if is_tensor else data
    if (types := set(map(type, data))) <= SCALARS.keys():
        kinds |= types
        return data
    return [_numbers(each, kinds) for each in data]


def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """It also gives one of shapegrad's tensors as a view of the dialect's type, through which gradients flow."""
    x = _from_data(data, exact(dtype)) if _is_row(data) else ops.asarray(data, exact(dtype))
    return made(view(x, x.shape) if x is data and not isinstance(x, Tensor) else x, device)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Device = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(as_tensor(ops.asarray(obj, exact(dtype), copy=copy)), device, requires_grad)


def from_numpy(ndarray: Any) -> Tensor:
    return as_tensor(creation.from_numpy(ndarray))


def from_dlpack(ext_tensor: Any) -> Tensor:
    return adopt(creation.from_dlpack(ext_tensor))


def scalar_tensor(
    s: complex, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.full((), s, dtype=float if dtype is None else exact(dtype)), device, requires_grad)


def construct(dtype: Any, /, *args: Any, device: Device = None) -> Tensor:
    """Serve `Tensor(...)`, `LongTensor(...)` and `x.new(...)`, which take sizes or data."""
    if len(args) != 1 or isinstance(args[0], Size) or not hasattr(args[0], "__len__"):
        return made(ops.empty(as_shape(args) if args else (0,), dtype=dtype), device)
    (data,) = args
    # Memory of the right dtype is shared. `Tensor(...)`, which names none, shares any tensor's.
    if isinstance(data, ours.Tensor) and (dtype is None or data.dtype == dtype):
        return made(view(data, data.shape), device)
    return as_tensor(data, as_dtype(float if dtype is None else dtype), device)


def zeros(
    *size: int | Sequence[int], dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.full(as_shape(size), 0.0, dtype=exact(dtype)), device, requires_grad)


def ones(
    *size: int | Sequence[int], dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.full(as_shape(size), 1.0, dtype=exact(dtype)), device, requires_grad)


empty = zeros


def full(
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.full(size, fill_value, dtype=exact(dtype)), device, requires_grad)


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.full_like(input, fill_value, dtype=exact(dtype)), device, requires_grad)


def zeros_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.zeros_like(input, dtype=exact(dtype)), device, requires_grad)


def ones_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.ones_like(input, dtype=exact(dtype)), device, requires_grad)


empty_like = zeros_like


def new_zeros(
    input: Tensor,
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return new_full(input, as_shape(size), 0, dtype=dtype, device=device, requires_grad=requires_grad)


def new_ones(
    input: Tensor,
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return new_full(input, as_shape(size), 1, dtype=dtype, device=device, requires_grad=requires_grad)


def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.full(size, fill_value, dtype=input.dtype if dtype is None else exact(dtype)), device, requires_grad)


def new_tensor(
    input: Tensor, data: Any, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return tensor(data, input.dtype if dtype is None else dtype, device, requires_grad)


def new(input: Tensor, *args: Any, device: Device = None) -> Tensor:
    return construct(input.dtype, *args, device=device)


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if dtype is not None and exact(dtype) == "int64":
        start, end, step = int(start), None if end is None else int(end), int(step)
    if end is not None and (end < start if step > 0 else end > start):
        raise ShapeError(f"arange: a step of {step} does not lead from {start} to {end}")
    return made(ops.arange(start, end, step, dtype=exact(dtype)), device, requires_grad)


def range(start: float, end: float, step: float = 1, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    steps = ops.arange(int((end - start) / step) + 1, dtype="float64")
    return made(ops.astype(steps * step + start, float if dtype is None else exact(dtype)), device)


def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if dtype is not None and exact(dtype).kind in "iu":
        start, end = int(start), int(end)  # type: ignore[arg-type]
    return made(ops.linspace(start, end, steps, dtype=exact(dtype)), device, requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    if dtype is not None and exact(dtype).kind in "iu":
        start, end = int(start), int(end)
    return made(ops.logspace(start, end, steps, base, dtype=exact(dtype)), device, requires_grad)


def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return made(ops.eye(n, m, dtype=exact(dtype)), device, requires_grad)


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    return made(ops.astype(ops.tril_indices(row, col, offset), int if dtype is None else exact(dtype)), device)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    return made(ops.astype(ops.triu_indices(row, col, offset), int if dtype is None else exact(dtype)), device)


def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.hann_window(window_length, periodic, dtype=exact(dtype)), device, requires_grad)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return made(ops.hamming_window(window_length, periodic, dtype=exact(dtype)), device, requires_grad)


__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_dlpack", "from_numpy", "full", "full_like",
    "hamming_window", "hann_window", "linspace", "logspace", "ones", "ones_like", "range", "scalar_tensor", "tensor",
    "tril_indices", "triu_indices", "zeros", "zeros_like",
]  # fmt: skip
