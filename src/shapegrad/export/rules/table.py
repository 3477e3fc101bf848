"""Finds the translation of a primitive by its name."""

from collections.abc import Callable
from typing import Any, TypeVar

from shapegrad.export.writer import Value

Rule = Callable[..., Value]
"""`(result, *inputs, **arguments)`. `result` has the writer, and the shape and dtype to give, but is no node yet."""
_R = TypeVar("_R", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
