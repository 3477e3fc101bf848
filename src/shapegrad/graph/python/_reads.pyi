from collections.abc import Callable
from typing import Any, Self, final

ABSENT: Any
"""What a getter gives where there is nothing."""

def item(owner: Any, key: Any, /) -> Any:
    """Of a dict, a list or a tuple."""

def slot(owner: Any, descriptor: Any, /) -> Any: ...
def contents(owner: Any, key: None, /) -> tuple[Any, ...]:
    """A container's items, or a dict's keys, in order."""

def length(owner: Any, key: None, /) -> int: ...
def is_filled(owner: Any, key: None, /) -> bool: ...
def has(owner: Any, key: Any, /) -> bool:
    """Of a dict or a set."""

def cell(owner: Any, key: None, /) -> Any: ...
def kind(owner: Any, key: None, /) -> Any: ...
def attributes(owner: Any, key: None, /) -> Any:
    """An instance's `__dict__`."""

def lookup(owner: type, name: str, /) -> Any:
    """What a class or its first base with `name` holds, unbound."""

def layout(array: Any, key: None, /) -> tuple[int, ...]:
    """A code for the dtype and the flags, then the sizes, then those strides that matter, in elements."""

def same(left: object, right: object, /) -> bool:
    """Numbers, strings and tuples count by their bits, and all else by identity."""

def is_generic_getattr(method: object, /) -> bool:
    """Tell whether a `__getattribute__` is that of `object`, under whatever name."""

@final
class Table:
    """Rows of `(getter, owner, key, expected)`. Where the owner is a class or a dict, the getter reads nothing else."""

    def __new__(cls, rows: tuple[tuple[Callable[[Any, Any], Any], Any, Any, Any], ...], /) -> Self: ...
    def first_failure(self) -> int | None: ...
