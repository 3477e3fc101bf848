"""`numpy.ndarray`: its attributes, methods, operators and indexing."""

from __future__ import annotations

import functools
from collections.abc import Callable

from shapegrad.checker.interp import arrays, calls, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.numpy import bridge, functions, manipulation  # noqa: F401  (they register what the methods are)
from shapegrad.checker.libraries.numpy.bridge import NUMPY
from shapegrad.checker.libraries.shapegrad import indexing, tensors
from shapegrad.checker.values.kinds import MISSING, Tensor, Value, is_sequence
from shapegrad.checker.values.objects import Native, Partial

_FUNCTIONS = frozenset(
    [
        "sum",
        "prod",
        "mean",
        "std",
        "var",
        "max",
        "min",
        "argmax",
        "argmin",
        "any",
        "all",
        "cumsum",
        "cumprod",
        "clip",
        "round",
        "squeeze",
        "swapaxes",
        "ravel",
        "repeat",
        "take",
        "dot",
        "diagonal",
        "trace",
        "nonzero",
        "argsort",
        "copy",
        "conj",
    ]
)
"""The methods that are the function of the same name."""
_PROPERTIES = {"T": "transpose", "real": "real", "imag": "imag"}
_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "mod", "pow": "power", "matmul": "matmul", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}
_UNREFLECTED = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "pos": "positive", "invert": "negative", "abs": "abs"},
}


def _numpy(name: str) -> Callable[..., Value]:
    return stubs.CALLS[f"numpy.{name}"].function


def _gathered(name: str, frame: Frame, x: Value, /, *sizes: Value) -> Value:
    """Serves the methods that take a tuple, or its items one by one."""
    listed = sizes[0] if len(sizes) == 1 and (is_sequence(sizes[0]) or sizes[0] is None) else sizes
    return _numpy(name)(frame, x, listed if sizes else None)


def _in_place(name: str, frame: Frame, x: Tensor, other: Value) -> Tensor:
    indexing.write(frame, bridge.array(frame, x), (), bridge.array(frame, _numpy(name)(frame, x, other)))
    return x


def _index(frame: Frame, x: Value, key: Value) -> Value:
    return bridge.as_numpy(indexing.index(frame, x, key), bridge.first([x]))


def _write(frame: Frame, x: Tensor, key: Value, value: Value) -> None:
    indexing.write(frame, bridge.array(frame, x), key, value)
    arrays.forget_values(frame, x)


def _astype(frame: Frame, x: Tensor, dtype: Value, **options: Value) -> Tensor:
    return Tensor(bridge.array(frame, x).shape, bridge.dtype_of(dtype), library=NUMPY)


def _resize(frame: Frame, x: Tensor, /, *sizes: Value, **options: Value) -> None:
    x.shape = None  # It changes in place, for all who hold it.


_METHODS: dict[str, Callable[..., Value]] = {
    "__getitem__": _index,
    "__setitem__": _write,
    "astype": _astype,
    "item": tensors.item,
    "tolist": tensors.to_list,
    "reshape": functools.partial(_gathered, "reshape"),
    "transpose": functools.partial(_gathered, "transpose"),
    "flatten": _numpy("ravel"),
    "resize": _resize,
    "fill": lambda frame, x, value: None,
    "sort": lambda frame, x, axis=-1: None,
    **{name: _numpy(name) for name in _FUNCTIONS},
    **{f"__{method}__": _numpy(name) for method, name in (_OPERATORS | _UNREFLECTED).items()},
    **{
        f"__r{method}__": lambda frame, x, other, name=name: _numpy(name)(frame, other, x)
        for method, name in _OPERATORS.items()
    },
    **{f"__i{method}__": functools.partial(_in_place, name) for method, name in _OPERATORS.items()},
}


class _Arrays:
    def attribute(self, frame: Frame, x: Tensor, name: str) -> Value:
        if name in ("shape", "ndim", "size", "dtype"):
            return tensors.describe(frame, x, name)
        if name in _PROPERTIES:
            return calls.call(frame, stubs.external(f"numpy.{_PROPERTIES[name]}"), [x], {})
        if name == "mT":
            return calls.call(frame, stubs.external("numpy.swapaxes"), [x, -1, -2], {})
        method = self.method(frame, name)
        return method if method is MISSING else Partial(method, (x,))

    def method(self, frame: Frame, name: str) -> Value:
        word = name.strip("_")
        title = _OPERATORS.get(word) or _OPERATORS.get(word[1:]) or word
        return Native(_METHODS[name], title) if name in _METHODS else MISSING


stubs.ARRAYS[NUMPY] = _Arrays()
stubs.ARRAY_TYPES.update(dict.fromkeys(("numpy.ndarray", "numpy.typing.NDArray"), NUMPY))
stubs.stub("numpy.shape")(lambda frame, x: tensors.describe(frame, bridge.array(frame, x), "shape"))
stubs.stub("numpy.ndim")(lambda frame, x: tensors.describe(frame, bridge.array(frame, x), "ndim"))
