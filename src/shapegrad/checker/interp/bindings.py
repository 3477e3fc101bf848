"""What the names in shape strings stand for, during one call."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from shapegrad.checker.interp import hints
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import UNKNOWN, Ratio, Value, is_size
from shapegrad.shapes.annotation import Axis, axis_names, parse_expression
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Dim, Poly, opaque, symbol

DECLARED = "<declared>"
"""Starts the owner of the sizes that only a declaration speaks of."""


class Bindings:
    """`scope` holds the arguments as they were passed, for the likes of `{self.width}`.

    With a `label`, they describe a declaration that is trusted: a free name is then a size that its owner chose to fit.
    """

    __slots__ = ("groups", "label", "scope", "sizes", "stretchy")

    def __init__(self, scope: Frame, label: str = "") -> None:
        self.scope = scope
        self.label = label
        self.sizes: dict[str, Dim] = {}
        self.groups: dict[str, tuple[Dim, ...]] = {}
        self.stretchy: frozenset[str] = frozenset()
        """The groups that only `*#name` has bound, which promise no more than to broadcast."""

    @classmethod
    def of_arguments(cls, frame: Frame) -> Bindings:
        scope = Frame(frame.path, frame.module)
        scope.parent = frame.parent
        scope.variables.update(frame.variables)
        return cls(scope)

    def copy(self) -> Bindings:
        copy = Bindings(self.scope, self.label)
        copy.sizes, copy.groups = dict(self.sizes), dict(self.groups)
        copy.stretchy = self.stretchy
        return copy

    def size_of(self, axis: Axis) -> Dim | None:
        """Return the size that an axis must have, if that is settled."""
        if axis.kind == "fixed":
            return int(axis.text)
        if axis.kind == "named":
            return self.sizes.get(axis.text)
        if axis.kind == "anonymous":
            return None
        tree, interpolations = parse_expression(axis.text)
        if tree is None:
            return None
        values: dict[str, Value] = {label: hints.read(self.scope, node) for label, node in interpolations.items()}
        if isinstance(tree, ast.Name) and tree.id in values:
            size = values[tree.id]
        else:
            formula = Frame(self.scope.path, self.scope.module)
            formula.variables.update({name: self._operand(name) for name in names_in(axis)}, **values)
            size = hints.read(formula, tree)
        if isinstance(size, Ratio) and not size.has_fraction():
            return size.numerator // size.denominator
        if isinstance(size, float) and size.is_integer():
            return int(size)
        return size if is_size(size) else None

    def _operand(self, name: str) -> Value:
        """In an expression, a name that no axis has may be an int argument."""
        value = self.sizes.get(name, self.scope.variables.get(name))
        return value if is_size(value) else UNKNOWN

    def free_size(self, name: str, *, least: int | None = 1) -> Dim:
        """Return a size for a name that nothing has bound."""
        if not self.label:
            return opaque(name, least=least and 0)
        same = self.scope.variables.get(name)
        if isinstance(same, (int, Poly)) and not isinstance(same, bool):
            return same
        prefix, _, owner = self.label.partition("@")
        return symbol(f"{prefix}.{name}".strip("."), "given", f"{DECLARED}{owner}", least=least)

    def spell(self, axes: Sequence[Axis]) -> str:
        """Return the shape that `axes` ask for, as far as it is settled."""
        words: list[object] = []
        for axis in axes:
            if axis.variadic:
                words += self.groups.get(axis.text, [f"*{axis.text}" if axis.text else "..."])
            else:
                words.append((axis.text or "_") if (size := self.size_of(axis)) is None else size)
        return format_shape(words)

    def shape_of(self, axes: Sequence[Axis]) -> tuple[Dim, ...] | None:
        """Return the shape that `axes` promise, and give the names that are still free new, unknown sizes."""
        shape: list[Dim] = []
        for axis in axes:
            if axis.variadic:
                if axis.text not in self.groups or axis.text in self.stretchy or axis.broadcastable:
                    return None
                shape += self.groups[axis.text]
                continue
            size = None if axis.broadcastable else self.size_of(axis)
            if size is None and axis.kind == "named" and not axis.broadcastable:
                size = self.sizes[axis.text] = self.free_size(axis.text)
            shape.append(opaque() if size is None else size)
        return tuple(shape)


@functools.cache
def factors_in(axis: Axis) -> list[str]:
    """Return the names in an axis such as `b*t`, outermost first. Any other axis says nothing of an order."""
    names = axis.text.split("*") if axis.kind == "symbolic" else []
    return names if all(name.isidentifier() for name in names) else []


def names_in(axis: Axis) -> Sequence[str]:
    """Return the names of other axes that a symbolic axis mentions."""
    return axis_names(axis.text)
