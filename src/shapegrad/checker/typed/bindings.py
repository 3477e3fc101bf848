"""What the names in shape strings stand for, during one call."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from shapegrad.checker.path import Frame
from shapegrad.checker.typed import hints
from shapegrad.checker.values.kinds import UNKNOWN, Ratio, Value, is_size
from shapegrad.shapes.annotation import Axis, parse_expression
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Dim, opaque


class Bindings:
    """`scope` holds the arguments as they were passed, for the likes of `{self.width}`."""

    __slots__ = ("groups", "scope", "sizes")

    def __init__(self, scope: Frame) -> None:
        self.scope = scope
        self.sizes: dict[str, Dim] = {}
        self.groups: dict[str, tuple[Dim, ...]] = {}

    @classmethod
    def of_arguments(cls, frame: Frame) -> Bindings:
        scope = Frame(frame.path, frame.module)
        scope.parent = frame.parent
        scope.variables.update(frame.variables)
        return cls(scope)

    def copy(self) -> Bindings:
        copy = Bindings(self.scope)
        copy.sizes, copy.groups = dict(self.sizes), dict(self.groups)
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
            formula.variables.update({name: self.sizes.get(name, UNKNOWN) for name in names_in(axis)}, **values)
            size = hints.read(formula, tree)
        if isinstance(size, Ratio) and not size.has_fraction():
            return size.numerator // size.denominator
        if isinstance(size, float) and size.is_integer():
            return int(size)
        return size if is_size(size) else None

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
                if axis.text not in self.groups or axis.broadcastable:
                    return None
                shape += self.groups[axis.text]
                continue
            size = None if axis.broadcastable else self.size_of(axis)
            if size is None and axis.kind == "named" and not axis.broadcastable:
                size = self.sizes[axis.text] = opaque(axis.text)
            shape.append(opaque() if size is None else size)
        return tuple(shape)


def names_in(axis: Axis) -> list[str]:
    """Return the names of other axes that a symbolic axis mentions."""
    tree, interpolations = parse_expression(axis.text)
    found = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)] if tree else []
    return [name for name in found if name not in interpolations and name not in ("min", "max", "int", "abs")]
