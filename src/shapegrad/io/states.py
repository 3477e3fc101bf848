"""What `load_state_dict` may be given, besides our own tensors."""

from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.memory import host_values
from shapegrad.core.tensor import Tensor


class Unshared(dict[str, Any]):
    """A state that has just been read from a file. Nothing else holds its tensors, so they need not be copied."""


def as_array(value: Any) -> Array:
    """Return the values of any library's tensor. Another library's floats that NumPy lacks may become float32."""
    if isinstance(value, Tensor):
        return host_values(value)
    if hasattr(value, "detach") and hasattr(value, "is_floating_point"):  # PyTorch's, wherever it lives.
        value = value.detach().cpu().resolve_conj()
        if value.is_floating_point() and not str(value.dtype).endswith((".float16", ".float32", ".float64")):
            value = value.float()
    array = np.asarray(value)
    # JAX's narrow floats are dtypes of its own.
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 and "float" in array.dtype.name else array
