"""Tensor's methods that are no top-level function: mostly PyTorch's short forms of other ops."""

import math
import sys
from collections.abc import Sequence
from types import ModuleType

from shapegrad.core.creation import DEVICE, require_cpu, tensor
from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.memory import array_of
from shapegrad.core.primitive import Operand
from shapegrad.core.row_major import as_if_row_major
from shapegrad.core.tensor import Tensor
from shapegrad.ops import creation, elementwise, manipulation, patterns, reduction
from shapegrad.ops.arguments import as_shape
from shapegrad.ops.conversion import astype, made_contiguous
from shapegrad.ops.inspection import API_VERSIONS
from shapegrad.shapes.axes import Axes
from shapegrad.shapes.errors import ShapeError


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """Return the module `shapegrad`, which follows the Python array API standard."""
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"the array API version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
    return sys.modules["shapegrad"]


def device(x: Tensor, /) -> str:
    """Always "cpu"."""
    return DEVICE


def to_device(x: Tensor, device: str, /, *, stream: None = None) -> Tensor:
    """Return `x`: the only device is "cpu"."""
    require_cpu(device)
    return x


def cpu(x: Tensor, /) -> Tensor:
    """Return `x`, which is on the CPU already."""
    return x


def to_dense(x: Tensor, /) -> Tensor:
    """Return a sparse gradient's values, with memory for each element. Any other tensor is returned as it is."""
    return x


def to(
    x: Tensor,
    target: Tensor | DTypeLike | None = None,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """Return `x` in a dtype, or in another tensor's: `x` itself if it has it and `copy` is false."""
    require_cpu(device)
    if isinstance(target, Tensor):
        dtype = target.dtype
    elif isinstance(target, str) and target.startswith((DEVICE, "cuda", "mps")):
        require_cpu(target)
    elif target is not None:
        dtype = target
    return astype(x, x.dtype if dtype is None else dtype, copy=copy)


def type_as(x: Tensor, other: Tensor, /) -> Tensor:
    """Return `x` in the dtype of `other`."""
    return astype(x, other.dtype, copy=False)


def to_dtype(x: Tensor, dtype: DTypeLike, /) -> Tensor:
    """Return `x` in `dtype`, without a copy if it has it already."""
    return astype(x, dtype, copy=False)


def to_bool(x: Tensor, /) -> Tensor:
    """Return `x` as bool, without a copy if it is that already."""
    return astype(x, "bool", copy=False)


def to_int32(x: Tensor, /) -> Tensor:
    """Return `x` as int32, without a copy if it is that already."""
    return astype(x, "int32", copy=False)


def to_int64(x: Tensor, /) -> Tensor:
    """Return `x` as int64, without a copy if it is that already."""
    return astype(x, "int64", copy=False)


def to_bfloat16(x: Tensor, /) -> Tensor:
    """Return `x` as bfloat16, without a copy if it is that already."""
    return astype(x, "bfloat16", copy=False)


def to_float16(x: Tensor, /) -> Tensor:
    """Return `x` as float16, without a copy if it is that already."""
    return astype(x, "float16", copy=False)


def to_float32(x: Tensor, /) -> Tensor:
    """Return `x` as float32, without a copy if it is that already."""
    return astype(x, "float32", copy=False)


def to_float64(x: Tensor, /) -> Tensor:
    """Return `x` as float64, without a copy if it is that already."""
    return astype(x, "float64", copy=False)


def numel(x: Tensor, /) -> int:
    """Return the number of elements, as `size` does."""
    return math.prod(x.shape)


def dim(x: Tensor, /) -> int:
    """Return the number of axes, as `ndim` does."""
    return x.ndim


def element_size(x: Tensor, /) -> int:
    """Return the number of bytes in one element."""
    return x.dtype.itemsize


def is_floating_point(x: Tensor, /) -> bool:
    """Tell whether the dtype is bfloat16, float16, float32 or float64."""
    return kind_of(x.dtype) == "f"


def is_complex(x: Tensor, /) -> bool:
    """Tell whether the dtype is complex64 or complex128."""
    return x.dtype.kind == "c"


def is_contiguous(x: Tensor, /) -> bool:
    """Tell whether the elements lie in memory in row-major order, without gaps."""
    return array_of(x).flags.c_contiguous


def contiguous(x: Tensor, /) -> Tensor:
    """Return `x` if it is contiguous, and otherwise a copy that is."""
    # A permutation that undoes a kernel's layout is contiguous by chance, and the program counts on a copy.
    return x if is_contiguous(x) and as_if_row_major(array_of(x)).flags.c_contiguous else made_contiguous(x)


def permute(x: Tensor, /, *axes: int | Sequence[int]) -> Tensor:
    """Return a view whose axis `i` is axis `axes[i]` of `x`. The axes come as a tuple or one by one."""
    return manipulation.permute_dims(x, as_shape(axes))


def reshape_as(x: Tensor, other: Tensor, /) -> Tensor:
    """Return the elements of `x`, in order, in the shape of `other`."""
    return manipulation.reshape(x, other.shape)


def view_as(x: Tensor, other: Tensor, /) -> Tensor:
    """Return a view of the elements of `x`, in order, in the shape of `other`."""
    return manipulation.view(x, other.shape)


def expand_as(x: Tensor, other: Tensor, /) -> Tensor:
    """Return a view of `x` stretched to the shape of `other`."""
    return manipulation.broadcast_to(x, other.shape)


def sum_to_size(x: Tensor, /, *shape: int | Sequence[int]) -> Tensor:
    """Return `x` summed down to `shape`, which must broadcast to the shape of `x`."""
    sizes = as_shape(shape)
    if manipulation.broadcast_shapes(sizes, x.shape) != x.shape:
        raise ShapeError(f"sum_to_size: {sizes} does not broadcast to {x.shape}")
    return reduction.sum_to_shape(x, sizes)


def where(x: Tensor, /, condition: Tensor, other: Operand) -> Tensor:
    """Return `x` where the boolean `condition` holds, and `other` elsewhere."""
    return elementwise.where(condition, x, other)


def clamp_min(x: Tensor, /, min: Operand) -> Tensor:
    """Return `clip(x, min=min)`."""
    return elementwise.clip(x, min=min)


def clamp_max(x: Tensor, /, max: Operand) -> Tensor:
    """Return `clip(x, max=max)`."""
    return elementwise.clip(x, max=max)


def tile(x: Tensor, /, *repetitions: int | Sequence[int]) -> Tensor:
    """Return whole copies of `x`, as many along each axis as `repetitions` says, given as a tuple or one by one."""
    return patterns.tile(x, as_shape(repetitions))


def flip(x: Tensor, /, *axes: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Return a copy of `x` with some axes reversed, given as a tuple, one by one, or as `axis`. By default all are."""
    if axes and axis is not None:
        raise TypeError("flip: the axes are given twice")
    return patterns.flip(x, as_shape(axes) if axes else axis)


def select(x: Tensor, /, axis: int, index: int) -> Tensor:
    """Return a view of one entry of `axis`, without that axis."""
    return manipulation.along(x, axis, index)


def new_full(
    x: Tensor,
    /,
    shape: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `fill_value` in `shape`, by default in the dtype of `x`."""
    dtype = x.dtype if dtype is None else dtype
    return creation.full(shape, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)


def new_zeros(
    x: Tensor,
    /,
    *shape: int | Sequence[int],
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return zeros in `shape`, by default in the dtype of `x`."""
    return new_full(x, as_shape(shape), 0, dtype=dtype, device=device, requires_grad=requires_grad)


def new_ones(
    x: Tensor,
    /,
    *shape: int | Sequence[int],
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ones in `shape`, by default in the dtype of `x`."""
    return new_full(x, as_shape(shape), 1, dtype=dtype, device=device, requires_grad=requires_grad)


def new_tensor(
    x: Tensor,
    /,
    data: object,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a copy of `data`, by default in the dtype of `x`."""
    return tensor(data, x.dtype if dtype is None else dtype, requires_grad, device=device)


def add(x: Tensor, other: Operand, /, *, alpha: float = 1) -> Tensor:
    """Return `x + alpha * other`."""
    return elementwise.add(x, other if alpha == 1 else other * alpha)


def sub(x: Tensor, other: Operand, /, *, alpha: float = 1) -> Tensor:
    """Return `x - alpha * other`."""
    return elementwise.subtract(x, other if alpha == 1 else other * alpha)


def ravel(x: Tensor, /) -> Tensor:
    """Return the elements of `x`, in order, as a vector."""
    return manipulation.flatten(x)


def nbytes(x: Tensor, /) -> int:
    """The number of bytes in all elements."""
    return numel(x) * x.dtype.itemsize
