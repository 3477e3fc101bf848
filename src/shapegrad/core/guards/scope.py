"""jaxtyping's stack of bindings, which `isinstance(x, Float[...])` reads.

It is private to jaxtyping. No other file knows where it is or how it is laid out, and this one tries it before use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import import_module, metadata
from types import FrameType
from typing import Any

import jaxtyping
import numpy as np

from shapegrad.core.guards.bindings import Bindings, Groups, Sizes
from shapegrad.core.guards.decorators import GUARD_MODULE

_Memo = tuple[Sizes, Groups, dict[str, Any], dict[str, Any]]
"""Sizes, groups, PyTree structures and arguments."""

CALL_SOURCE = """\
    try:
        _sg_stack = _sg_storage.memo_stack
    except _sg_Exception:
        _sg_stack = _sg_memo_stack()
    _sg_stack.append(({bindings}.sizes.copy(), {bindings}.groups.copy(), {bindings}.structures.copy(), {arguments}))
    try:
        {call}
    finally:
        _sg_stack.pop()"""
"""Makes a call with some bindings on the stack, in generated code whose globals include `call_globals()`."""


def call_globals() -> dict[str, object]:
    return {"_sg_storage": _storage(), "_sg_memo_stack": _memo_stack, "_sg_Exception": Exception}


def run_with(bindings: Bindings, check: Callable[[], bool]) -> bool:
    """Return the verdict of a check of jaxtyping's own, which sees `bindings` and adds to them."""
    stack = _memo_stack()
    stack.append((bindings.given | bindings.sizes, bindings.groups, bindings.structures, dict(bindings.variables)))
    try:
        return check()
    finally:
        # After a failed attempt, such as at one side of a union, jaxtyping has put other dicts in their place.
        sizes, bindings.groups, bindings.structures, _ = stack.pop()
        bindings.sizes = {name: size for name, size in sizes.items() if name not in bindings.given}


def share_with_function(bindings: Bindings, frame: FrameType) -> dict[Any, Any]:
    """Make `bindings` those of the call that runs in `frame`, and return a dict that lasts as long as that call.

    Names belong to one function: an unguarded helper does not see those of the guarded function that called it.
    """
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    if caller not in (GUARD_MODULE, "jaxtyping._decorator") or not _memo_stack():
        return {}
    bindings.sizes, bindings.groups, _, arguments = _memo_stack()[-1]
    notes: dict[Any, Any] = arguments.setdefault("<shapegrad>", {})
    return notes


def _memo_stack() -> list[_Memo]:
    stack: list[_Memo] = vars(_storage()).setdefault("memo_stack", [])
    return stack


@functools.cache
def _storage() -> object:
    try:
        storage = import_module("jaxtyping._storage")._shape_storage
        _try_out(vars(storage).setdefault("memo_stack", []))
    except Exception as error:
        raise RuntimeError(
            f"guards share axis sizes with jaxtyping through its private storage, which has changed in jaxtyping "
            f"{metadata.version('jaxtyping')} ({type(error).__name__}: {error}). Upgrade shapegrad, or "
            "pip install 'jaxtyping<=0.3.11', or turn guards off with SHAPEGRAD_CHECKS=0"
        ) from error
    return storage


def _try_out(stack: list[_Memo]) -> None:
    """Raise unless jaxtyping reads what we put on the stack, and writes where we look."""
    shaped: Any = jaxtyping.Shaped
    annotation = shaped[np.ndarray, "n {k} *group new"]
    stack.append(({"n": 1}, {"group": (False, (3,))}, {}, {"k": 2}))
    try:
        verdicts = [isinstance(np.empty(shape), annotation) for shape in [(5, 2, 3, 4), (1, 2, 5, 4), (1, 2, 3, 4)]]
    finally:
        sizes = stack.pop()[0]
    if verdicts != [False, False, True] or sizes.get("new") != 4:
        raise LookupError("it does not use that storage")
