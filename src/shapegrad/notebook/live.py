"""Source that stands for the state which a cell meets: earlier definitions as typed, and variables as they are now.

Only types, shapes and `__dict__`s are looked at, so none of the user's code runs.
"""

from __future__ import annotations

import ast
import keyword
import math
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from shapegrad.checker.frontend.revision import mentioned_names
from shapegrad.checker.frontend.sources import is_installed
from shapegrad.checker.frontend.survey import DEFINITIONS, bound_names
from shapegrad.notebook.history import IMPORTS, Definition, History
from shapegrad.shapes import dtypes

_UNKNOWN = "__unknown__"
_HOOKS = ("_hook_chain", "_forward_hooks", "_forward_pre_hooks")
_STORES = ("_parameters", "_buffers", "_modules")
_MAX_ITEMS = 256
_MAX_OBJECTS = 2000
_MAX_DEPTH = 24
_MAX_TEXT = 200


class Prelude:
    """What must stand before a cell's statements. It holds only what they can reach."""

    def __init__(self, history: History, body: Sequence[ast.stmt]) -> None:
        self._history = history
        self._definitions: list[Definition] = [*history.star_imports.values()]
        self._lines = ["from shapegrad.notebook import live_array as __array__, live_object as __object__"]
        self._spelled: dict[int, tuple[str, object]] = {}
        """By `id`, the name under which each object was described, and the object, which keeps that `id` taken."""
        self._redefined = {name for each in body if isinstance(each, DEFINITIONS) for name in bound_names(each)}
        self._seen = set(self._redefined)
        for statement in body:
            self._need(mentioned_names(statement))
            if isinstance(statement, (ast.Assign, ast.AnnAssign, *IMPORTS)):
                self._seen.update(bound_names(statement))

    def cells(self) -> list[tuple[int, str]]:
        """Return pieces of source, each with the number of its cell. That of the variables is 0."""
        pieces = [(each.cell, each.text) for each in self._definitions]
        return [*pieces, (0, "\n".join(self._lines))]

    def _need(self, names: set[str]) -> None:
        for name in sorted(names & self._history.variables.keys()):
            if name in self._seen or keyword.iskeyword(name) or not name.isidentifier() or name == "__name__":
                continue
            self._seen.add(name)
            if (definition := self._history.definition(name)) is not None:
                self._definitions.append(definition)
                self._need(mentioned_names(definition.statement))
            else:
                self._lines.append(f"{name} = {self._spell(self._history.variables[name], 0)}")

    def _spell(self, value: Any, depth: int) -> str:
        """Return an expression for a value."""
        kind = type(value)
        if value is None or kind is bool or (kind is int and abs(value) < 2**63):
            return repr(value)
        if kind is float or kind is str:
            return repr(value) if (math.isfinite(value) if kind is float else len(value) <= _MAX_TEXT) else _UNKNOWN
        if id(value) not in self._spelled and depth < _MAX_DEPTH and len(self._spelled) < _MAX_OBJECTS:
            self._spelled[id(value)] = _UNKNOWN, value  # It may hold itself.
            name = f"__live{len(self._spelled)}__"
            if (line := _import(value, name) or self._assignment(value, name, depth + 1)) is not None:
                self._lines.append(line)
                self._spelled[id(value)] = name, value
        return self._spelled.get(id(value), (_UNKNOWN,))[0]

    def _assignment(self, value: Any, name: str, depth: int) -> str | None:
        text = (
            _array(value) or self._own_definition(value) or self._container(value, depth) or self._object(value, depth)
        )
        return text and f"{name} = {text}"

    def _own_definition(self, value: Any) -> str | None:
        """An instance may be of a class that has since been defined anew, or is about to be."""
        name = value.__name__ if issubclass(type(value), (type, FunctionType)) else ""
        if name in self._redefined or self._history.variables.get(name) is not value:
            return None
        self._need({name})
        return name if self._history.definition(name) else None

    def _container(self, value: Any, depth: int) -> str | None:
        kind = type(value)
        is_tuple = kind is tuple or (issubclass(kind, tuple) and kind.__name__ == "Size")
        if not (is_tuple or kind in (list, dict)) or len(value) > _MAX_ITEMS:
            return None
        if kind is dict:
            is_plain = all(type(key) in (str, int) for key in value)
            return self._table(value, depth) if is_plain else None
        items = "".join(f"{self._spell(item, depth)}, " for item in value)
        return f"({items})" if is_tuple else f"[{items}]"

    def _table(self, entries: dict[Any, Any], depth: int) -> str:
        return "{" + ", ".join(f"{key!r}: {self._spell(each, depth)}" for key, each in [*entries.items()]) + "}"

    def _object(self, value: Any, depth: int) -> str | None:
        kind = type(value)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            attributes = dict(zip(kind._fields, tuple.__iter__(value), strict=False))
        elif issubclass(kind, (type, FunctionType, ModuleType)) or not kind.__dictoffset__:
            return None
        else:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        package = kind.__module__.partition(".")[0]
        path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        if (is_installed(path) and package not in ("shapegrad", "torch")) or package in sys.stdlib_module_names:
            return None
        if any(map(attributes.get, _HOOKS)):
            return None  # A hook may replace the arguments or the result.
        if (cls := self._spell(kind, depth)) == _UNKNOWN:
            return None
        if "_modules" in attributes:  # PyTorch keeps its members apart. Our containers have one of these two.
            members = {name: each for store in _STORES for name, each in attributes.pop(store, {}).items()}
            bases = {each.__name__ for each in kind.__mro__ if each.__module__ == "torch.nn.modules.container"}
            attributes |= members | ({"_items": (*members.values(),), "_entries": members} if bases else {})
        return f"__object__({cls}, {self._table(attributes, depth)})"


def _import(value: Any, name: str) -> str | None:
    """Return a statement that imports a module, or one of its functions or classes, under `name`."""
    if type(value) is ModuleType:
        return f"import {value.__name__} as {name}" if _is_dotted(value.__name__) else None
    if not issubclass(type(value), (type, FunctionType, BuiltinFunctionType)):
        return None
    home, own = value.__module__, value.__name__
    is_there = home != "__main__" and vars(sys.modules.get(home, sys)).get(own) is value
    return f"from {home} import {own} as {name}" if is_there and _is_dotted(f"{home}.{own}") else None


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))


def _array(value: Any) -> str | None:
    kind = type(value)
    lineage = {f"{each.__module__}.{each.__name__}" for each in kind.__mro__}
    if "numpy.integer" in lineage and "numpy.timedelta64" not in lineage:
        return repr(int(value))
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):  # A matrix or a masked array has other meanings.
        library = "numpy"
    elif not lineage.isdisjoint(("torch.Tensor", "shapegrad.torch.Tensor")):
        if "torch.nn.parameter.UninitializedTensorMixin" in lineage or getattr(value, "is_nested", False):
            return None
        library = "torch"
    elif "shapegrad.Tensor" in lineage:
        library = "shapegrad"
    else:
        return None
    dtype = name if (name := str(value.dtype).removeprefix("torch.")) in dtypes.BITS else dtypes.UNKNOWN
    return f"__array__({tuple(map(int, value.shape))}, {dtype!r}, {library!r})"
