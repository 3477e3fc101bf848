"""What stands in for code that is not read, by dotted name. The files beside this one fill the tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import Value, is_constant
from shapegrad.checker.values.objects import External, Host, Native
from shapegrad.shapes.annotation import CATEGORIES
from shapegrad.shapes.symbolic.sizes import Poly

_Model = TypeVar("_Model", bound=Callable[..., Value])

MODELS: dict[str, Value] = {}
"""Constants, classes, and those functions and methods of our own whose source is passed over."""
CALLS: dict[str, Native] = {}
"""What calling an external does. A name that ends in `.*` serves the rest of its module."""

_SYNONYMS = {"typing_extensions": "typing", "collections.abc": "typing", "beartype.typing": "typing"}


def models(*names: str, takes_runs: bool = False) -> Callable[[_Model], _Model]:
    """Register a function as the model of externals. Unless it `takes_runs`, it sees only calls of known length."""

    def register(function: _Model) -> _Model:
        CALLS.update(dict.fromkeys(names, Native(function, takes_runs=takes_runs)))
        return function

    return register


def replaces(*names: str, takes_runs: bool = False) -> Callable[[_Model], _Model]:
    """Register a function to be used instead of ours, named as `module.function` or `Class.method`."""

    def register(function: _Model) -> _Model:
        MODELS.update(dict.fromkeys(names, Native(function, takes_runs=takes_runs)))
        return function

    return register


def external(dotted: str) -> Value:
    module, _, name = dotted.rpartition(".")
    dotted = f"{_SYNONYMS.get(module, module)}.{name}"
    return MODELS[dotted] if dotted in MODELS else External(dotted)


def is_known(dotted: str) -> bool:
    """Tell whether `import *` gives this name."""
    module, _, name = dotted.rpartition(".")
    if module == "jaxtyping":
        return name in CATEGORIES or name == "jaxtyped"
    return hasattr(__import__(module), name)


def by_family(dotted: str) -> Native | None:
    return CALLS.get(dotted.rpartition(".")[0] + ".*")


def library_method(cls: str, name: str) -> Value:
    return MODELS.get(f"{cls}.{name}") or MODELS.get(f"*.{name}")


def from_host(value: object) -> Value:
    """Return a real object of `shapegrad.shapes` as an abstract value."""
    if type(value) is tuple:
        return tuple(map(from_host, value))
    if isinstance(value, list):
        return List(map(from_host, value))
    if isinstance(value, dict):
        return Table({key: from_host(each) for key, each in value.items()})
    return value if is_constant(value) or isinstance(value, Poly) else Host(value)
