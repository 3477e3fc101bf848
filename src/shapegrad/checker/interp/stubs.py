"""The one interface between the interpreter and the libraries whose source it does not read.

The packages in `libraries/` fill these tables when they are imported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.checker.values.objects import External, Native
from shapegrad.shapes.annotation import CATEGORIES

if TYPE_CHECKING:
    from shapegrad.checker.interp.path import Frame

_Stub = TypeVar("_Stub", bound=Callable[..., Value])


class ArrayLibrary(Protocol):
    """A library with a type of array. Operators and indexing are the attributes `__add__`, `__getitem__` and so on."""

    def attribute(self, frame: Frame, x: Tensor, name: str) -> Value:
        """Return an attribute of an array, or `MISSING`."""

    def method(self, frame: Frame, name: str) -> Value:
        """Return a method as the type itself holds it, or `MISSING`."""


ARRAYS: dict[str, ArrayLibrary] = {}
ARRAY_TYPES: dict[str, str] = {}
"""For the dotted name of each class of array, its library."""
VALUES: dict[str, Value] = {}
"""Constants, classes, and those functions and methods of our own whose source is passed over."""
CALLS: dict[str, Native] = {}
"""What calling an external does. A name that ends in `.*` serves the rest of its module."""
METHODS: dict[type, Callable[[Value, str], Value]] = {}
"""For Python's own containers, by the type of their abstract value: what finds a bound method."""
PACKAGES: dict[str, Callable[[str], Value]] = {}
"""For the start of a dotted name, what stands for the modules under it."""

_SYNONYMS = {"typing_extensions": "typing", "collections.abc": "typing", "beartype.typing": "typing"}


def stub(*names: str, takes_runs: bool = False) -> Callable[[_Stub], _Stub]:
    """Register a function as what calling some externals does. Unless it `takes_runs`, its arguments are countable."""

    def register(function: _Stub) -> _Stub:
        CALLS.update(dict.fromkeys(names, Native(function, takes_runs=takes_runs)))
        return function

    return register


def replaces(*names: str, takes_runs: bool = False) -> Callable[[_Stub], _Stub]:
    """Register a function to be used instead of ours, named as `module.function` or `Class.method`."""

    def register(function: _Stub) -> _Stub:
        VALUES.update(dict.fromkeys(names, Native(function, takes_runs=takes_runs)))
        return function

    return register


def external(dotted: str) -> Value:
    module, _, name = dotted.rpartition(".")
    dotted = f"{_SYNONYMS.get(module, module)}.{name}"
    return VALUES[dotted] if dotted in VALUES else External(dotted)


def has(dotted: str) -> bool:
    return dotted in VALUES or dotted in CALLS


def is_known(dotted: str) -> bool:
    """Tell whether `import *` gives this name."""
    module, _, name = dotted.rpartition(".")
    if module == "jaxtyping":
        return name in CATEGORIES or name == "jaxtyped"
    return hasattr(__import__(module), name)


def by_family(dotted: str) -> Native | None:
    return CALLS.get(dotted.rpartition(".")[0] + ".*")


def library_method(cls: str, name: str) -> Value:
    return VALUES.get(f"{cls}.{name}") or VALUES.get(f"*.{name}")
