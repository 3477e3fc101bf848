"""Applying a contract that was inferred with one axis for `*batch` to a call that has any number there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shapegrad.checker.contracts.substitution import MismatchError
from shapegrad.checker.values.annotations import Shaped
from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.checker.values.objects import Instance
from shapegrad.checker.values.walking import reachable
from shapegrad.shapes.spec import product
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, as_atom, of_atom, substitute, symbol, symbols_of


class Folding:
    """Folds each variadic group of a call's arguments into one axis, and unfolds those axes in its result."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.groups: dict[Symbol, tuple[Dim, ...]] = {}

    def arguments(
        self, hints: Mapping[str, Value], values: Mapping[str, Value], *, stretches: bool
    ) -> dict[str, Value]:
        """Return the arguments, folded. With `stretches`, a `#` axis of size 1 takes the size that others give it."""
        parts: list[tuple[str, Shaped, Tensor, int, int]] = []
        shared: dict[str, tuple[Dim, ...]] = {}
        for name, hint in hints.items():
            x = values[name]
            options = [each for each in (hint, *getattr(hint, "arguments", ())) if isinstance(each, Shaped)]
            if type(x) is not Tensor or x.shape is None or len(options) != 1:
                continue
            axes = options[0].axes
            start = next((at for at, axis in enumerate(axes) if axis.variadic), len(axes))
            stop = len(x.shape) - max(len(axes) - start - 1, 0)
            if stop < start or (start == len(axes) and len(x.shape) != start):
                raise MismatchError
            parts.append((name, options[0], x, start, stop))
            for axis, sizes in zip(axes, _cut(x.shape, start, stop, len(axes)), strict=True):
                if axis.kind == "named":
                    may_stretch = stretches and (axis.broadcastable or axis.variadic)
                    shared[axis.text] = self._common(shared.get(axis.text, sizes), sizes) if may_stretch else sizes

        folded = dict(values)
        for name, hint, x, start, stop in parts:
            shape: list[Dim] = []
            for axis, sizes in zip(hint.axes, _cut(x.shape or (), start, stop, len(hint.axes)), strict=True):
                sizes = shared[axis.text] if stretches and axis.broadcastable and axis.kind == "named" else sizes
                shape.append(self._axis(sizes) if axis.variadic else sizes[0])
            folded[name] = x.reshaped(tuple(shape))
        return folded

    def _common(self, ours: Sequence[Dim], theirs: Sequence[Dim]) -> tuple[Dim, ...]:
        """Return what two groups broadcast to, as far as that needs no requirement."""
        short, long = sorted((ours, theirs), key=len)
        common = list(long)
        for at in range(-len(short), 0):
            if self.facts.is_equal(common[at], 1):
                common[at] = short[at]
            elif not self.facts.is_equal(short[at], 1) and not self.facts.is_equal(short[at], common[at]):
                raise MismatchError
        return tuple(common)

    def _axis(self, group: tuple[Dim, ...]) -> Dim:
        for name, other in self.groups.items():
            if len(other) == len(group) and all(map(self.facts.is_equal, other, group)):
                return of_atom(name)
        (name,) = symbols_of(symbol(f"*{len(self.groups)}", "given", "<folded>"))
        self.groups[name] = group
        return of_atom(name)

    def unfolded(self, value: Value) -> Value:
        if type(value) is tuple:
            return tuple(map(self.unfolded, value))
        if type(value) is Tensor and value.shape is not None:
            return value.reshaped(tuple([size for each in value.shape for size in self._sizes(each)]))
        for each in reachable([value]):
            if type(each) is Instance and each is value and each.cls.record:
                each.attributes.update({name: self.unfolded(part) for name, part in each.attributes.items()})
            elif not symbols_of(each).isdisjoint(self.groups):
                raise MismatchError
        return value

    def _sizes(self, size: Dim) -> tuple[Dim, ...]:
        if symbols_of(size).isdisjoint(self.groups):
            return (size,)
        totals: Any = {name: product(group) for name, group in self.groups.items()}
        return self.groups.get(as_atom(size), ()) if as_atom(size) in self.groups else (substitute(size, totals),)  # type: ignore[arg-type]


def _cut(shape: tuple[Dim, ...], start: int, stop: int, count: int) -> list[tuple[Dim, ...]]:
    """Return the sizes under each of an annotation's axes."""
    if start == count:
        return [(size,) for size in shape]
    return [*[(size,) for size in shape[:start]], shape[start:stop], *[(size,) for size in shape[stop:]]]


def scales_with_rank(one: Value, two: Value) -> bool:
    """Tell whether two results, for one and for two axes, differ as they would by unfolding."""
    ours, theirs = ([each for each in reachable([value]) if type(each) is Tensor] for value in (one, two))
    if len(ours) != len(theirs) or any(x.shape is None for x in (*ours, *theirs)):
        return False
    groups = [sum(getattr(as_atom(size), "name", "").startswith(("*", "...")) for size in x.shape or ()) for x in ours]
    return all(
        len(x.shape or ()) + count == len(y.shape or ()) for x, y, count in zip(ours, theirs, groups, strict=True)
    )
