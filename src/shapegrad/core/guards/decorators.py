"""Putting a guard on a function. All the work waits for the first call, when forward references resolve."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from shapegrad.core.guards.namespace import enclosing_locals

_Guardable = TypeVar("_Guardable")

GUARD_MODULE = "<shapegrad guard>"
"""The `__name__` in a guard's globals, by which its functions and frames are known."""

_UNBUILT = compile("def guard(*args, **kwargs): return _sg_build()(*args, **kwargs)", GUARD_MODULE, "exec")


def guards_are_on() -> bool:
    return os.environ.get("SHAPEGRAD_CHECKS", "1").strip().lower() not in ("0", "false", "no", "off")


def checked(function: _Guardable, /) -> _Guardable:
    """Return the function with its arguments and result checked against their annotations at every call.

    On a class, this guards the methods that the class defines, and a dataclass's fields. A failure is a
    `jaxtyping.TypeCheckError`, and also a `ShapeError` or a `DTypeError` when a shape or a dtype is the cause.
    """
    return cast(_Guardable, _guard_member(function, None))


def _guard_member(target: object, owner: type | None) -> object:
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            if isinstance(member, FunctionType | classmethod | staticmethod | property) and name not in _UNGUARDED:
                setattr(target, name, _guard_member(member, target))
        return target
    if isinstance(target, classmethod | staticmethod):
        return type(target)(cast(Any, _guard_member(target.__func__, owner)))
    if isinstance(target, property):
        parts: list[Any] = [part and _guard_member(part, owner) for part in (target.fget, target.fset, target.fdel)]
        return property(parts[0], parts[1], parts[2], target.__doc__)
    if not callable(target):
        raise TypeError(f"checked takes a function or a class, not {type(target).__name__}")
    return _guard(target, owner)


_UNGUARDED = ("__annotate__", "__annotate_func__", "__new__")


def guard_forward(function: object, owner: type, /) -> Any:
    """Return a module's `forward` with a guard that checks its annotations if any of them has a shape string."""
    layer: object = function
    # Someone else's decorator may change the arguments or the result, which the annotations then do not describe.
    while isinstance(layer, FunctionType) and hasattr(layer, "__wrapped__"):
        if layer.__globals__.get("__name__", "").partition(".")[0] not in ("shapegrad", "contextlib"):
            return function
        layer = layer.__wrapped__
    return _guard(function, owner, only_if_shaped=True) if isinstance(layer, FunctionType) else function


def _guard(function: Any, owner: type | None, *, only_if_shaped: bool = False) -> object:
    inner = getattr(function, "__globals__", {})
    if inner.get("__name__") == GUARD_MODULE:
        # Asking for a guard gives more than a `forward` gets unasked.
        return _guard(function.__wrapped__, owner) if inner["_sg_only_if_shaped"] and not only_if_shaped else function
    if not guards_are_on() or getattr(function, "__no_type_check__", False):
        return function
    if not _is_annotated(function):
        return function

    outer = enclosing_locals(inspect.unwrap(function), owner)
    namespace: dict[str, Any] = {
        "__name__": GUARD_MODULE,
        "__tracebackhide__": True,
        "_sg_only_if_shaped": only_if_shaped,
    }
    exec(_UNBUILT, namespace)
    guard: FunctionType = namespace.pop("guard")

    def build() -> FunctionType:
        from shapegrad.core.guards.wrapper import specialize

        specialize(guard, function, outer, only_if_shaped=only_if_shaped)
        return guard

    namespace["_sg_build"] = build
    return functools.update_wrapper(guard, function)


def _is_annotated(function: Callable[..., object]) -> bool:
    # From Python 3.14, reading `__annotations__` evaluates them, which is too early for a forward reference.
    return bool(getattr(function, "__annotate__", None) or getattr(function, "__annotations__", None))
