"""What the names in a string annotation mean. A name that cannot be found means `Any`, never a failure."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


def enclosing_locals(function: Callable[..., object]) -> dict[str, object]:
    """Return the locals that a nested function's string annotations mention, which are gone by its first call."""
    qualname = getattr(function, "__qualname__", "")
    if "<locals>" not in qualname or getattr(function, "__annotate__", None):
        return {}
    mentioned = set(re.findall(r"\w+", repr(getattr(function, "__annotations__", ""))))
    found: dict[str, object] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if frame.f_globals is getattr(function, "__globals__", None) and qualname.startswith(f"{code.co_qualname}."):
            for name in mentioned.intersection((*code.co_varnames, *code.co_cellvars)):
                # A local that is bound later still hides the global of the same name.
                found.setdefault(name, _only_hints(frame.f_locals.get(name, Any)))
        frame = frame.f_back
    return found


def _only_hints(value: object) -> object:
    """Keep a guard from holding on to a tensor or a model that happens to share a name with an axis."""
    is_hint = isinstance(value, type | int | str) or type(value).__module__ in ("types", "typing")
    return value if is_hint or type(value) is type(sys) else Any


class Namespace(dict[str, object]):
    """The scopes around a function, innermost first."""

    def __init__(self, function: Callable[..., object], outer: dict[str, object]) -> None:
        self._globals: dict[str, object] = getattr(function, "__globals__", {})
        owner: object = None
        for index, name in enumerate(getattr(function, "__qualname__", "").split(".")[:-1]):
            owner = getattr(owner, name, None) if index else self._globals.get(name)
        members = vars(owner) if isinstance(owner, type) else {}
        super().__init__(outer)
        self.update({name: member for name, member in members.items() if isinstance(member, type)})
        self.update({parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())})

    def __missing__(self, name: str) -> object:
        for scope in (self._globals, vars(builtins)):
            if name in scope:
                return scope[name]
        # Imports under `if TYPE_CHECKING:` end here. jaxtyping's dtype names can mean nothing else.
        import jaxtyping

        found = vars(jaxtyping).get(name)
        return found if isinstance(found, type) and issubclass(found, jaxtyping.AbstractDtype) else Any

    def evaluate(self, annotation: str) -> object:
        try:
            return eval(annotation, {}, self)
        except Exception:
            return Any
