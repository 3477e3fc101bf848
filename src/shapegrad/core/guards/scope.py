"""jaxtyping's stack of bindings, which `isinstance(x, Float[...])` reads. This is all that we use of its internals."""

from typing import Any

from jaxtyping import _storage as storage

from shapegrad.core.guards.bindings import Groups, Sizes

Memo = tuple[Sizes, Groups, dict[str, Any], dict[str, Any]]
"""Sizes, groups, PyTree structures and arguments."""

STACK_SOURCE = "_sg_storage._shape_storage.memo_stack"
"""`memo_stack()` for generated code. It raises AttributeError until `memo_stack` has been called on the thread."""

__all__ = ["STACK_SOURCE", "Memo", "memo_stack", "storage"]


def memo_stack() -> list[Memo]:
    stack: list[Memo] = vars(storage._shape_storage).setdefault("memo_stack", [])
    return stack
