"""What the names in a string annotation mean. A name that cannot be found means `Any`, never a failure."""

from __future__ import annotations

import builtins
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any, ForwardRef


def enclosing_locals(function: Callable[..., object], owner: type | None) -> dict[str, object]:
    """Return the locals that a nested function's annotations mention, which are gone by its first call."""
    scopes = _enclosing_scopes(function)
    if owner is not None and "<locals>" in owner.__qualname__:  # Its body has run, and left no frame.
        scopes = scopes.new_child(_hints_among(vars(owner)))
    found: dict[str, object] = {}
    texts = _annotation_texts(function) if scopes else []
    code = getattr(function, "__code__", None)
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    while texts:
        text = texts.pop()
        interpolated = re.findall(r"\w+", " ".join(re.findall(r"\{(.*?)\}", text)))
        for name in re.findall(r"\w+", text):
            if name in scopes and name in interpolated and name not in own:
                found[name] = scopes[name]
            elif name in scopes and name not in found:
                # A guard must not hold on to a tensor or a model that happens to share a name with an axis.
                found[name] = scopes[name] if _is_hint(scopes[name]) or isinstance(scopes[name], int | str) else Any
                texts.append(_spelling(found[name]))  # An alias may mention other locals.
    return found


def _enclosing_scopes(function: Callable[..., object]) -> ChainMap[str, object]:
    """Return the variables of the functions and classes that are in the middle of defining `function`."""
    qualname = getattr(function, "__qualname__", "")
    scopes: ChainMap[str, object] = ChainMap()
    frame: FrameType | None = sys._getframe(1) if "<locals>" in qualname else None
    while frame is not None:
        code = frame.f_code
        if frame.f_globals is getattr(function, "__globals__", None) and qualname.startswith(f"{code.co_qualname}."):
            if code.co_flags & inspect.CO_OPTIMIZED:
                # A local that is bound later still hides the global of the same name.
                scopes.maps.append({**dict.fromkeys((*code.co_varnames, *code.co_cellvars), Any), **frame.f_locals})
            else:
                scopes.maps.append(_hints_among(frame.f_locals))
        frame = frame.f_back
    return scopes


def _annotation_texts(function: Callable[..., object]) -> list[str]:
    annotations: Mapping[str, object]
    if sys.version_info >= (3, 14):
        import annotationlib

        # Evaluating them would be too early for a forward reference.
        annotations = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    else:
        annotations = getattr(function, "__annotations__", {})
    return [_spelling(annotation) for annotation in annotations.values()]


def _spelling(annotation: object) -> str:
    return annotation if isinstance(annotation, str) else repr(annotation)


def _is_hint(value: object) -> bool:
    modules = ("types", "typing", "typing_extensions", "collections.abc")
    return isinstance(value, type | ModuleType) or type(value).__module__ in modules


def _hints_among(members: Mapping[str, object]) -> dict[str, object]:
    return {name: member for name, member in members.items() if _is_hint(member)}


class Namespace(dict[str, object]):
    """The scopes around a function, innermost first."""

    def __init__(self, function: Callable[..., object], outer: dict[str, object]) -> None:
        self._globals: dict[str, object] = getattr(function, "__globals__", {})
        owner: object = None
        for index, name in enumerate(getattr(function, "__qualname__", "").split(".")[:-1]):
            owner = getattr(owner, name, None) if index else self._globals.get(name)
        members = dict(vars(owner)) if isinstance(owner, type) else {}
        self.variables = ChainMap(outer, self._globals, members)
        """What a shape string may mention, besides the arguments."""
        super().__init__(outer)
        self.update(_hints_among(members))
        for generic in (owner, function):
            self.update({parameter.__name__: parameter for parameter in getattr(generic, "__type_params__", ())})

    def __missing__(self, name: str) -> object:
        for scope in (self._globals, vars(builtins)):
            if name in scope:
                return scope[name]
        # Imports under `if TYPE_CHECKING:` end here. jaxtyping's dtype names can mean nothing else.
        import jaxtyping

        found = vars(jaxtyping).get(name)
        return found if isinstance(found, type) and issubclass(found, jaxtyping.AbstractDtype) else Any

    def evaluate(self, annotation: str | ForwardRef) -> object:
        # Python 3.14 keeps aside the parts of a forward reference that it could evaluate.
        parts = getattr(annotation, "__extra_names__", None) or {}
        try:
            return eval(
                annotation if isinstance(annotation, str) else annotation.__forward_arg__, {}, ChainMap(parts, self)
            )
        except Exception:
            return Any
