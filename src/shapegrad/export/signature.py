"""What a model's annotations say about the tensors that it takes and returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from shapegrad.nn.module import Module
from shapegrad.shapes.annotation import Axis, parse_shape


class Declared(NamedTuple):
    """One argument, or the result."""

    name: str
    axes: tuple[Axis, ...] | None = None
    dtypes: tuple[str, ...] = ()

    def axes_at(self, rank: int) -> list[Axis] | None:
        """Return one axis for each of `rank`, with a `*name` spread out, or None if the annotation does not say."""
        if self.axes is None:
            return None
        spread = rank - len(self.axes) + 1
        found: list[Axis] = []
        for axis in self.axes:
            if not axis.variadic:
                found.append(axis)
            else:
                names = [f"{axis.text}_{index}" if spread > 1 and axis.text else axis.text for index in range(spread)]
                found += [axis._replace(text=name) for name in names]
        return found if len(found) == rank else None


def declared(model: Callable[..., Any], count: int) -> tuple[list[Declared], Declared]:
    """Return what is declared of the first `count` arguments, and of the result."""
    from shapegrad.core.guards.hints import Array, Either, read_hint
    from shapegrad.core.guards.namespace import Namespace
    from shapegrad.core.guards.signature import signature_of

    function = model.forward if isinstance(model, Module) else model
    try:
        signature = signature_of(function)
    except (TypeError, ValueError):
        signature = inspect.Signature()
    namespace = Namespace(inspect.unwrap(function), {})

    def read(name: str, annotation: object) -> Declared:
        hint = None if annotation is signature.empty else read_hint(annotation, namespace)
        for option in hint.parts if isinstance(hint, Either) else [hint]:
            if isinstance(option, Array):
                dtypes = tuple(map(str, option.dtypes)) if isinstance(option.dtypes, tuple) else ()
                return Declared(name, parse_shape(option.text), dtypes)
        return Declared(name)

    named = [each for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    arguments = [read(each.name, each.annotation) for each in named[:count]]
    arguments += [Declared(f"input_{index}") for index in range(len(arguments), count)]
    return arguments, read("output", signature.return_annotation)
