"""What a function's annotations say about the tensors that it takes and returns."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shapegrad.core import trees
from shapegrad.shapes.annotation import Axis, parse_shape

if TYPE_CHECKING:
    from shapegrad.core.guards.hints import Hint


class Declared(NamedTuple):
    """One tensor, named for its place among the arguments or in the result."""

    name: str
    value: Any
    axes: list[Axis] | None
    """One for each of its axes, with a `*name` spread out. None if no annotation says."""
    dtypes: tuple[str, ...] = ()


class Signature:
    def __init__(self, model: Callable[..., Any]) -> None:
        from shapegrad.core.guards.signature import signature_of

        self._function = model.forward if trees.is_module(model) else model  # type: ignore[attr-defined]
        try:
            self._signature = signature_of(self._function)
        except (TypeError, ValueError):
            self._signature = inspect.Signature()
        parameters = self._signature.parameters.values()
        self._positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._rest = next((each for each in parameters if each.kind is each.VAR_POSITIONAL), None)

    def names(self, count: int) -> tuple[str, ...]:
        """Return those of the first `count` arguments."""
        named = [each.name for each in self._positional[:count]]
        return (*named, *(f"input_{index}" for index in range(len(named), count)))

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterator[Declared]:
        """Yield each tensor or array in the arguments, in the order of their leaves."""
        parameters = [*self._positional, *[self._rest] * len(args)]
        given = [*zip(self.names(len(args)), args, parameters, strict=False)]
        given += [(name, value, self._signature.parameters.get(name)) for name, value in kwargs.items()]
        for name, value, parameter in given:
            hint = None if parameter is None else _hint(parameter.annotation, self._function)
            yield from _declared(name, value, hint)

    def results(self, result: object) -> Iterator[Declared]:
        return _declared("output", result, _hint(self._signature.return_annotation, self._function))


def _hint(annotation: object, place: Any) -> Hint | None:
    if annotation is inspect.Signature.empty:
        return None
    from shapegrad.core.guards.hints import read_hint
    from shapegrad.core.guards.namespace import Namespace

    return read_hint(annotation, Namespace(inspect.unwrap(place), {}))


def _declared(name: str, value: Any, hint: Hint | None, depth: int = 0) -> Iterator[Declared]:
    options = _options(hint)
    if trees.is_array(value):
        yield _declared_array(name, value, options)
        return
    trees.require_shallow(depth)
    parts = trees.named_children(value)
    for position, (key, part) in enumerate(parts):
        # A result's fields and keys are names enough.
        label = key if name == "output" and isinstance(key, str) and key else f"{name}_{key}"
        if trees.is_array(part) or trees.children(part):
            yield from _declared(label, part, _hint_of_part(value, options, position, key, len(parts)), depth + 1)


def _options(hint: Hint | None) -> list[Hint]:
    if hint is None:
        return []
    from shapegrad.core.guards.hints import Either

    return [*hint.parts] if isinstance(hint, Either) else [hint]


def _declared_array(name: str, array: Any, options: list[Hint]) -> Declared:
    from shapegrad.core.guards.hints import Array

    for option in options:
        if isinstance(option, Array) and (axes := _spread(parse_shape(option.text), array.ndim)) is not None:
            return Declared(name, array, axes, tuple(map(str, option.dtypes)) if type(option.dtypes) is tuple else ())
    return Declared(name, array, None)


def _hint_of_part(whole: object, options: list[Hint], position: int, key: object, count: int) -> Hint | None:
    kind = type(whole)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        for base in kind.__mro__:
            if key in (annotations := _annotations_of(base)):
                return _hint(getattr(annotations[key], "__forward_arg__", annotations[key]), _Within(base))
    if not options:
        return None
    from shapegrad.core.guards.hints import Record

    for option in options:
        if isinstance(option, Record) and len(option.parts) == count:
            return option.parts[position]
        if not isinstance(option, Record) and len(option.parts) == 1:
            # What holds for each item also holds for each leaf of a `PyTree`.
            return option.parts[0]
    return None


def _annotations_of(kind: type) -> dict[Any, Any]:
    try:
        return inspect.get_annotations(kind)
    except NameError:
        return {}


class _Within:
    """Stands for a function in a class's body, whose scope the annotations of the fields share."""

    def __init__(self, kind: type) -> None:
        self.__globals__ = vars(inspect.getmodule(kind) or inspect)
        self.__qualname__ = f"{kind.__qualname__}.__init__"


def _spread(axes: tuple[Axis, ...], rank: int) -> list[Axis] | None:
    spread = rank - len(axes) + 1
    found: list[Axis] = []
    for axis in axes:
        if not axis.variadic:
            found.append(axis)
        else:
            names = [f"{axis.text}_{index}" if spread > 1 and axis.text else axis.text for index in range(spread)]
            found += [axis._replace(text=name) for name in names]
    return found if len(found) == rank else None
