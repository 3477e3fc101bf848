"""Giving a tensor type the methods that higher layers define."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

_T = TypeVar("_T")

if TYPE_CHECKING:

    class read_only(Generic[_T]):
        """`property`, with the getter's result as its type."""

        def __init__(self, getter: Callable[[Any], _T]) -> None: ...
        def __get__(self, instance: object, owner: type | None = None) -> _T: ...

else:
    read_only = property


def add_methods(kind: type, table: type, wrap: Callable[[Any], Any]) -> None:
    """Copy the members of the class `table` to `kind`, each through `wrap`."""
    for name, member in vars(table).items():
        if callable(member) or not name.startswith("__"):
            setattr(kind, name, wrap(member))
