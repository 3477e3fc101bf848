"""NumPy's ufuncs, and some of its functions, give a tensor for one of PyTorch's, and not an array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapegrad.core import numpy_dispatch
from shapegrad.core.mode import is_grad_enabled
from shapegrad.torch._creation import from_numpy
from shapegrad.torch._tensor import Tensor

_KEEP_THE_TYPE = frozenset([
    np.argmax, np.argmin, np.argpartition, np.argsort, np.around, np.clip, np.cumprod, np.cumsum, np.delete, np.insert,
    np.linalg.inv, np.linalg.pinv, np.moveaxis, np.repeat, np.reshape, np.round, np.searchsorted, np.squeeze,
    np.swapaxes, np.take, np.transpose,
])  # fmt: skip


def _call_ufunc(self: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    result = numpy_dispatch.call_ufunc(self, ufunc, method, *inputs, **kwargs)
    return _as_tensor(result, ufunc.__name__, inputs) if method == "__call__" and "out" not in kwargs else result


def _call_function(
    self: Tensor, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Mapping[str, Any], /
) -> Any:
    # `np.clip` ends in a ufunc, so any of its operands decides.
    is_first = (function is np.clip or (bool(args) and args[0] is self)) and kwargs.get("out") is None
    if is_first and function is np.nonzero:
        return self.nonzero()
    result = numpy_dispatch.call_function(self, function, types, args, kwargs)
    return _as_tensor(result, function.__name__, args) if is_first and function in _KEEP_THE_TYPE else result


def _as_tensor(result: Any, name: str, inputs: Sequence[Any]) -> Any:
    if isinstance(result, tuple):
        return tuple([_as_tensor(each, name, inputs) for each in result])
    if is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in inputs):
        raise RuntimeError(f"np.{name} would lose the gradient of a tensor; use torch's function, or detach() it")
    array = np.asarray(result)
    return from_numpy(array.view(np.uint8) if array.dtype == bool else array)


PROTOCOLS = {"__array_ufunc__": numpy_dispatch.UfuncHook(_call_ufunc), "__array_function__": _call_function}
