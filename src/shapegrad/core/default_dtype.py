"""The dtype of a float that nothing else decides."""

from shapegrad.core.dtypes import NAMES, DType, DTypeLike, as_dtype, kind_of
from shapegrad.core.primitive import forget_plans
from shapegrad.shapes.dtypes import DEFAULT_FLOAT
from shapegrad.shapes.errors import DTypeError


def set_default_dtype(dtype: DTypeLike, /) -> None:
    """Choose the dtype of new tensors and layers, of Python's floats, and of integers that are divided, in all threads.

    It is float32 until this is called. With float64, Python's complex numbers become complex128.
    """
    chosen = as_dtype(dtype)
    if kind_of(chosen) != "f":
        raise DTypeError(f"the default dtype must be bfloat16, float16, float32 or float64, not {chosen}")
    DEFAULT_FLOAT.settings += 1
    if NAMES[chosen] != DEFAULT_FLOAT.name:
        DEFAULT_FLOAT.name = NAMES[chosen]
        forget_plans()


def get_default_dtype() -> DType:
    """Return what `set_default_dtype` chose, or float32."""
    return as_dtype(float)
