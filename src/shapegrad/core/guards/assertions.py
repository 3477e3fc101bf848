"""Statements about a shape in the middle of a function."""

from __future__ import annotations

import sys
import warnings
from collections import ChainMap
from typing import TYPE_CHECKING, TypeVar

from shapegrad.core.guards.decorators import guards_are_on
from shapegrad.shapes.annotation import free_names, parse_shape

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
    from shapegrad.core.guards.expressions import given_sizes, unchecked_message
    from shapegrad.core.guards.scope import share_with_function

    if not isinstance(shape, str):
        raise TypeError(f'assert_shape takes a shape string such as "b t d", not {type(shape).__name__}')
    if not hasattr(x, "shape"):
        raise TypeError(f"assert_shape takes a tensor, not {type(x).__name__}")

    frame = sys._getframe(1)
    bindings = Bindings({**frame.f_globals, **frame.f_locals} if "{" in shape else {}, {})
    sites: dict[int, tuple[set[str], set[str]]] = share_with_function(bindings, frame)
    if names := free_names(parse_shape(shape)):
        code, visible = frame.f_code, frame.f_locals
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: visible[name] for name in parameters if name in visible}
        bindings.given = given_sizes(names, arguments, ChainMap(visible, frame.f_globals))

    # In a loop, an assertion binds afresh the names that it was the first to bind.
    own_sizes, own_groups = sites.get(frame.f_lasti, (set(), set()))
    attempt = bindings.copy()
    attempt.sizes = {name: size for name, size in attempt.sizes.items() if name not in own_sizes}
    attempt.groups = {name: group for name, group in attempt.groups.items() if name not in own_groups}
    try:
        attempt.settle(lambda: attempt.match("the tensor", tuple(x.shape), shape))
    except ShapeCheckError as error:
        raise ShapeCheckError(f"assert_shape: {error.cause}", error.detail) from None
    for axis, name in sorted(attempt.postponed):
        warnings.warn(f"assert_shape: {unchecked_message(axis, name, attempt.sizes)}", stacklevel=2)
    own_sizes |= attempt.sizes.keys() - bindings.sizes.keys()
    own_groups |= attempt.groups.keys() - bindings.groups.keys()
    sites[frame.f_lasti] = (own_sizes, own_groups)
    bindings.update(attempt)
    return x
