"""The array API standard's constants, its questions about dtypes, and `asarray`."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from shapegrad.core.creation import DEVICE, from_numpy, require_cpu, tensor
from shapegrad.core.dtypes import NAMES, SCALARS, DType, DTypeLike, as_dtype, kind_of
from shapegrad.core.tensor import Tensor
from shapegrad.ops.conversion import astype
from shapegrad.shapes.dtypes import default_of, promote, promote_weak
from shapegrad.shapes.errors import DTypeError
from shapegrad.shapes.spec import MAX_RANK

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

e: Final = math.e
inf: Final = math.inf
nan: Final = math.nan
pi: Final = math.pi
newaxis: Final = None

Kind: TypeAlias = str | DType | tuple[str | DType, ...]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """PyTorch's name for `smallest_normal`."""
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Tensor | DTypeLike) -> DType:
    return value.dtype if isinstance(value, Tensor) else as_dtype(value)


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """Return the limits of a float dtype, or of a complex one's parts, as Python numbers."""
    dtype = _dtype_of(type)
    if kind_of(dtype) not in "fc":
        raise DTypeError(f"finfo: the dtype must be float or complex, not {dtype}", hint="iinfo describes integers")
    if NAMES[dtype] == "bfloat16":  # NumPy does not know it, and `sg.compile` cannot follow ml_dtypes.
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    info = np.finfo(NAMES[dtype])
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), info.dtype)


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """Return the limits of an integer dtype, as Python numbers."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"iinfo: the dtype must be an integer, not {dtype}", hint="finfo describes floats")
    info = np.iinfo(NAMES[dtype])
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Tell whether `dtype` is of a kind: a dtype, a name such as "integral" or "real floating", or any in a tuple."""
    given = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(given, each) for each in kind)
    if isinstance(kind, str):
        return np.isdtype(np.float32 if kind_of(given) == "f" else given, kind)
    return given == as_dtype(kind)


def result_type(*operands: Tensor | DTypeLike | complex) -> DType:
    """Return the dtype in which tensors, dtypes and Python scalars combine."""
    weak = [default_of(SCALARS[type(each)]) for each in operands if type(each) in SCALARS]
    strong = [NAMES[_dtype_of(each)] for each in operands if type(each) not in SCALARS]  # type: ignore[arg-type]
    if not strong:
        raise ValueError("result_type: at least one tensor or dtype is needed")
    return as_dtype(reduce(promote_weak, weak, reduce(promote, strong)))


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Tell whether combining `from_` with the dtype `to` gives `to`."""
    return result_type(from_, to) == as_dtype(to)


def is_tensor(value: object, /) -> bool:
    """Tell whether `value` is a Tensor."""
    return isinstance(value, Tensor)


def asarray(
    obj: object, /, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """Return `obj` as a tensor. A tensor keeps its history, and an array or buffer is shared, unless it must be copied.

    `copy=True` always copies, and `copy=False` refuses to.
    """
    require_cpu(device)
    shared = obj if isinstance(obj, Tensor) else _shared(obj)
    if shared is not None and not copy and (dtype is None or shared.dtype == as_dtype(dtype)):
        return shared
    if copy is not None and not copy:
        raise ValueError(f"asarray: this {type(obj).__name__} cannot become such a tensor without a copy")
    return tensor(obj, dtype) if shared is None else astype(shared, shared.dtype if dtype is None else dtype)


def _shared(obj: object) -> Tensor | None:
    if isinstance(obj, np.generic):
        return None
    if not isinstance(obj, np.ndarray):
        try:
            obj = np.asarray(memoryview(obj))  # type: ignore[arg-type]
        except TypeError:
            return None
    return from_numpy(obj) if obj.dtype in NAMES else None


class NamespaceInfo:
    """What `sg.__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> Sequence[str]:
        return (DEVICE,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        require_cpu(device)
        kinds = {"real floating": "float", "complex floating": "complex", "integral": "int", "indexing": "int"}
        return {name: as_dtype(default_of(kind)) for name, kind in kinds.items()}

    def dtypes(self, *, device: str | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """Return the standard's dtypes of a kind, by name. float16 and bfloat16 are not among them."""
        require_cpu(device)
        standard = {name: dtype for dtype, name in NAMES.items() if name != "float16"}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}
