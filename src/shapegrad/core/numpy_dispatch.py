"""What NumPy's ufuncs and functions do with tensors: they get plain arrays, and their writes are noticed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shapegrad.core.clock import mark_written
from shapegrad.core.mirrors import propagate
from shapegrad.core.mode import is_grad_enabled
from shapegrad.core.tensor import Tensor

_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
}
_COMPARISONS = {
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
"""NumPy turns `array + tensor` into `np.add(array, tensor)`. These methods of the tensor then give the result."""

_WRITE_TO_FIRST = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
_FIRST_NAMES = ("a", "arr", "dst", "x")
_WITHOUT_SIGNATURE: dict[object, tuple[str, ...]] = {
    np.concatenate: ("arrays", "axis", "out"),
    np.dot: ("a", "b", "out"),
}
"""Written in C, and before NumPy 2.4 without a signature."""


def _call_operator(self: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    _last_lookup.place = None
    if method == "__call__" and not kwargs and len(inputs) == 2 and isinstance(inputs[0], (np.ndarray, np.generic)):
        if ufunc in _REFLECTED:
            return getattr(self, _REFLECTED[ufunc])(inputs[0])
        if ufunc in _COMPARISONS:
            # A NumPy scalar has become a 0-d array on the way, and must still count as a Python number.
            return getattr(self, _COMPARISONS[ufunc])(np.asarray(inputs[0])[()] if inputs[0].ndim == 0 else inputs[0])
    return call_ufunc(self, ufunc, method, *inputs, **kwargs)


def call_ufunc(self: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    _last_lookup.place = None
    if method == "__call__" and not kwargs:
        call = f"np.{ufunc.__name__}()"
        return ufunc(*[each._share(call, may_write=False) if isinstance(each, Tensor) else each for each in inputs])
    outputs = kwargs.get("out", ())
    if _is_in_place(inputs, outputs) and is_grad_enabled() and any(each.requires_grad for each in _tensors(inputs)):
        raise TypeError(
            f"np.{ufunc.__name__}: a NumPy array cannot be updated in place from a tensor that requires a gradient, "
            "which would be lost; write `a = a + tensor`, or detach() the tensor"
        )
    written = _tensors(inputs[:1] if method == "at" else outputs)
    return _call(getattr(ufunc, method), ufunc.__name__, inputs, kwargs, written)


def call_function(
    self: Tensor, function: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Mapping[str, Any], /
) -> Any:
    """Run the function itself, which would call our methods with keywords such as `out` if it were given tensors."""
    named = dict(zip(_positional_names(function), args, strict=False)) | dict(kwargs)
    written = [named.get("out")]
    if (
        function in _WRITE_TO_FIRST
        or named.get("overwrite_input")
        or (function is np.nan_to_num and not named.get("copy", True))
    ):
        written.append(args[0] if args else next(kwargs[name] for name in _FIRST_NAMES if name in kwargs))
    implementation = getattr(function, "_implementation", function)
    return _call(implementation, function.__name__, args, kwargs, _tensors(written))


def _is_in_place(inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    return bool(outputs) and outputs[0] is inputs[0] and isinstance(inputs[0], np.ndarray)


def _tensors(values: Iterable[object]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


@functools.cache
def _positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):
        return tuple(inspect.signature(function).parameters)
    return _WITHOUT_SIGNATURE.get(function, ())


def _call(
    function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any], written: list[Tensor]
) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value._share(f"np.{name}()")
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(plain, value))
        return value

    args, kwargs = plain(args), {key: plain(value) for key, value in kwargs.items()}
    if not written:
        return function(*args, **kwargs)
    # `ufunc.at` does not heed an array's being read-only.
    if any(each.requires_grad or not each._array.flags.writeable for each in written):
        raise ValueError(f"np.{name}: the tensor is read-only: it requires a gradient, is broadcast or overlaps itself")
    arrays = [each._array for each in written]
    mark_written(*arrays)
    result = function(*args, **kwargs)
    propagate(arrays)
    return result


_last_lookup = threading.local()


class UfuncHook:
    """Tells `array + tensor`, which is a tensor, from `np.add(array, tensor)`, which is an array.

    NumPy makes the same call for both, but for an operator it has already looked this hook up once, to see whether to
    give way. It looks on the type. A masked array looks on the tensor, and gives way only if it finds none.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call, self._tells_apart = call, _operators_look_twice()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError("__array_ufunc__")
        frame = sys._getframe().f_back
        place = (id(frame), frame and frame.f_lasti)
        earlier, _last_lookup.place = getattr(_last_lookup, "place", None), place
        return _call_operator if earlier == place or not self._tells_apart else self._call


def _operators_look_twice() -> bool:
    """Under a NumPy where they do not, every call counts as an operator, so that no gradient is lost."""
    lookups = []

    class Counter:
        def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
            lookups.append(owner)
            return lambda *inputs: None

    np.zeros(0) + type("Probe", (), {"__array_ufunc__": Counter()})()
    return len(lookups) > 1


PROTOCOLS: dict[str, object] = {
    "__array_ufunc__": UfuncHook(call_ufunc),
    "__array_function__": call_function,
}
