"""What an object is made of, apart from the methods that Python code gave it."""

from __future__ import annotations

import functools
import operator
import re
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    NoneType,
    NotImplementedType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import numpy as np

from shapegrad.core import _spelling
from shapegrad.core.primitive import Primitive
from shapegrad.graph.python import _reads

_T = TypeVar("_T")

ABSENT, Hinted = _reads.ABSENT, _spelling.Hinted

ATOMS = frozenset({
    *(NoneType, bool, int, float, complex, str, bytes, range, EllipsisType, NotImplementedType),
    *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)),
})  # fmt: skip
"""Values, which hold no other object and never change."""
DICTS: tuple[type, ...] = (dict, OrderedDict, defaultdict)
SEQUENCES: tuple[type, ...] = (list, deque)
CONTAINERS: frozenset[type] = frozenset({*DICTS, *SEQUENCES, set, frozenset, tuple})

_IMMUTABLE = 1 << 8
_READ_IN_PARTS = (object, FunctionType, types.MethodType, functools.partial, weakref.ref)
"""Of these, each part that a call uses is read on its own."""
_SEALED: tuple[object, ...] = (
    *(type, slice, property, staticmethod, classmethod, ContextVar, re.Pattern, np.ufunc, np.str_, *ATOMS),
    *(operator.attrgetter, operator.itemgetter, operator.methodcaller, type(functools.cache(len)), type(np.sum)),
    *(types.ModuleType, types.CodeType, types.GenericAlias, types.UnionType, Primitive.__mro__[1], Hinted),
    *(BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType),
)
_SEALED_MODULES = ("typing", "decimal", "datetime", "numpy.dtypes")


def per_class(function: Callable[[type], _T]) -> Callable[[type], _T]:
    """Remember a function's result for as long as the class lives. A metaclass has no say in the lookup."""
    results: dict[int, tuple[object, _T]] = {}

    def remembered(kind: type) -> _T:
        key = id(kind)
        if key not in results:
            results[key] = weakref.ref(kind, functools.partial(results.pop, key)), function(kind)
        return results[key][1]

    return remembered


def is_python(function: object) -> bool:
    """Tell whether calling `function` only starts a frame, whose instructions can be followed."""
    return type(function) is FunctionType or type(function) is Hinted


def is_immutable(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE)


def native_base(kind: type) -> Any:
    """Return the first of a class's bases that is written in C: `object`, for an ordinary class."""
    return kind.__mro__[_native_position(kind)]


@per_class
def _native_position(kind: type) -> int:
    return next(position for position, base in enumerate(kind.__mro__) if _is_native(base))


def _is_native(kind: type) -> bool:
    if issubclass(kind, tuple):  # One in C, such as `sys.version_info`, has only names for its items.
        return kind is tuple
    if kind.__module__ == "typing" and kind.__name__ == "Generic":
        return False
    return is_immutable(kind) or any(
        (type(value) in (MethodDescriptorType, WrapperDescriptorType) and value.__objclass__ is kind)
        or (type(value) is BuiltinFunctionType and value.__self__ is kind)
        for value in vars(kind).values()
    )


def is_sealed(base: type) -> bool:
    """Tell whether C may look into an object of this C type unseen, because what it finds there never changes."""
    return base in _SEALED or issubclass(base, BaseException) or base.__module__ in _SEALED_MODULES


def holds_no_state(base: type) -> bool:
    """Tell whether an object of this C type changes only where the observer sees it."""
    return base in _READ_IN_PARTS or is_sealed(base)


def is_numpys(value: Any) -> bool:
    """Tell whether NumPy wrote this function, or this object's class. Its frames are not followed."""
    module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
    return str(module).partition(".")[0] == "numpy"


def filled_slots(value: object) -> list[tuple[Any, Any]]:
    """Return the descriptor and the value of each of an instance's `__slots__` that is set."""
    descriptors = (
        each
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for each in vars(base).values()
        if type(each) is MemberDescriptorType
    )
    return [(each, found) for each in descriptors if (found := _reads.slot(value, each)) is not ABSENT]


def contents(container: Any) -> tuple[Any, ...]:
    return _reads.contents(container, None)


def length(container: Any) -> int:
    return _reads.length(container, None)


def pairs(container: Any) -> list[tuple[Any, Any]]:
    return list(native_base(type(container)).items(container))


def snapshot(container: Any) -> Any:
    """Return a plain dict or list of what `container` holds."""
    return dict(pairs(container)) if issubclass(type(container), dict) else list(contents(container))


def refill(container: Any, items: Any) -> None:
    """Make `items`, which for a dict are pairs, all that `container` holds."""
    base = native_base(type(container))
    base.clear(container)
    if base in DICTS:
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)
