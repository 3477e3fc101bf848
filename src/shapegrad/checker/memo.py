"""Remembers what our own ops and layers gave, since every path through a model asks them the same again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import DType, Ratio, Site, Tensor, Unknown, Value
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Poly, is_vague, spend, symbols_of, tick

if TYPE_CHECKING:
    from shapegrad.checker.path import Frame

_MAX_ENTRIES = 8
_THEMSELVES = frozenset({str, type(None), type(Ellipsis), Poly, Unknown})


class _NotPlainError(Exception):
    """A value is the user's own object, or is not known well enough."""


class Memo:
    """Serves one module. A call that needed no new fact gives the same under any facts that add to those it had."""

    def __init__(self) -> None:
        self.no_facts = Facts()
        self._entries: dict[object, list[tuple[Facts, Value]]] = {}

    def call(
        self,
        frame: Frame,
        callee: Value,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value],
        run: Callable[[Frame, Value, Sequence[Value], Mapping[str, Value]], Value],
    ) -> Value:
        path = frame.path
        path.has_tensors = True
        try:
            key = callee, *map(_key, arguments), *keywords, *map(_key, keywords.values())
        except _NotPlainError:
            return run(frame, callee, arguments, keywords)
        entries, facts = self._entries.setdefault(key, []), path.facts
        for earlier, result in entries:
            if facts.extends(earlier):
                path.spend()
                if type(result) is Tensor and result.shape is not None:
                    path.seen[result.shape] = None
                return _copy(result, frame.site() if type(result) is Instance else None)
        guesses, since = path.guesses, tick()
        result = run(frame, callee, arguments, keywords)
        if path.facts is facts and path.guesses == guesses and _is_settled(result, since):
            entries[:] = [(facts, _copy(result, None)), *entries[: _MAX_ENTRIES - 1]]
        return result


def _key(value: Value) -> object:
    kind = type(value)
    if kind is Tensor:
        return value.shape, value.dtype, value.shape and 1 in value.shape and tuple(map(type, value.shape))
    if kind in _THEMSELVES:
        return value
    if isinstance(value, (int, float)):
        return kind, value
    if kind is tuple or kind is List:
        spend(len(value))
        return kind, *map(_key, value)
    if kind is Instance and value.cls.is_library:
        return value.cls, *map(_key, value.attributes.values())
    if kind is slice:
        return kind, _key(value.start), _key(value.stop), _key(value.step)
    if kind is DType:
        return kind, value.name
    if kind is Ratio:
        return kind, value.numerator, value.denominator
    raise _NotPlainError


def _is_settled(value: Value, since: int) -> bool:
    """Tell whether a result holds no size that was made up for this one call."""
    kind = type(value)
    if kind is Tensor:
        return value.shape is not None and _is_settled(value.shape, since)
    if kind is Poly:
        return not is_vague(value) or all(name.born < since and name.kind != "data" for name in symbols_of(value))
    if kind is tuple:
        return all(type(each) is int or _is_settled(each, since) for each in value)
    if kind is Instance:
        return value.cls.is_library and _is_settled(tuple(value.attributes.values()), since)
    return isinstance(value, (int, float, str, DType, Ratio)) or value is None or (kind is Unknown and bool(value.type))


def _copy(value: Value, origin: Site | None) -> Value:
    kind = type(value)
    if kind is Tensor:
        return Tensor(value.shape, value.dtype, origin)
    if kind is tuple:
        return tuple([_copy(each, origin) for each in value])
    if kind is not Instance:
        return value
    copy = Instance(value.cls, origin)
    copy.attributes.update({name: _copy(each, origin) for name, each in value.attributes.items()})
    return copy
