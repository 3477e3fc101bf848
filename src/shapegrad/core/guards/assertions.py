"""Statements about a shape in the middle of a function."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeVar

from shapegrad.core.guards.decorators import GUARD_MODULE, guards_are_on

if TYPE_CHECKING:
    from shapegrad.core.tensor import Tensor

_Value = TypeVar("_Value")
_Tensor = TypeVar("_Tensor", bound="Tensor")


def reveal_shape(x: _Value, /) -> _Value:
    """Return `x`. The checker reports the shape that it has worked out, as a note."""
    return x


def assert_shape(x: _Tensor, shape: str, /) -> _Tensor:
    """Return `x` if it fits the shape string, and raise `ShapeError` if not. The checker takes the shape as a fact.

    In a guarded function, names keep the sizes that the signature and earlier assertions gave them. `{...}` is
    worked out from the caller's variables.
    """
    __tracebackhide__ = True
    if not guards_are_on():
        return x
    from shapegrad.core.guards.bindings import Bindings
    from shapegrad.core.guards.errors import ShapeCheckError
    from shapegrad.core.guards.scope import memo_stack

    if not isinstance(shape, str):
        raise TypeError(f'assert_shape takes a shape string such as "b t d", not {type(shape).__name__}')
    if not hasattr(x, "shape"):
        raise TypeError(f"assert_shape takes a tensor, not {type(x).__name__}")

    frame = sys._getframe(1)
    bindings = Bindings({**frame.f_globals, **frame.f_locals} if "{" in shape else {})
    # Names belong to one function: an unguarded helper does not see those of the guarded function that called it.
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    sites: dict[int, tuple[set[str], set[str]]] = {}
    if caller in (GUARD_MODULE, "jaxtyping._decorator") and memo_stack():
        bindings.sizes, bindings.groups, _, arguments = memo_stack()[-1]
        sites = arguments.setdefault("<assertions>", sites)

    # In a loop, an assertion binds afresh the names that it was the first to bind.
    own_sizes, own_groups = sites.get(frame.f_lasti, (set(), set()))
    attempt = bindings.copy()
    attempt.sizes = {name: size for name, size in attempt.sizes.items() if name not in own_sizes}
    attempt.groups = {name: group for name, group in attempt.groups.items() if name not in own_groups}
    try:
        for _pass in range(2):
            attempt.match("the tensor", tuple(x.shape), shape)
            if not attempt.postponed:
                break
    except ShapeCheckError as error:
        raise ShapeCheckError(f"assert_shape: {error.cause}", error.detail) from None
    own_sizes |= attempt.sizes.keys() - bindings.sizes.keys()
    own_groups |= attempt.groups.keys() - bindings.groups.keys()
    sites[frame.f_lasti] = (own_sizes, own_groups)
    bindings.update(attempt)
    return x
