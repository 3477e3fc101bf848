"""Errors that answer PyTorch's spelling with ours. Nothing here makes a call work that would have failed.

Python refuses a keyword before a function's body begins, so the hint comes from a wrapper around the public name. The
functions themselves, which the library calls and the checker reads, are plain.
"""

from __future__ import annotations

import functools
import inspect
import opcode
import sys
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any

from shapegrad.core import _spelling

_RENAMED = {
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes"),
    "dimension": ("axis",),
    "keepdim": ("keepdims",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "start_dim": ("start",),
    "end_dim": ("end",),
    "diagonal": ("k",),
    "shifts": ("shift",),
    "steps": ("num",),
    "end": ("stop",),
    "size": ("shape",),
    "split_size": ("size",),
    "split_size_or_sections": ("size",),
    "gradient": ("dy",),
}
"""PyTorch's keywords, and what a function of ours may call the same parameter."""

_ADVICE = {
    "unbiased": "write `correction=1` for `unbiased=True`; the default here is 0",
    "as_tuple": "`nonzero` always gives a tuple, and `argwhere` one tensor",
    "return_counts": "use `sg.unique_counts`",
    "return_inverse": "use `sg.unique_inverse`",
    "size_average": 'write `reduction="mean"`, `"sum"` or `"none"`',
    "reduce": 'a loss takes `reduction="none"`, and a scatter is `scatter_add` or `scatter_reduce`',
    "device": "leave out `device`: the only one is the CPU",
    "out": "assign the result instead: `out[...] = result`",
    "inputs": "`sg.gradients(y)` gives the gradients without adding to any `.grad`",
}
"""For PyTorch's keywords that have no twin here."""

_OURS = {"axis", "axes", "axis1", "keepdims", "k", "start", "shift", "num", "shape", "dy", "first", "reduction"}
_ALSO = {"nonzero", "unique_values"}
"""A function is wrapped if it has one of the first set of parameters, or one of the second set of names."""

VALUES_ONLY = (
    "`sort`, `max`, `min` and `median` give the values alone, not `(values, indices)`; "
    "the indices come from `argsort`, `argmax` and `argmin`, and `topk` gives both"
)

_ABSENT = {
    "values": VALUES_ONLY,
    "indices": VALUES_ONLY,
    "repeat": "PyTorch's `x.repeat(2, 1)` is `x.tile(2, 1)`, and NumPy's `repeat` is `repeat_interleave`",
    "cuda": "tensors are on the CPU, so leave the call out",
    "grad_fn": "`is_leaf` and `requires_grad` tell whether a tensor has a history",
    "squeeze_": "a shape does not change in place: write `x = x.squeeze(...)`",
    "unsqueeze_": "a shape does not change in place: write `x = x.unsqueeze(...)`",
}
"""PyTorch's attributes of a tensor."""

_SIZE_CALLED = (
    "`size` is the number of elements, not a method: write `x.shape` for `x.size()`, and `x.shape[0]` for `x.size(0)`"
)


@functools.cache
def hinted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, made to give our spelling where a call does not bind."""
    return _spelling.Hinted(function, _explain, lambda wrapper: (hinted, (wrapper.__wrapped__,)))


def with_hints(value: Any) -> Any:
    """Return `value`, wrapped if it is a function that PyTorch spells differently."""
    if type(value) is not FunctionType:
        return value
    code = value.__code__
    parameters = code.co_varnames[
        : code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    ]
    return hinted(value) if value.__name__ in _ALSO or not _OURS.isdisjoint(parameters) else value


def add_hints(module_name: str) -> None:
    """Wrap the public functions of a module, and the constructors of its classes."""
    module = sys.modules[module_name]
    for name in filter(vars(module).__contains__, module.__all__):
        value = getattr(module, name)
        if not isinstance(value, type):
            setattr(module, name, with_hints(value))
        elif value.__module__.startswith(module_name):
            owner = next(base for base in value.__mro__ if "__init__" in vars(base))
            if type(constructor := vars(owner)["__init__"]) is FunctionType:
                type.__setattr__(owner, "__init__", hinted(constructor))


def is_unbound(error: Exception) -> bool:
    """Tell whether an error was raised before the function's body began: its arguments did not bind."""
    return type(error) is TypeError and error.__traceback__ is None


def _explain(function: Callable[..., Any], error: Exception, values: object, keywords: Sequence[str] = ()) -> Exception:
    if is_unbound(error):
        error.args = (_message(function, error, keywords),)
    return error


def _message(function: Callable[..., Any], error: Exception, keywords: Sequence[str]) -> str:
    parameters = inspect.signature(function).parameters
    by_keyword = [
        name for name, each in parameters.items() if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    hints = [_hint(keyword, parameters, by_keyword) for keyword in keywords if keyword not in by_keyword]
    bare = [each.replace(annotation=each.empty) for each in parameters.values() if each.name != "self"]
    return "; ".join([str(error), *(dict.fromkeys(filter(None, hints)) or [f"it takes {inspect.Signature(bare)}"])])


def _hint(keyword: str, parameters: Collection[str], by_keyword: Collection[str]) -> str | None:
    ours = next((name for name in _RENAMED.get(keyword, ()) if name in parameters), None)
    if ours in by_keyword:
        return f"write `{ours}=` for `{keyword}=`"
    if ours is not None or keyword in parameters or (keyword in ("dim0", "dim1") and "first" in parameters):
        return f"pass `{keyword}` by position"
    return _ADVICE.get(keyword)


class Absent:
    """An attribute that PyTorch's tensors have and ours lack. Unlike `__getattr__`, it slows no other attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Absent:
        if instance is None:
            return self
        name = self._name
        raise AttributeError(f"{type(instance).__name__!r} object has no attribute {name!r}; {_ABSENT[name]}")


def add_attribute_hints(kind: type[Any]) -> None:
    """Give the tensor type its messages for `x.size(0)`, `x.values` and their like."""
    for name in _ABSENT:
        setattr(kind, name, Absent(name))
    type.__setattr__(kind, "__dir__", _without_absent)
    kind.size = property(_spelling.uncalled(kind.size.fget, _SIZE_CALLED), doc=kind.size.__doc__)


def _without_absent(self: object) -> list[str]:
    return [name for name in object.__dir__(self) if name not in _ABSENT or hasattr(self, name)]


def is_unpacking_pair() -> bool:
    """Tell whether the caller's caller is at a statement such as `values, indices = x`."""
    frame = sys._getframe(1).f_back
    if frame is None:
        return False
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] == bytes([opcode.opmap["UNPACK_SEQUENCE"], 2])
